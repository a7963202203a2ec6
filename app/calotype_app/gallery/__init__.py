"""The finished pictures, and what can be done with them."""

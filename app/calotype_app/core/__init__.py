"""What every feature is built on. It knows none of them."""

"""The widgets. They show the state and change it, and do no work of their own."""

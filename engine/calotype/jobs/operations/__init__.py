"""What workflows are made of. Each declares its stages, and runs them."""

"""What is added to a model to change or steer it."""

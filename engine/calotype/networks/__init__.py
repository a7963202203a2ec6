"""Neural networks as plain functions over symbolic tensors."""

"""Symbolic tensors, the op set and the memory plan. Knows no device."""

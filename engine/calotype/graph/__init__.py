"""All that a network sees: symbolic tensors, the op set and weights by name."""

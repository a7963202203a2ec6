"""Local image generation on any GPU."""

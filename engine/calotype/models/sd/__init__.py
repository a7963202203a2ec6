"""What the Stable Diffusion families share."""

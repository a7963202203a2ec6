"""Runs plans on wgpu or Dawn."""

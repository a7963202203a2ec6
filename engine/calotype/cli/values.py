"""Kept only until `bench` imports calotype.spellings."""

from calotype.spellings import byte_count, device, whole

__all__ = ["byte_count", "device", "whole"]

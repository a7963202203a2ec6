"""Stand-ins for the GPUs, drivers and systems that users own. CONTRIBUTING.md lists them."""

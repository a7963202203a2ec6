"""Stand-ins for the GPUs, drivers and systems that users own. docs/install.md lists them."""

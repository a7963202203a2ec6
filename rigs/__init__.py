"""Stand-ins for the GPUs, drivers and systems that users own. docs/gpus.md lists them."""

"""Numbers of bytes as people read them."""


def memory_size(size: int) -> str:
    """In the binary units that graphics cards are sold in."""
    if size >= 1000 << 20:
        return f"{size / 2**30:.1f} GiB"
    return f"{size / 2**20:.1f} MiB" if size >= 1 << 20 else f"{size / 1024:.0f} KiB"


def file_size(size: int) -> str:
    """In the decimal units of disks and downloads."""
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"

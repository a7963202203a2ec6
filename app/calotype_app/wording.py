"""Amounts as people read them."""


def memory(size: int) -> str:
    """In the binary units that graphics cards are sold in."""
    if 0 < size < 2**20:
        return "< 1 MiB"
    return f"{size / 2**30:.1f} GiB" if size >= 1000 * 2**20 else f"{size / 2**20:.0f} MiB"


def file_size(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def duration(seconds: float) -> str:
    whole = max(1, round(seconds))
    if whole < 60:
        return f"{whole} s"
    if whole < 3600:
        return f"{whole // 60} min {whole % 60} s"
    return f"{whole // 3600} h {whole % 3600 // 60} min"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

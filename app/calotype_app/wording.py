"""Amounts as people read them."""

from datetime import date


def memory(size: int) -> str:
    """In the binary units that graphics cards are sold in."""
    if 0 < size < 2**20:
        return "< 1 MiB"
    return f"{size / 2**30:.1f} GiB" if size >= 1000 * 2**20 else f"{size / 2**20:.0f} MiB"


def file_size(size: int) -> str:
    if size < 1e6:
        return f"{size / 1e3:.0f} kB"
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


def day_name(day: date) -> str:
    recent = {0: "Today", 1: "Yesterday"}
    return recent.get((date.today() - day).days, f"{day.day} {day:%B %Y}")

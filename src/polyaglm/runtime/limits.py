"""Sizes past which a job is refused before anything is allocated. docs/models.md lists them."""

import os

MOST_DENSE = 5_000  # coefficients that share one dense covariance
MOST_CLASSES = 100
MOST_COLUMNS = 2_000_000


def memory() -> float:
    """Bytes of physical memory."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 32e9


def has_room(numbers: float) -> bool:
    """Whether this many floats take at most half the machine's memory."""
    return 8 * numbers <= memory() / 2


def check_room(numbers: float, what: str, remedy: str) -> None:
    if not has_room(numbers):
        raise ValueError(f"{what} would take {8 * numbers / 1e9:,.1f} GB, over half of this machine's memory. {remedy}")

"""Sizes past which a job is refused before anything is allocated. docs/models.md lists them."""

import os

MOST_DENSE = 5_000  # coefficients that share one dense covariance
MOST_CLASSES = 100
MOST_COLUMNS = 2_000_000


def memory() -> float:
    """Bytes of physical memory."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 32e9


def check_room(numbers: float, what: str, remedy: str) -> None:
    """Refuse an array of this many floats if it would take more than half the machine's memory."""
    if 8 * numbers > memory() / 2:
        raise ValueError(f"{what} would take {8 * numbers / 1e9:,.1f} GB, over half of this machine's memory. {remedy}")

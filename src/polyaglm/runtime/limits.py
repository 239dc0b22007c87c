"""Sizes past which a job is refused before anything is allocated. docs/models.md lists them."""

import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

MOST_DENSE = 5_000  # coefficients that share one dense covariance
MOST_CLASSES = 100
MOST_COLUMNS = 2_000_000
ASSUMED_MEMORY = 32e9  # a large workstation's, where the system does not say
PROCESS = Path("/proc/self")  # where Linux describes this process


class Limit(NamedTuple):
    size: float  # bytes
    source: str  # completes "the 2 GB of memory that ..."


def _words(file: Path) -> list[list[str]]:
    """The words on each line, or no lines if the system has no such file."""
    try:
        return [line.split() for line in file.read_text(errors="replace").splitlines()]
    except OSError:
        return []


def _cgroup_folders() -> Iterator[Path]:
    """This process's memory cgroups, of version 1 or 2, and those of their parents that it can see."""
    groups = {}
    for words in _words(PROCESS / "cgroup"):
        _, controllers, path = " ".join(words).split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(path)
    for words in _words(PROCESS / "mountinfo"):
        root, mount, kind = words[3], Path(words[4]), words[words.index("-") + 1]
        if kind in groups and (kind == "cgroup2" or "memory" in words[-1].split(",")):
            # A container mounts only its own part of the tree, which starts at `root`.
            inner = groups[kind].relative_to(root) if groups[kind].is_relative_to(root) else Path()
            yield from (mount / each for each in (inner, *inner.parents))


def _cgroup_limits() -> Iterator[Limit]:
    for folder in _cgroup_folders():
        lines = _words(folder / "memory.max") + _words(folder / "memory.limit_in_bytes")
        # Version 1 also reports the limit of parents that a container cannot see.
        lines += [words[1:] for words in _words(folder / "memory.stat") if words[0] == "hierarchical_memory_limit"]
        yield from (Limit(int(size), "this container or cgroup allows") for (size,) in lines if size.isdigit())


def _slurm_limits() -> Iterator[Limit]:
    """SLURM counts in MiB, and 0 means the whole node."""

    def setting(name: str) -> int:
        text = os.environ.get(f"SLURM_{name}", "")
        return int(text) if text.isdigit() else 0

    size = setting("MEM_PER_NODE") or setting("MEM_PER_CPU") * setting("CPUS_ON_NODE")
    if size := size or setting("MEM_PER_GPU") * setting("GPUS_ON_NODE"):
        yield Limit(size * 2**20, "SLURM gave this job")


@cache
def _standing_limit() -> Limit:
    """The least of the limits that are set before a process starts. SLURM is named before the cgroup that it makes."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else ASSUMED_MEMORY
    return min([Limit(physical, "this machine has"), *_slurm_limits(), *_cgroup_limits()], key=lambda each: each.size)


def _ulimits() -> Iterator[Limit]:
    """What `ulimit` leaves. It counts all that is mapped, used or not, and the libraries alone map hundreds of MB."""
    if sys.platform == "win32":
        return
    import resource

    for kind, flag, field in ((resource.RLIMIT_AS, "-v", "VmSize:"), (resource.RLIMIT_DATA, "-d", "VmData:")):
        size = resource.getrlimit(kind)[0]
        if size != resource.RLIM_INFINITY:
            mapped = sum(1024 * int(words[1]) for words in _words(PROCESS / "status") if words[:1] == [field])
            yield Limit(max(size - mapped, 0), f"`ulimit {flag}` leaves this process")


def _tightest() -> Limit:
    return min([_standing_limit(), *_ulimits()])


def memory() -> float:
    """Bytes that this process may use: the least that the machine, a container, SLURM and `ulimit` allow."""
    return _tightest().size


def has_room(numbers: float) -> bool:
    """Whether this many floats take at most half of `memory()`."""
    return 8 * numbers <= memory() / 2


def _in_units(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"


def check_room(numbers: float, what: str, remedy: str) -> None:
    """Raise ValueError, naming the limit that applies, unless there is room for this many floats."""
    if not has_room(numbers):
        size, source = _tightest()
        raise ValueError(
            f"{what} would take {_in_units(8 * numbers)}, over half of the {_in_units(size)} of memory that {source}. "
            + remedy
        )

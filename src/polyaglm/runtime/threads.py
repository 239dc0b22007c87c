"""Threads. Work is cut into the same pieces however many there are, so results never depend on their number."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any


def thread_count(threads: int | None = None) -> int:
    """`threads` if given, else OMP_NUM_THREADS, else the cores that this process may use."""
    if threads is not None:
        if threads < 1:
            raise ValueError(f"threads must be at least 1, not {threads}.")
        return threads
    setting = os.environ.get("OMP_NUM_THREADS", "")
    if setting.isdigit() and int(setting) > 0:
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_map[A, B](function: Callable[[A], B], items: Sequence[A], threads: int | None = None) -> Iterator[B]:
    """`map` on threads, in order. Ctrl-C drops the items that have not started."""
    workers = min(thread_count(threads), len(items))
    if workers <= 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(workers) as pool:
        yield from pool.map(function, items)


def over_columns(function: Callable[[slice], Any], columns: Any) -> None:
    """Call `function` with spans that cover the columns (p, n): one each, on threads, if they are long; else one."""
    p, n = columns.shape
    list(thread_map(function, spans(p, 1 if n > 100_000 else p)))


def spans(count: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover range(count)."""
    size = max(size, 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (loads the BLAS that compiled code calls)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread: ours use the cores, and its rounding depends on its thread count."""
    with _blas().limit(limits=1, user_api="blas"):
        yield

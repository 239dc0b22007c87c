"""Threads. Work is cut into the same pieces however many there are, so results never depend on their number."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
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
def _blas_libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  (loads the BLAS that compiled code calls)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _scope(library: Any) -> int | None:
    """Whose setting a change is: this thread's under MKL or OpenMP; otherwise None, for the whole process's."""
    own = library.internal_api == "mkl" or (library.internal_api == "openblas" and library.threading_layer == "openmp")
    return threading.get_ident() if own else None


def _set_threads(library: Any, count: int) -> None:
    """threadpoolctl ignores all threads but the first to set OpenBLAS, so its claim is cleared before and after."""
    clear_claim = getattr(library, "clear_controlling_thread", lambda force: None)
    clear_claim(force=True)
    library.set_num_threads(count)
    clear_claim(force=True)


_lock = threading.RLock()  # re-entrant, since the garbage collector may close a generator while it is held
_holders: Counter[tuple[str, int | None]] = Counter()  # for each library and scope
_users_setting: dict[tuple[str, int | None], int] = {}


@contextmanager
def _serial(library: Any) -> Iterator[None]:
    """The first holder to arrive notes the user's setting, and the last to leave restores it."""
    scope = _scope(library)
    key = library.filepath, scope
    try:
        with _lock:
            _holders[key] += 1
            if _holders[key] == 1:
                _users_setting[key] = library.num_threads
                _set_threads(library, 1)
        yield
    finally:
        with _lock:
            _holders[key] -= 1
            if not _holders[key] and scope == _scope(library):
                _set_threads(library, _users_setting[key])


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread: ours use the cores, and its rounding depends on its thread count.

    Threads and generators may enter and leave in any order.
    """
    with ExitStack() as held:
        for library in _blas_libraries():
            held.enter_context(_serial(library))
        yield

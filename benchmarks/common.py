"""Timing, and the tables that the performance page is made from."""

import os
import time
from pathlib import Path

import pandas as pd

TABLES = Path(__file__).parent / "tables"


def use_cores(count):
    """Pin this process and its children. Call it before NumPy or JAX starts its threads."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[name] = str(count)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-count:])


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def fastest(functions, rounds=5):
    """Each function's least time, after one untimed call. They take turns, so that all see the same machine."""
    times = [[timed(function)[0] for function in functions] for _ in range(rounds + 1)]
    return [min(column) for column in zip(*times[1:], strict=True)]


def record(name, rows):
    table = pd.DataFrame(rows)
    TABLES.mkdir(exist_ok=True)
    table.to_csv(TABLES / f"{name}.csv", index=False, float_format="%.4g")
    print(table.to_string(index=False, float_format="%.4g"), flush=True)

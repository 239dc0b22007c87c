"""A Parquet data set that is larger than this machine's memory, on a cluster of local processes."""

import os
import resource
import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from common import record, timed
from distributed import Client
from scipy.special import expit

import polyaglm as pg
from polyaglm.runtime.limits import memory

ROWS, NUMBERS = 1_000_000, [f"x{j}" for j in range(18)]  # of a file
SHARES = {"common": 0.7, "less": 0.3 - 1e-6, "rare": 1e-6}
TRUTH = np.r_[-4, np.random.default_rng(0).normal(0, 0.25, len(NUMBERS)), 0.5, 0.5]


def write(folder, seed):
    """One file. Returns the bytes of its table in memory. The rare level makes the Gaussian fail its test."""
    rng = np.random.default_rng(seed + 1)
    X, kind = rng.standard_normal((ROWS, len(NUMBERS))), rng.choice(3, ROWS, p=list(SHARES.values()))
    table = pd.DataFrame(X, columns=NUMBERS).assign(kind=pd.Series(list(SHARES)).array.take(kind))
    table["y"] = rng.random(ROWS) < expit(TRUTH[0] + X @ TRUTH[1:-2] + np.r_[0, TRUTH[-2:]][kind])
    table.to_parquet(f"{folder}/{seed}.parquet", use_dictionary=["kind"])
    return table.memory_usage(deep=True).sum()


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure(client, folder, size):
    model_seconds, model = timed(lambda: pg.Model(f"y ~ {' + '.join(NUMBERS)} + kind", dd.read_parquet(folder)))
    fit_seconds, fit = timed(lambda: model.approximate(seed=0))
    table = fit.summary()
    return {
        "rows": f"{model.spec.rows:,}",
        "table GB": size / 1e9,
        "over memory": size / memory(),
        "reading it once s": timed(dd.read_parquet(folder).map_partitions(lambda part: part.count()).compute)[0],
        "Model s": model_seconds,
        "approximate s": fit_seconds,
        "all processes' peak GB": (peak() + sum(client.run(peak).values())) / 1e9,
        "largest error in sds": np.abs((table["mean"] - TRUTH) / table["sd"]).max(),
    }


if __name__ == "__main__":
    workers = {"n_workers": os.cpu_count(), "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with tempfile.TemporaryDirectory(dir=Path(__file__).parents[1] / ".run") as folder, Client(**workers) as client:
        size, files, rows = write(folder, 0), 1, []
        pg.Model("y ~ x0 + kind", dd.read_parquet(folder)).approximate()
        for share in (0.11, 1.1):
            more = range(files, files := int(np.ceil(share * memory() / size)))
            client.gather(client.map(write, [folder] * len(more), more))
            rows.append(measure(client, folder, size * files))
            record("cluster", rows)

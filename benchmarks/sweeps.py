"""A textbook Gibbs sweep on one core, against a plain NumPy loop on the `polyagamma` package."""

from functools import partial

import numpy as np
from common import fastest, record
from peers import arrays
from polyagamma import random_polyagamma

from polyaglm.study.datasets import CASES


def numpy_gibbs(X, y, sweeps):
    rng, beta = np.random.default_rng(0), np.zeros(X.shape[1])
    prior, shift = np.eye(len(beta)) / 2.5**2, X.T @ (y - 0.5)
    for _ in range(sweeps):
        precision = (X.T * random_polyagamma(1, X @ beta, random_state=rng)) @ X + prior
        beta = np.linalg.solve(precision, shift + np.linalg.cholesky(precision) @ rng.standard_normal(len(beta)))


if __name__ == "__main__":
    rows = []
    for name, sweeps in (("nodal", 10_000), ("pima", 4000), ("wells", 1000), ("default", 400)):
        model = CASES[name].model()
        X, events, _, _ = arrays(model)
        times = fastest([partial(model.sample, sweeps, 0, 1, 0, "gibbs"), partial(numpy_gibbs, X, events[0], sweeps)])
        ours, theirs = (1e6 * each / sweeps for each in times)
        rows.append({"case": name, "polyaglm µs": ours, "NumPy loop µs": theirs, "times as fast": theirs / ours})
    record("sweeps", rows)

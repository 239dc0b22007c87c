"""Large, sparse and wide data. Times include building the model, and are on one core unless a row says otherwise."""

import sys
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
from common import apart, fastest, record, timed
from scipy import sparse
from scipy.special import expit

import polyaglm as pg
from polyaglm.study.datasets import dataset


def simulated(n, p=20):
    """A column of ones and p − 1 columns with correlation 0.5, and about 2% events."""
    rng, X = np.random.default_rng(0), np.empty((n, p))
    rng.standard_normal(out=X)
    X += X[:, :1].copy()
    X *= np.sqrt(0.5)
    X[:, 0] = 1
    return X, (rng.random(n) < expit(X @ np.r_[-4.0, np.random.default_rng(1).normal(0, 0.25, p - 1)])).astype(float)


def real():
    table = dataset("nycflights13/flights").dropna(subset="arr_delay")
    numbers = table[["sched_dep_time", "distance", "day"]]
    factors = pd.get_dummies(table[["origin", "month"]].astype(str), drop_first=True)
    X = np.column_stack([np.ones(len(table)), (numbers - numbers.mean()) / numbers.std(), factors])
    return np.ascontiguousarray(X, dtype=float), (table["arr_delay"] > 15).to_numpy(float)


def approximate(X, y, method="auto", threads=1):
    return pg.Model.from_arrays(X, y).approximate(method, seed=0, threads=threads)


def numpy_cavi(X, y, tolerance=1e-6):
    """Stops when no mean moves by `tolerance` sds, which is looser than polyaglm's rule."""
    xi, mean, shift = np.full(len(y), 0.1), 0, X.T @ (y - 0.5)
    prior = np.diag(np.r_[0.01, X[:, 1:].var(axis=0) / 2.5**2])
    while True:
        cov = np.linalg.inv((X.T * (np.tanh(xi / 2) / (2 * xi))) @ X + prior)
        mean, last = cov @ shift, mean
        if np.abs((mean - last) / np.sqrt(cov.diagonal())).max() < tolerance:
            return mean
        xi = np.sqrt(np.einsum("ij,ij->i", X @ (cov + np.outer(mean, mean)), X))


def against_scikit_learn():
    from sklearn.linear_model import LogisticRegression

    rows = []
    for name, (X, y) in {"1,000,000 by 20": simulated(10**6), "flights, 327,346 by 17": real()}.items():
        solvers = [
            LogisticRegression(solver=each, tol=1e-8, max_iter=1000, fit_intercept=False)
            for each in ("lbfgs", "newton-cholesky")
        ]
        ours, *theirs = fastest([partial(approximate, X, y), *(partial(each.fit, X, y) for each in solvers)], 3)
        rows.append(
            {"data": name, "polyaglm": "approximate()", "s": ours, "peer": "scikit-learn's best", "peer s": min(theirs)}
        )
    X, y = simulated(10**6)
    (ours,), (theirs, mean) = fastest([partial(approximate, X, y, "cavi")], 2), timed(partial(numpy_cavi, X, y))
    assert np.allclose(approximate(X, y, "cavi").summary()["mean"], mean, atol=1e-5)
    rows.append({"data": "1,000,000 by 20", "polyaglm": "CAVI", "s": ours, "peer": "NumPy loop", "peer s": theirs})
    record("large", [row | {"times as fast": row["peer s"] / row["s"]} for row in rows])


def against_nuts():
    import peers
    from sampling import least_ess

    model, draws = pg.Model.from_arrays(*simulated(10**6), prior=pg.Normal(0, 2.5)), 200
    runs = {
        "polyaglm": lambda seed: model.sample(draws, chains=1, seed=seed).x,
        "NumPyro dense, 32-bit": peers.numpyro_sampler(model, draws, dense=True, bits=32, warmup=150, chains=1),
    }
    found = {name: timed(partial(run, 1)) for name, run in runs.items()}
    record(
        "large_sampling",
        [{"sampler": k, "seconds": t, "ESS per second": least_ess(x) / t} for k, (t, x) in found.items()],
    )


def two_cores():
    """Run it with two cores free."""
    X, y = simulated(10**6)
    rows = []
    for method in ("auto", "cavi"):
        one, two = fastest([partial(approximate, X, y, method, threads) for threads in (1, 2)], 3)
        rows.append({"method": method, "one thread s": one, "two threads s": two, "gain": one / two})
    record("cores", rows)


def peak(function):
    """Seconds, the most megabytes allocated at once, and the result."""
    tracemalloc.start()
    seconds, result = timed(function)
    most = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return seconds, most, result


def growth(n):
    small = approximate(*simulated(100_000))
    small.predict()
    X, y = simulated(n)
    size, row = (X.nbytes + y.nbytes) / 1e6, {"rows": f"{n:,}"}
    row["fit s"], _ = timed(partial(approximate, X, y))
    _, most, fit = peak(partial(approximate, X, y))
    row["fit memory"] = 1 + most / size
    fit.training, training = None, fit.training if n <= 10**6 else None
    row["predict s"], most, _ = peak(partial(fit.predict, X))
    row["predict memory"] = 1 + most / size
    if training:
        fit.training = training
        row["LOO s"], most, _ = peak(fit.loo)
        row["LOO memory"] = 2 + most / size
    return row


def groups(n, count):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc")).assign(g=rng.integers(0, count, n))
    table["y"] = rng.random(n) < expit(table.a - 1 + rng.normal(0, 0.8, count)[table.g])
    pg.Model("y ~ a + (1 | g)", table.iloc[:500]).sample(2, 2)
    model = pg.Model("y ~ a + b + c + (1 | g)", table)
    sweep = fastest([partial(model.sample, 20, 0, 1, 0, "gibbs")], 2)[0] / 20
    seconds, fit = timed(partial(model.sample, 200, chains=1, seed=0))
    with open("/proc/self/status") as status:
        resident = next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1e3
    found = {
        "sweep ms": 1e3 * sweep,
        "default iteration ms": 1e3 * seconds / 450,
        "process MB less draws": resident - fit.x.nbytes / 1e6,
    }
    return {"rows": f"{n:,}", "groups": f"{count:,}"} | found


def shapes():
    rng, rows = np.random.default_rng(0), []
    thin = sparse.random_array(
        (100_000, 10_000), density=0.001, rng=rng, format="csr", data_sampler=lambda size: np.ones(size)
    )
    for name, X in (("100,000 by 10,000 sparse", thin), ("200 by 5,000 dense", rng.normal(size=(200, 5000)) / 30)):
        y = rng.random(X.shape[0]) < expit(X @ rng.normal(0, 0.5, X.shape[1]))
        model = pg.Model.from_arrays(X, y, prior=pg.Normal(0, 0.5))
        model.sample(1, 1, 1)
        seconds, most, fit = peak(partial(model.sample, 250, 100, 1, 0))
        row = {"data": name, "250 draws s": seconds, "MB less draws": most - fit.x.nbytes / 1e6}
        lag = [np.corrcoef(each[1:], each[:-1])[0, 1] for each in fit.x[0].T[::20]]
        rows.append(
            row | {"mean lag-1 correlation": np.mean(lag), "CAVI s": timed(partial(model.approximate, "cavi"))[0]}
        )
    record("shapes", rows)


JOBS = {
    "large": against_scikit_learn,
    "large_sampling": against_nuts,
    "growth": lambda: record("growth", [apart(growth, n) for n in (10**6, 3 * 10**6, 10**7)]),
    "groups": lambda: record(
        "groups", [apart(groups, *each) for each in ((50_000, 7500), (200_000, 7500), (200_000, 30_000))]
    ),
    "shapes": shapes,
}

if __name__ == "__main__":
    for job in sys.argv[1:] or JOBS:
        (JOBS | {"cores": two_cores})[job]()

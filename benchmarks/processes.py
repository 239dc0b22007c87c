"""Gaussian-process classifiers on one core: against scikit-learn on 2,000 rows, and GPJax's SVGP on 295,000."""

import time

import numpy as np
from common import record, timed
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF

import polyaglm as pg
from polyaglm.study.datasets import CASES, flights
from polyaglm.study.processes import log_loss

INDUCING, BATCH, STEPS, RATES = 100, 1000, 10_000, (0.03, 0.1)


def ours(X, y, X_test, **options):
    return pg.GaussianProcess(X, y, **options).approximate(seed=0).predict(X_test)["mean"].to_numpy()


def wells():
    table = CASES["wells"].data().sample(frac=1, random_state=0)
    X = table[["arsenic", "distance", "education"]].assign(a=table.association == "yes").to_numpy(float)
    y = (table.switch == "yes").to_numpy()
    X, y, X_test, y_test = X[:2000], y[:2000], X[2000:], y[2000:]
    ours(X[:600], y[:600], X_test)
    runs = {
        "polyaglm": lambda: ours(X, y, X_test),
        "scikit-learn": lambda: GaussianProcessClassifier(1.0 * RBF()).fit(X, y).predict_proba(X_test)[:, 1],
    }
    found = {name: timed(run) for name, run in runs.items()}
    return [
        {"data": "wells", "method": name, "seconds": t, "test log loss": log_loss(y_test, p)}
        for name, (t, p) in found.items()
    ]


def svgp(X, y, X_test, y_test, rate):
    """Yields training seconds and test loss as a whitened SVGP, with a length scale for each input and its points
    started by k-means, is trained by Adam on a cosine schedule. Compiling, k-means and scoring are not timed."""
    import equinox as eqx
    import gpjax as gpx
    import jax
    import optax
    import paramax
    from gpjax.fit import get_batch
    from sklearn.cluster import KMeans

    jax.config.update("jax_enable_x64", True)
    X, X_test = ((each - X.mean(axis=0)) / X.std(axis=0) for each in (X, X_test))
    kernel = gpx.kernels.RBF(lengthscale=jax.numpy.ones(X.shape[1]))
    posterior = gpx.gps.Prior(mean_function=gpx.mean_functions.Constant(), kernel=kernel) * gpx.likelihoods.Bernoulli()
    points = KMeans(INDUCING, random_state=0).fit(X[::20]).cluster_centers_
    q = gpx.variational_families.WhitenedVariationalGaussian(posterior, inducing_inputs=jax.numpy.array(points))
    optimiser, data = (
        optax.adam(optax.cosine_decay_schedule(rate, STEPS)),
        gpx.Dataset(jax.numpy.array(X), jax.numpy.array(y[:, None])),
    )
    q, static = eqx.partition(q, eqx.is_inexact_array)

    def step(carried, key):
        q, state = carried
        batch = get_batch(data, BATCH, key)
        gradient = jax.grad(lambda q: -gpx.objectives.elbo(paramax.unwrap(eqx.combine(q, static)), batch))(q)
        updates, state = optimiser.update(gradient, state)
        return (optax.apply_updates(q, updates), state), None

    keys, carried, spent = jax.random.split(jax.random.key(0), (10, STEPS // 10)), (q, optimiser.init(q)), 0
    advance = jax.jit(lambda carried, keys: jax.lax.scan(step, carried, keys)[0]).lower(carried, keys[0]).compile()
    for some in keys:
        start = time.perf_counter()
        carried = jax.block_until_ready(advance(carried, some))
        spent += time.perf_counter() - start
        fitted = paramax.unwrap(eqx.combine(carried[0], static))
        p = [posterior.likelihood(fitted(part)).mean for part in np.array_split(X_test, 64)]
        yield spent, log_loss(y_test, np.concatenate(p).ravel())


def large():
    X, y, X_test, y_test = flights()
    seconds, p = timed(lambda: ours(X, y, X_test, inducing=INDUCING))
    rows = [{"data": "flights", "method": "polyaglm", "seconds": seconds, "test log loss": log_loss(y_test, p)}]
    for rate in RATES:
        trace = list(svgp(X, y, X_test, y_test, rate))
        spent, loss = trace[-1]
        matched = next((t for t, each in trace if each <= rows[0]["test log loss"]), None)
        rows.append(
            {
                "data": "flights",
                "method": f"GPJax, rate {rate}",
                "seconds": spent,
                "test log loss": loss,
                "seconds to match polyaglm": matched,
            }
        )
    return rows


if __name__ == "__main__":
    record("processes", wells() + large())

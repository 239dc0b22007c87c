"""Where the textbook algorithms fail, from rare events to separation, and what cures them."""

import numpy as np
from scipy.special import expit

from polyaglm.algebra.priors import Normal
from polyaglm.fit.summary import summarise
from polyaglm.model.linear import Model
from polyaglm.runtime.jit import Floats
from polyaglm.study.datasets import CASES
from polyaglm.study.stage import Result

PRIOR_SD = 10.0
INTERCEPTS = (0, -1.5, -3, -4.5, -6)


def random_walk(X: Floats, y: Floats, pilot: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Metropolis with every advantage: the textbook's optimal scale, on the covariance of the `pilot` draws."""

    def log_posterior(beta: Floats) -> float:
        psi = X @ beta
        return y @ psi - np.logaddexp(0, psi).sum() - 0.5 * beta @ beta / PRIOR_SD**2

    p = X.shape[1]
    steps = rng.multivariate_normal(np.zeros(p), np.cov(pilot.T) * 2.38**2 / p, count)
    beta, chain = pilot[-1], np.empty((count, p))
    value = log_posterior(beta)
    for t, (step, level) in enumerate(zip(steps, np.log(rng.random(count)), strict=True)):
        if (proposed := log_posterior(beta + step)) - value > level:
            beta, value = beta + step, proposed
        chain[t] = beta
    return chain


def _case(X: Floats, y: Floats, draws: int, rng: np.random.Generator) -> Result:
    model = Model.from_arrays(X, y, prior=Normal(0, PRIOR_SD))
    chains = {
        name: model.sample(draws, 1000, 1, rng, method).x[0]
        for name, method in (("Gibbs", "gibbs"), ("default", "auto"))
    }
    chains["random walk"] = random_walk(X, y, chains["default"], draws, rng)
    tables = {name: summarise(["x0", "x1"], chain, 0.95, 1) for name, chain in chains.items()}
    fits = {
        "CAVI": model.approximate("cavi", rng),
        "linear response": model.approximate("cavi", rng, linear_response=True),
        "default": model.approximate(seed=rng),
    }
    return {
        "events": y.mean(),
        "ess": {name: table["ess_bulk"].min() / draws for name, table in tables.items()},
        "sd": {name: (fit.summary()["sd"] / tables["default"]["sd"]).min() for name, fit in fits.items()},
        "check": fits["default"].info["check"],
        "chains": {name: chain[:1000] for name, chain in chains.items()},
        "cavi": {"mean": fits["CAVI"].x[0].mean(axis=0), "cov": np.cov(fits["CAVI"].x[0].T)},
    }


def failures(seed: int, rows: int, draws: int) -> Result:
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(rows), rng.standard_normal(rows)])
    rare = [_case(X, (rng.random(rows) < expit(X @ [each, 1])).astype(float), draws, rng) for each in INTERCEPTS]
    separated = _case(X[:40], (X[:40, 1] > 0).astype(float), draws, rng)
    model, real = CASES["default"].model(), {}
    fits = {"sample()": model.sample(seed=rng), "Gibbs": model.sample(warmup=500, seed=rng, method="gibbs")}
    for name, fit in (
        fits | {"approximate()": model.approximate(seed=rng), "CAVI": model.approximate("cavi", rng)}
    ).items():
        real[name] = fit.summary().loc["balance"].to_dict()
    return {"rows": rows, "rare": rare, "separated": separated, "real": real}

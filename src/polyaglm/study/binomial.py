"""Binomial rows: worked cases, the classic mistakes, and two real data sets."""

import numpy as np
import pandas as pd

from polyaglm.algebra.priors import Normal
from polyaglm.algebra.update import gaussian_update
from polyaglm.distribution.draws import random_polyagamma
from polyaglm.fit.summary import summarise
from polyaglm.model.linear import Model
from polyaglm.runtime.jit import Floats
from polyaglm.study.comparison import exact_posterior
from polyaglm.study.datasets import dataset
from polyaglm.study.stage import Result

WORKED = [  # rows as (trials, events), X, the prior's variance, ω
    ([(4, 4), (2, 0)], [[1], [1]], 4, [0.8, 0.5]),
    ([(2, 2)], [[1]], 1, [0.5]),
    ([(2, 1), (2, 2)], [[1, 0], [1, 1]], 1, [0.5, 0.5]),
]
MISTAKES = ("none", "precision taken for covariance", "ω drawn with tilt 0", "zero-trial rows left in")
TRIALS, EVENTS, PRIOR_SD = np.array([9.0, 6, 0, 0, 0, 0]), np.array([8.0, 5, 0, 0, 0, 0]), 2.0
PUBLISHED_NODAL_ESS = {"min": 3221, "median": 4860, "max": 5572}  # Polson, Scott and Windle (2013), in 10,000 draws


def worked_cases() -> list[Result]:
    found = []
    for rows, X, variance, omega in WORKED:
        kappa = [events - trials / 2 for trials, events in rows]
        law = gaussian_update(X, omega, kappa, Normal(0, cov=variance))
        given = {"rows (m, y)": rows, "X": X, "prior variance": variance, "ω": omega, "κ": kappa}
        found.append(given | {"Q": law.precision, "h": law.shift, "mean": law.mean, "covariance": law.cov})
    return found


def hand_built_chain(mistake: str, sweeps: int, rng: np.random.Generator) -> Floats:
    """Gibbs for an intercept, from the public pieces. Rows without trials, if left in, get the shape 1."""
    rows = (TRIALS > 0) | (mistake == MISTAKES[3])
    shapes, kappa, X = np.maximum(TRIALS[rows], 1), (EVENTS - TRIALS / 2)[rows], np.ones((rows.sum(), 1))
    chain, prior = np.zeros(sweeps), Normal(0, PRIOR_SD)
    for t in range(1, sweeps):
        omega = random_polyagamma(shapes, 0.0 if mistake == MISTAKES[2] else chain[t - 1], random_state=rng)
        law = gaussian_update(X, omega, kappa, prior)
        variance = law.precision[0, 0] if mistake == MISTAKES[1] else 1 / law.precision[0, 0]
        chain[t] = rng.normal(law.shift[0] / law.precision[0, 0], np.sqrt(variance))
    return chain[100:]


def mistakes(seed: int, sweeps: int) -> Result:
    rng = np.random.default_rng(seed)
    chains = {mistake: hand_built_chain(mistake, sweeps, rng) for mistake in MISTAKES}
    exact = exact_posterior(np.ones((len(TRIALS), 1)), EVENTS, PRIOR_SD**-2, TRIALS, nodes=80)
    data = {"trials": TRIALS, "events": EVENTS, "prior_sd": PRIOR_SD}
    return {"worked": worked_cases(), "chains": chains, "exact": exact} | data


def menarche(seed: int, draws: int) -> Result:
    table = dataset("MASS/menarche")
    model = Model("Menarche ~ Age", table, trials="Total")
    fit, ages = model.sample(draws, seed=seed, method="gibbs"), pd.DataFrame({"Age": np.linspace(9, 18, 91)})
    curve = fit.predict(ages).assign(Age=ages["Age"])
    found = {"summary": fit.summary().to_dict("index"), "draws": fit.x, "curve": curve.to_dict("list")}
    return found | {"data": table.to_dict("list"), "model": str(model)}


def nodal(seed: int, draws: int, runs: int) -> Result:
    """The published benchmark: raw columns, the prior N(0, 100 I), and ESS in 10,000 draws averaged over runs."""
    model = Model("r ~ aged + stage + grade + xray + acid", dataset("boot/nodal"), prior=Normal(0, 10))
    fit = model.sample(draws, warmup=2000, chains=runs, seed=seed, method="gibbs")
    names = fit.spec.encoder.names
    ess = np.array([summarise(names, chain, 0.95, 1)["ess_bulk"] for chain in fit.x]) * 10_000 / draws
    found = {"min": ess.min(axis=1).mean(), "median": np.median(ess, axis=1).mean(), "max": ess.max(axis=1).mean()}
    return {"ess": found, "published": PUBLISHED_NODAL_ESS, "summary": fit.summary().to_dict("index")}

"""Gibbs and CAVI against the exact posterior. The quadrature shares no code with either."""

from itertools import product

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

from polyaglm.runtime.jit import Floats
from polyaglm.study.primer import basis
from polyaglm.study.stage import Result

# From Tiao's primer, for its default data: one Gibbs chain, and CAVI.
PUBLISHED = {"published_gibbs": {"mean": [0.144, 0.809, -0.272]}, "published_cavi": {"mean": [0.146, 0.799, -0.267]}}
LABELS = {
    "exact": "exact, by quadrature",
    "gibbs": "Gibbs",
    "cavi": "CAVI",
    "linear_response": "CAVI with linear response",
    "gaussian_vi": "Gaussian VI",
    "published_gibbs": "published Gibbs",
    "published_cavi": "published CAVI",
}


def exact_posterior(X: Floats, y: Floats, precision: float, trials: Floats | float = 1.0, nodes: int = 36) -> Result:
    """Moments and log evidence, less binomial coefficients, under N(0, I / precision): Gauss–Hermite about the mode."""
    p = X.shape[1]

    def log_joint(beta: Floats) -> Floats:
        psi = beta @ X.T
        prior = -0.5 * precision * (beta**2).sum(axis=-1) + 0.5 * p * np.log(precision / (2 * np.pi))
        return (y * psi - trials * np.logaddexp(0, psi)).sum(axis=-1) + prior

    mode = minimize(lambda beta: -log_joint(beta), np.zeros(p)).x
    curvature = (X.T * trials * expit(X @ mode) * expit(-X @ mode)) @ X + precision * np.eye(p)
    root = np.linalg.cholesky(np.linalg.inv(curvature))
    z, weights = (np.array(list(product(each, repeat=p))) for each in np.polynomial.hermite_e.hermegauss(nodes))
    betas = mode + z @ root.T
    logs = np.concatenate([log_joint(some) for some in np.array_split(betas, nodes)])
    logs += np.log(weights).sum(axis=1) + 0.5 * (z**2).sum(axis=1) + np.log(root.diagonal()).sum()
    mass = np.exp(logs - logsumexp(logs))
    mean = mass @ betas
    return {"mean": mean, "sd": np.sqrt(mass @ (betas - mean) ** 2), "log_evidence": logsumexp(logs)}


def compare(data: Result, gibbs: Result, cavi: Result, prior_precision: float) -> Result:
    exact = exact_posterior(basis(data["x"]), data["y"], prior_precision)
    chain = {key: np.array(gibbs["summary"][key]) for key in ("mean", "sd", "mcse")}
    return {
        "exact": exact,
        "gibbs": chain | {"errors_in_mcse": (chain["mean"] - exact["mean"]) / chain["mcse"]},
        "cavi": {key: cavi[key] for key in ("mean", "sd", "elbo", "converged")},
        "linear_response": cavi["linear_response"],
        "gaussian_vi": cavi["gaussian_vi"],
    } | PUBLISHED


def as_table(comparison: Result) -> pd.DataFrame:
    rows = {}
    for key, label in LABELS.items():
        sd = np.asarray(comparison[key].get("sd", [np.nan] * 3))
        rows[label] = [*comparison[key]["mean"], *sd, *sd / comparison["exact"]["sd"]]
    columns = pd.MultiIndex.from_product([["mean", "sd", "sd / exact"], ["β₀", "β₁", "β₂"]])
    return pd.DataFrame(rows.values(), list(rows), columns)

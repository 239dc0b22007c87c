"""The primer's CAVI, iterate by iterate, and two better Gaussians beside it."""

from collections.abc import Iterator

import numpy as np

from polyaglm.algebra.logistic import FIRST_XI
from polyaglm.algebra.priors import Normal
from polyaglm.inference import sites
from polyaglm.inference.variational import first_state, iterates, optimise
from polyaglm.model.linear import Model
from polyaglm.runtime.jit import Floats
from polyaglm.study.primer import basis
from polyaglm.study.stage import Result


def cavi_path(X: Floats, model: Model) -> Iterator[Result]:
    """The textbook's iterates from ξ = 0.1: each q(β), the ξ that it leads to, and the ELBO."""
    for point in iterates(model.problem, sites.cavi, first_state(model.problem, sites.first_cavi), accelerate=False):
        mean = model.coordinates.to_encoder(point.state.mean[None], 1)[0]
        root = model.coordinates.to_encoder(point.inverse, 1, origin=0.0)
        xi = np.sqrt((X @ mean) ** 2 + ((root @ X.T) ** 2).sum(axis=0))
        yield {"mean": mean, "cov": root.T @ root, "xi": xi, "elbo": point.elbo}


def cavi(data: Result, prior_precision: float, tolerance: float, max_iterations: int) -> Result:
    X = basis(data["x"])
    model = Model.from_arrays(X, data["y"], prior=Normal(0, precision=prior_precision))
    path, xi, converged = [], FIRST_XI, False
    for step in cavi_path(X, model):
        path.append(step)
        converged, xi = bool(np.abs(step["xi"] - xi).max() < tolerance), step["xi"]
        if converged or len(path) == max_iterations:
            break
    response = model.approximate("cavi", seed=0, linear_response=True).summary()
    best = optimise(model.problem, sites.gaussian).point
    root = model.coordinates.to_encoder(best.inverse, 1, origin=0.0)
    return {
        "mean": path[-1]["mean"],
        "sd": np.sqrt(path[-1]["cov"].diagonal()),
        "elbo": path[-1]["elbo"],
        "converged": converged,
        "path": {key: [step[key] for step in path] for key in path[0]},
        "linear_response": response[["mean", "sd"]].to_dict("list"),
        "gaussian_vi": {
            "mean": model.coordinates.to_encoder(best.state.mean[None], 1)[0],
            "sd": np.linalg.norm(root, axis=0),
        },
    }

"""Nodes and weights for expectations under a standard normal."""

import math
from functools import cache

import numpy as np

from polyaglm.runtime.jit import Floats

FEW_OUTPUTS = 5  # with more, cubature takes at least 256 nodes, and each costs K² operations a row
MOST_NODES = 256  # of a product rule


@cache
def hermite(count: int) -> tuple[Floats, Floats]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()


def sigmoid_rule(variance: float) -> tuple[Floats, Floats]:
    """A rule that gives E σ(f) to about 10⁻⁸ when f has at most this variance.

    σ has poles at ±πi, which defeat Gauss–Hermite as the variance grows; the trapezoid rule only needs a finer step.
    """
    for limit, count in ((0.003, 3), (0.03, 4), (0.2, 7), (1.0, 14)):
        if variance < limit:
            return hermite(count)
    nodes = np.linspace(-6.5, 6.5, min(8 * math.ceil(1.7 * math.sqrt(variance) + 1), 400))
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()


@cache
def cubature(dimension: int, order: int) -> tuple[Floats, Floats]:
    """Nodes (M, dimension) and weights: `order` Gauss–Hermite nodes a side, or symmetric Sobol points if too many."""
    if order**dimension <= MOST_NODES:
        grids = [np.array(np.meshgrid(*[each] * dimension)).reshape(dimension, -1) for each in hermite(order)]
        return grids[0].T.copy(), grids[1].prod(axis=0)
    from scipy.stats import qmc

    half = qmc.MultivariateNormalQMC(np.zeros(dimension), rng=0).random(
        2 ** max(7, math.ceil(math.log2(4 * dimension)))
    )
    nodes = np.vstack([half, -half])
    nodes = np.linalg.solve(np.linalg.cholesky(nodes.T @ nodes / len(nodes)), nodes.T).T
    return nodes.copy(), np.full(len(nodes), 1 / len(nodes))

"""The variational factor of θ (group sds, correlations, log r): independent Gaussians, fitted by quadrature."""

from collections.abc import Callable

import numpy as np

from polyaglm.algebra.cubature import cubature
from polyaglm.algebra.likelihood import log_rising
from polyaglm.algebra.scales import Scales, group_prior_constant, log_effects, log_group_prior, log_positive
from polyaglm.runtime.jit import Floats, Indices, jit


def place(group: Indices) -> slice:
    """A group term's part of θ."""
    return slice(group[3], group[3] + group[0] * (group[0] + 1) // 2)


def nodes(theta: Floats, free: Indices) -> tuple[Floats, Floats]:
    """Points and weights for an expectation over some of θ, given as (2, d): means and log sds."""
    if not free.any():
        return theta[:1].copy(), np.ones(1)
    standard, weights = cubature(int(free.sum()), 5)
    points = np.tile(theta[0], (len(weights), 1))
    points[:, free] += standard * np.exp(theta[1, free])
    return points, weights


def _entropy(theta: Floats, free: Indices) -> float:
    return float((theta[1, free] + 0.5 * np.log(2 * np.pi * np.e)).sum())


def _improve(theta: Floats, free: Indices, values: Floats) -> Floats:
    """A Newton step of Gaussian VI, from the log density at `nodes`: the quadratic that fits it best."""
    d = int(free.sum())
    if not d:
        return theta
    z, weights = cubature(d, 5)
    centred = weights * (values - weights @ values)
    slope = centred @ z
    if d <= 3:  # Stein's identity, which needs the rule's fourth moments to be exact
        curvature = -(z.T * centred) @ z
    else:
        i, j = np.triu_indices(d)
        features = np.column_stack([z[:, i] * z[:, j], np.ones(len(z))])
        curvature = np.zeros((d, d))
        curvature[i, j] = -np.linalg.lstsq(features, values)[0][:-1]
        curvature += curvature.T
    sd = np.exp(theta[1, free])
    sizes, vectors = np.linalg.eigh(curvature)
    step = sd * (vectors @ (slope @ vectors / np.maximum(np.abs(sizes), 0.25)))
    result = theta.copy()
    result[0, free] += step / max(1.0, np.abs(step).max() / 1.5)
    result[1, free] -= 0.5 * np.log(np.maximum(np.abs(curvature.diagonal()), 0.25))
    return result


@jit(allocates=True)
def _group_values(points: Floats, priors: Floats, scatter: Floats, levels: int) -> tuple[Floats, Floats]:
    """At each point, log prior(θ) + Σ log N(uⱼ; 0, Σ), and the inverse Cholesky factor of Σ."""
    k = len(scatter)
    values, factors = np.empty(len(points)), np.empty((len(points), 2, k, k))
    for m in range(len(points)):
        values[m] = log_group_prior(points[m], priors, k, factors[m]) + log_effects(factors[m, 1], scatter, k, levels)
    return values, factors


def _group_density(scales: Scales, group: Indices, scatter: Floats) -> Callable[[Floats], tuple[Floats, Floats]]:
    return lambda points: _group_values(points, scales.priors[place(group)], scatter, group[1])


def group_prior_root(scales: Scales, group: Indices, theta: Floats) -> tuple[Floats, float]:
    """A lower-triangular R with RᵀR = E Σ⁻¹, and the term's part of the ELBO other than −½ E uᵀRᵀRu."""
    own, free, k = theta[:, place(group)], scales.free[place(group)], group[0]
    points, weights = nodes(own, free)
    values, factors = _group_density(scales, group, np.zeros((k, k)))(points)
    precision = np.einsum("m,mia,mib->ab", weights, factors[:, 1], factors[:, 1])
    root = np.linalg.cholesky(precision[::-1, ::-1]).T[::-1, ::-1].copy()
    return root, float(weights @ values) + group_prior_constant(k) + _entropy(own, free)


def improve_group(scales: Scales, group: Indices, theta: Floats, scatter: Floats) -> Floats:
    """The term's part of θ after fitting it to scatter = Σ E uⱼuⱼᵀ."""
    own, free = theta[:, place(group)], scales.free[place(group)]
    for _ in range(3):
        own = _improve(own, free, _group_density(scales, group, scatter)(nodes(own, free)[0])[0])
    return own


def dispersion_nodes(scales: Scales | None, theta: Floats) -> tuple[Floats, Floats]:
    """Values of r and their weights; r = 0 in a model without counts."""
    if scales is None or not len(scales.counts):
        return np.zeros(1), np.ones(1)
    points, weights = nodes(theta[:, -1:], scales.free[-1:])
    return np.exp(points[:, 0]), weights


def log_dispersion(scales: Scales, rs: Floats) -> Floats:
    """The prior of log r, and the part of the likelihood's constant that holds r."""
    counts, prior = (scales.counts, scales.frequencies), scales.priors[-1]
    return np.array([log_rising(*counts, r) + log_positive(prior, np.log(r)) for r in rs])


def improve_dispersion(scales: Scales, theta: Floats, values: Floats) -> tuple[Floats, float]:
    """log r's part of θ after a step, and its part of the ELBO. `values` are the rows' sums at `dispersion_nodes`."""
    rs, weights = dispersion_nodes(scales, theta)
    own, free, rest = theta[:, -1:], scales.free[-1:], log_dispersion(scales, rs)
    return _improve(own, free, values + rest), float(weights @ rest) + _entropy(own, free)

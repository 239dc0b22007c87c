"""What each row gives a Gaussian approximation, from the mean (K, n) and covariance (K, K, n) of its predictor.

A site function returns the summed bound on the expected log-likelihood, its slope in the mean (K, n), and the
curvature (K, K, n) that takes the place of ω in the Gaussian update.
"""

from collections.abc import Callable

import numpy as np

from polyaglm.algebra.cubature import cubature, sigmoid_rule
from polyaglm.algebra.likelihood import Terms, log_likelihood, logistic, shift
from polyaglm.algebra.vector import exp_negative, log1p_unit
from polyaglm.distribution.moments import lam, variance
from polyaglm.runtime.jit import Floats, jit

type Site = tuple[float, Floats, Floats]
type Sites = Callable[[Terms, float, Floats, Floats], Site]
FIRST_XI = 0.1


def _psi(terms: Terms, r: float, mean: Floats) -> Floats:
    return mean + (terms.offset - shift(r))


def _diagonal(weights: Floats) -> Floats:
    return weights[None] if len(weights) == 1 else np.eye(len(weights))[:, :, None] * weights


@jit(reorder=True)
def _bound(psi: Floats, var: Floats, a: Floats, b: Floats, slope: Floats, weight: Floats) -> float:
    """Σ κ Eψ − b log(2 cosh(ξ/2)) with ξ² = Eψ²; the weight is Eω = b λ(ξ)."""
    total = 0.0
    for i in range(psi.size):
        square = psi[i] * psi[i] + var[i]
        xi = np.sqrt(square)
        e = exp_negative(-xi)
        near = 0.25 - square * (1 / 48 - square * (1 / 480 - square * (17 / 80640)))
        weight[i] = b[i] * (near if xi < 0.02 else (1.0 - e) / ((1.0 + e) * 2.0 * xi))
        slope[i] = a[i] - 0.5 * b[i] - weight[i] * psi[i]
        excess = var[i] / (xi + abs(psi[i]) + 1e-300)  # ξ − |Eψ|, which cancels when b is huge
        total += (a[i] - b[i] if psi[i] > 0.0 else a[i]) * psi[i] - b[i] * (0.5 * excess + log1p_unit(e))
    return total


def _bouchard(mean: Floats, var: Floats) -> Floats:
    """The α of each row that makes log Σ exp fₖ ≤ α + Σ softplus(fₖ − α) tightest. All classes are in `mean`."""
    low, high = mean.min(axis=0) - np.sqrt(var.max(axis=0)) - 1, mean.max(axis=0) + len(mean) * (1 + var.max(axis=0))
    alpha = np.logaddexp.reduce(mean, axis=0)
    for _ in range(50):  # Newton's method on a convex function, inside a bracket
        gap = mean - alpha
        xi = np.sqrt(gap**2 + var)
        weight = lam(xi)
        excess = (0.5 + weight * gap).sum(axis=0) - 1
        if np.abs(excess).max() < 1e-12:
            break
        low, high = np.where(excess > 0, alpha, low), np.where(excess > 0, high, alpha)
        newton = alpha + excess / np.maximum((weight - variance(xi) * gap**2).sum(axis=0), 1e-300)
        alpha = np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
    return alpha


def cavi(terms: Terms, r: float, mean: Floats, cov: Floats) -> Site:
    """Jaakkola and Jordan's bound at its best ξ; for classes, on each term of Bouchard's bound."""
    b, psi, var, events, value = terms.shapes(r), _psi(terms, r, mean), cov[0], terms.events, 0.0
    if len(mean) > 1:
        zeros = np.zeros((1, len(b)))
        psi, var = np.vstack([psi, zeros]), np.vstack([np.einsum("kki->ki", cov), zeros])
        psi -= _bouchard(psi, var)
        events = np.vstack([events, b - events.sum(axis=0)])
    slope, weight = np.empty_like(psi), np.empty_like(psi)
    for k in range(len(psi)):
        value += _bound(psi[k], var[k], events[k], b, slope[k], weight[k])
    return value, slope[: len(mean)], _diagonal(weight[: len(mean)])


def linear_response(terms: Terms, r: float, mean: Floats, cov: Floats) -> Site:
    """CAVI's sites, with the curvature that remains when ξ follows the mean: Eω − Var(ω) (Eψ)²."""
    value, slope, weight = cavi(terms, r, mean, cov)
    psi = _psi(terms, r, mean)
    return value, slope, np.maximum(weight - terms.shapes(r) * variance(np.sqrt(psi**2 + cov)) * psi**2, 0)


@jit(reorder=True)
def _quadrature(
    psi: Floats, sd: Floats, a: Floats, b: Floats, nodes: Floats, weights: Floats, slope: Floats, curvature: Floats
) -> float:
    total = 0.0
    for j in range(nodes.size):
        node, weight = nodes[j], weights[j]
        for i in range(psi.size):
            value, first, second = logistic(psi[i] + node * sd[i], a[i], b[i])
            total += weight * value
            slope[i] += weight * first
            curvature[i] += weight * second
    return total


def gaussian(terms: Terms, r: float, mean: Floats, cov: Floats) -> Site:
    """The expected log-likelihood itself, by quadrature."""
    (outputs, n), b = mean.shape, terms.shapes(r)
    slope, curvature = np.zeros((outputs, n)), np.zeros((outputs, outputs, n))
    if outputs == 1:
        rows = _psi(terms, r, mean[0]), np.sqrt(cov[0, 0]), terms.events[0], b
        return _quadrature(*rows, *sigmoid_rule(cov.max(initial=0)), slope[0], curvature[0, 0]), slope, curvature
    ridge = np.eye(outputs) * (1e-12 * cov.max(axis=(0, 1)) + 1e-300)[:, None, None]
    root = np.linalg.cholesky(cov.transpose(2, 0, 1) + ridge).transpose(2, 1, 0).reshape(outputs, -1).copy()
    value, first, scratch = 0.0, np.empty_like(slope), np.empty((2, n))
    for node, weight in zip(*cubature(outputs, 3 if cov.max() < 0.3 else 6), strict=True):
        eta = mean + (node @ root).reshape(outputs, n)
        value += weight * log_likelihood(terms, 0.0, 0, n, eta, first, scratch, True)
        slope += weight * first
        expected = terms.events - first
        curvature -= (expected * (weight / b))[:, None] * expected
    return value, slope, curvature + _diagonal(terms.events - slope)


def first_cavi(terms: Terms, r: float, mean: Floats, cov: Floats) -> Site:
    """The textbook's start, with every ξ small."""
    weight = terms.trials * lam(FIRST_XI) * np.ones_like(mean)
    share = terms.trials / (len(mean) + 1)
    return 0.0, terms.events - share - weight * _psi(terms, r, mean), _diagonal(weight)


def first_guess(terms: Terms, r: float, mean: Floats, cov: Floats) -> Site:
    """The start of iteratively reweighted least squares: a regression on each row's smoothed log odds."""
    b = terms.shapes(r)
    some, none = terms.events + 0.5, b - terms.events.sum(axis=0) + 0.5
    weight = b * some * none / (some + none) ** 2
    return 0.0, weight * (np.log(some / none) - _psi(terms, r, mean)), _diagonal(weight)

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
from polyaglm.runtime.threads import spans

type Site = tuple[float, Floats, Floats]
type Sites = Callable[[Terms, float, Floats, Floats], Site]
FIRST_XI = 0.1
FEW_OUTPUTS = 5  # with more, cubature takes at least 256 nodes, and each costs K² operations a row
NODE_FLOATS = 1 << 16  # predictors at the nodes of cubature that are held at once; they then stay in cache
TILT_TOLERANCE = 1e-9  # of a class's probability; well below what the variational iteration is asked for
MOST_TILT_STEPS = 200  # only variances in the tens need so many, and the bound holds wherever they stop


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


def _softmax(eta: Floats) -> tuple[Floats, Floats]:
    """log(1 + Σₖ exp ηₖ) and the probabilities of the K outputs, which lie along the first axis."""
    top = np.maximum(eta.max(axis=0), 0)
    chances = np.exp(eta - top)
    total = chances.sum(axis=0) + np.exp(-top)
    chances /= total
    return top + np.log(total), chances


def _class_site(terms: Terms, mean: Floats, log_total: Floats, chances: Floats, products: Floats) -> Site:
    """The site from each row's E log(1 + Σ exp η), Eπ and Eππᵀ. The last (K, K, n) is overwritten."""
    expected, each = terms.trials * chances, np.arange(len(mean))
    products *= -terms.trials
    products[each, each] += expected
    return float((terms.events * mean).sum() - terms.trials @ log_total), terms.events - expected, products


def _cubature_by_rows(terms: Terms, mean: Floats, cov: Floats) -> Site:
    """`gaussian` for many outputs: a few rows at a time, so that the sums over the nodes are matrix products."""
    outputs, n = mean.shape
    nodes, weights = cubature(outputs, 3)
    log_total, chances, products = np.empty(n), np.empty_like(mean), np.empty(cov.shape)
    for rows in spans(n, NODE_FLOATS // nodes.size):
        eta = mean.T[rows, :, None] + _roots(cov[:, :, rows]) @ nodes.T
        logs, at_nodes = _softmax(eta.transpose(1, 0, 2))
        log_total[rows], chances[:, rows] = logs @ weights, at_nodes @ weights
        scaled = at_nodes.transpose(1, 0, 2) * np.sqrt(weights)
        products[:, :, rows] = (scaled @ scaled.transpose(0, 2, 1)).transpose(1, 2, 0)
    return _class_site(terms, mean, log_total, chances, products)


def _roots(cov: Floats) -> Floats:
    """Each row's Cholesky factor, (n, K, K)."""
    ridge = np.eye(len(cov)) * (1e-12 * cov.max(axis=(0, 1)) + 1e-300)[:, None, None]
    return np.linalg.cholesky(cov.transpose(2, 0, 1) + ridge)


def gaussian(terms: Terms, r: float, mean: Floats, cov: Floats) -> Site:
    """The expected log-likelihood itself, by quadrature."""
    if len(mean) > FEW_OUTPUTS:
        return _cubature_by_rows(terms, mean, cov)
    (outputs, n), b = mean.shape, terms.shapes(r)
    slope, curvature = np.zeros((outputs, n)), np.zeros((outputs, outputs, n))
    if outputs == 1:
        rows = _psi(terms, r, mean[0]), np.sqrt(cov[0, 0]), terms.events[0], b
        return _quadrature(*rows, *sigmoid_rule(cov.max(initial=0)), slope[0], curvature[0, 0]), slope, curvature
    root = _roots(cov).transpose(2, 1, 0).reshape(outputs, -1).copy()
    value, first, scratch = 0.0, np.empty_like(slope), np.empty((2, n))
    for node, weight in zip(*cubature(outputs, 3 if cov.max() < 0.3 else 6), strict=True):
        eta = mean + (node @ root).reshape(outputs, n)
        value += weight * log_likelihood(terms, 0.0, 0, n, eta, first, scratch, True)
        slope += weight * first
        expected = terms.events - first
        curvature -= (expected * (weight / b))[:, None] * expected
    return value, slope, curvature + _diagonal(terms.events - slope)


def _best_tilt(mean: Floats, cov: Floats) -> tuple[Floats, Floats]:
    """Each row's least value of `tilted`'s bound, and the probabilities π there.

    The bound is convex in t, with gradient V(t − π). So π − t points downhill; Newton's method gives the length of a
    step along it, which is halved for a row whose bound would rise.
    """
    centre = mean + 0.5 * np.einsum("kki->ki", cov)

    def bound(tilt: Floats, pull: Floats) -> tuple[Floats, Floats]:
        log_total, chances = _softmax(centre - pull)
        return log_total + 0.5 * (tilt * pull).sum(axis=0), chances

    tilt = _softmax(mean)[1]
    pull, damping = np.einsum("kli,li->ki", cov, tilt), np.ones(mean.shape[1])  # `pull` is always Vt
    value, chances = bound(tilt, pull)
    for _ in range(MOST_TILT_STEPS):
        step = chances - tilt
        if np.abs(step).max(initial=0) < TILT_TOLERANCE:
            break
        step_pull = np.einsum("kli,li->ki", cov, step)
        descent = np.maximum((step * step_pull).sum(axis=0), 1e-300)
        spread = (chances * step_pull**2).sum(axis=0) - (chances * step_pull).sum(axis=0) ** 2
        length = damping * descent / (descent + np.maximum(spread, 0))
        new_value, new_chances = bound(tilt + length * step, pull + length * step_pull)
        fell = new_value <= value + 1e-14 * (1 + np.abs(value))  # to rounding
        tilt, pull = tilt + fell * length * step, pull + fell * length * step_pull
        value, chances = np.where(fell, new_value, value), np.where(fell, new_chances, chances)
        damping = np.where(fell, 1.0, damping / 2)
    return value, chances


def tilted(terms: Terms, r: float, mean: Floats, cov: Floats) -> Site:
    """For classes, a bound that needs no cubature. For η ~ N(m, V) and any t, Jensen's inequality gives

        E log(1 + Σ exp ηₖ) ≤ ½ tᵀVt + log(1 + Σ exp(mₖ + ½ Vₖₖ − (Vt)ₖ)).

    At the best t, which equals the probabilities π in the last term, it is exact to first order in V. Its curvature
    is the softmax's own, diag(π) − ππᵀ, so it does not narrow the Gaussian as CAVI's bound does.
    """
    log_total, chances = _best_tilt(mean, cov)
    return _class_site(terms, mean, log_total, chances, chances[:, None] * chances)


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

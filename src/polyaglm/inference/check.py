"""Is the Gaussian approximation good enough? Three tests, the cheapest first.

The third derivative of a row's log-likelihood is at most its curvature wᵢ. With vᵢ the variance of the row's
predictor, the relative error of the variance in any direction is then, to leading order, at most half the largest
eigenvalue of Σ Xᵀ diag(wᵢvᵢ) X. Its trace Σ wᵢvᵢ² comes free with every pass, and the eigenvalue costs one more.
Where neither is small, importance sampling measures the error itself.
"""

from functools import partial
from typing import Any

import numpy as np

from polyaglm.algebra.likelihood import pointwise
from polyaglm.algebra.problem import Block, Problem
from polyaglm.inference import hyper, sites
from polyaglm.inference.bound import Point, expect, gram_of, row_moments
from polyaglm.runtime.jit import Floats, Indices
from polyaglm.runtime.threads import spans

SKEW = 0.06  # of that eigenvalue: sds within about 1.5%
KNOWN = 0.1  # an sd of log r below which it is as good as Gaussian
PARETO_K = 0.7
SD_ERROR, MEAN_ERROR, SKEWNESS = 0.035, 0.08, 0.4  # that importance sampling may show; 0.4 moves a 95% limit by 0.2 sd
FEW_ROWS, ROUGH = 10_000, 0.4  # on more rows it has too few draws to see a long tail, so this eigenvalue fails at once


def uncertain(cov: Floats) -> Indices:
    """The rows, by their predictors' covariance (K, K, n), without which the bound would be sure to pass."""
    return np.einsum("kki->i", cov) > SKEW


def _weighted_gram(nodes: tuple[Floats, Floats], mean: Floats, inverse: Floats, block: Block) -> tuple[Floats, int]:
    row_mean, cov = row_moments(block, mean, inverse)
    curvature = expect(sites.gaussian, nodes, block.terms, row_mean, cov)[2]
    return gram_of(block.columns, curvature * np.einsum("kki->i", cov)), int(uncertain(cov).sum())


def _log_likelihoods(draws: Floats, rs: Floats, block: Block) -> tuple[Any]:
    coefficients = draws.reshape(len(draws), len(block.terms.events), -1).transpose(1, 2, 0).copy()
    parts = (block.take(rows) for rows in spans(block.columns.shape[1], max(32, 60_000 // len(draws))))
    return (sum(pointwise(each.terms, rs, each.columns.T @ coefficients).sum(axis=0) for each in parts),)


def by_importance(problem: Problem, point: Point, rng: np.random.Generator) -> dict[str, Any]:
    from arviz_stats.base import array_stats

    count = 2 * int(np.clip(2e7 / problem.rows, 200, 2000))
    z = rng.standard_normal((count // 2, problem.size + 1))
    z = np.vstack([z, -z])
    draws, rs = point.state.mean + z[:, :-1] @ point.inverse, np.zeros(count)
    gap = draws - problem.design.mean
    log_ratio = 0.5 * ((z[:, :-1] ** 2).sum(axis=1) - ((gap @ problem.design.precision) * gap).sum(axis=1))
    standard = (draws - point.state.mean) / point.sd
    if problem.scales is not None:
        rs += np.exp(point.state.theta[0, -1])
        if problem.scales.free[-1]:
            rs *= np.exp(z[:, -1] * np.exp(point.state.theta[1, -1]))
            log_ratio += hyper.log_dispersion(problem.scales, rs) + 0.5 * z[:, -1] ** 2
            standard = np.column_stack([standard, z[:, -1]])
    log_ratio += problem.total(partial(_log_likelihoods, draws, rs))[0]
    with np.errstate(all="ignore"):
        smoothed, k = array_stats.psislw(-log_ratio)  # it takes log-likelihoods, and negates them
    weights = np.exp(smoothed - smoothed.max())
    excess = weights / weights.sum() - 1 / count  # the plain average is a control variate
    noise, mean = np.sqrt(excess @ excess), excess @ standard
    mean_error, sd_error = np.abs(mean).max(), np.abs(excess @ standard**2 - mean**2).max() / 2
    reliable = (k < PARETO_K or np.ptp(log_ratio) < 1) and noise < 0.03
    passed = reliable and mean_error < MEAN_ERROR and sd_error < SD_ERROR
    passed = passed and np.abs(excess @ standard**3 - 3 * mean).max() < SKEWNESS
    found = {"pareto_k": float(k), "mean_error": float(mean_error), "sd_error": float(sd_error)}
    return {"test": "importance sampling", "passed": bool(passed), **found}


def dispersion_sd(problem: Problem, point: Point) -> float:
    """Of log r, or 0 if that is not inferred."""
    free = problem.scales is not None and problem.counts and problem.scales.free[-1]
    return float(np.exp(point.state.theta[1, -1])) if free else 0.0


def is_projected(problem: Problem) -> bool:
    """Whether inducing points leave out so much variance that the sampler's posterior is no better than a Gaussian."""
    return problem.extra is not None and bool(problem.extra @ problem.terms.trials > 4)


def by_bound(problem: Problem, point: Point) -> dict[str, Any]:
    """The test's name, whether it passed, and what it measured."""
    if problem.design.layout is not None and (problem.grouped or problem.design.iterative is not None):
        return {"test": "none is sound for group effects or a factorised Gaussian", "passed": False}
    if is_projected(problem):
        return {"test": "none: inducing points leave no exact posterior to compare with", "passed": False}
    skew, nodes = point.sums.roughness, hyper.dispersion_nodes(problem.scales, point.state.theta)
    found = {}
    if skew > SKEW and problem.design.layout is None:
        gram, found["uncertain_rows"] = problem.total(partial(_weighted_gram, nodes, point.state.mean, point.inverse))
        skew = np.linalg.eigvalsh(point.inverse @ gram @ point.inverse.T)[-1]
    passed = skew <= SKEW and dispersion_sd(problem, point) < KNOWN
    return {"test": "third-derivative bound", "passed": bool(passed), "skew": float(skew), **found}


def importance_can_tell(problem: Problem, point: Point, skew: float) -> bool:
    """A poorly known log r is skewed, and its prior's tail is then too heavy for a Gaussian proposal."""
    return dispersion_sd(problem, point) <= 0.4 and (skew <= ROUGH or problem.rows <= FEW_ROWS)

"""Choosing inducing points, and learning a kernel's parameters by the gradient of the ELBO.

With q at its optimum, the ELBO's gradient is that at fixed q. For X = sd · L⁻¹K_ZX and each row's slope g and
curvature w, with the variance that X leaves out counted in:

    ∂/∂X = μgᵀ + (I − Σ) X diag(w),    ∂/∂K_ZX = sd · L⁻ᵀ ∂/∂X,    ∂/∂K_ZZ = −½ L⁻ᵀ (∂/∂X) Xᵀ L⁻¹.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from polyaglm.algebra.problem import Block, Problem, extra_covariance
from polyaglm.data.kernels import Kernel, ProcessEncoder, correlation
from polyaglm.inference import hyper, sites
from polyaglm.inference.bound import Point, State, expect, gram_of, row_moments
from polyaglm.inference.variational import optimise
from polyaglm.runtime.jit import Floats

JITTER = 1e-7
LOG_SCALE_SD, LOG_SD_SD = 1.5, 1.5  # of weak priors that keep parameters finite where the bound is flat


def spread_points(points: Floats, count: int, frequency: Floats) -> Floats:
    """`count` centres (d, count) of the points (d, n): k-means++, then a few of Lloyd's steps."""
    rng = np.random.default_rng(0)
    if len(frequency) > (most := max(5000, 20 * count)):
        rows = rng.choice(len(frequency), most, replace=False)
        points, frequency = points[:, rows], frequency[rows]
    chosen, distance = [], np.full(len(frequency), 1e300 / frequency.sum())
    while len(chosen) < count and distance.max() > 0:
        running = np.cumsum(distance * frequency)
        chosen.append(int(np.searchsorted(running, rng.random() * running[-1], "right")))
        distance = np.minimum(distance, ((points - points[:, chosen[-1], None]) ** 2).sum(axis=0))
    centres = points[:, chosen]
    for _ in range(4):
        nearest = (points.T @ centres - 0.5 * (centres**2).sum(axis=0)).argmax(axis=1)
        mass = np.bincount(nearest, frequency, len(chosen))
        sums = np.array([np.bincount(nearest, frequency * each, len(chosen)) for each in points])
        centres = np.where(mass > 0, sums / np.maximum(mass, 1e-300), centres)
    return centres


def _gradients(encoder: ProcessEncoder, inputs: Floats, problem: Problem, point: Point) -> tuple[Floats, float, Floats]:
    """The ELBO's gradient in the log length scales, in log sd and in the standardised inducing points."""
    block, outputs, first = problem.block, problem.outputs, int(encoder.intercept)
    p, mean = len(block.columns), point.state.mean
    nodes = hyper.dispersion_nodes(problem.scales, point.state.theta)
    _, slope, curvature = expect(sites.gaussian, nodes, block.terms, *row_moments(block, mean, point.inverse))
    cov = (point.inverse.T @ point.inverse).reshape(outputs, p, outputs, p)
    shared, columns = np.einsum("km,kmi->i", extra_covariance(outputs), curvature), block.columns[first:]
    by_columns = mean.reshape(outputs, p)[:, first:].T @ slope + columns * shared
    for k, m in np.ndindex(outputs, outputs):
        by_columns -= (cov[k, first:, m] @ block.columns) * curvature[k, m]
    outer = by_columns @ columns.T
    inverse = solve_triangular(encoder.root, np.eye(p - first), lower=True, check_finite=False)
    by_scales, by_points, z = np.zeros(len(inputs)), np.zeros_like(encoder.points), encoder.points
    for x, by_matrix, sides in (
        (encoder.standardised(inputs), encoder.sd * inverse.T @ by_columns, 1),
        (z, -0.25 * inverse.T @ (outer + outer.T) @ inverse, 2),
    ):
        by_matrix *= correlation(encoder.nu, z, x)[1]
        pulled, mass = x @ by_matrix.T, by_matrix.sum(axis=1)
        by_scales += z**2 @ mass - 2 * (z * pulled).sum(axis=1) + x**2 @ by_matrix.sum(axis=0)
        by_points += sides * (pulled - z * mass)
    return by_scales, float(outer.trace() - encoder.sd**2 * shared.sum()), by_points


def learn_kernel(
    kernel: Kernel,
    start: ProcessEncoder,
    data: Block,
    build: Callable[[Block], Problem],
    move_points: bool,
) -> tuple[Kernel, Floats]:
    """The kernel with its unknown parameters learned, and the inducing points (d, m) less the origin.

    `data.columns` are the inputs, `start` holds the starting values, and `build` makes a problem of features.
    """
    from scipy.optimize import minimize

    d, m = start.points.shape
    ties = np.zeros((d, 0)) if kernel.length_scale is not None else np.eye(d) if kernel.per_input else np.ones((d, 1))
    count, learn_sd, state = ties.shape[1], kernel.sd is None, None

    def unpack(v: Floats) -> ProcessEncoder:
        stretch = np.exp(ties @ v[:count])
        points = (start.points + (v[count + 1 :].reshape(d, m) if move_points else 0)) / stretch[:, None]
        root = np.linalg.cholesky(correlation(start.nu, points, points)[0] + JITTER * np.eye(m))
        changed = {"sd": start.sd * np.exp(v[count]), "scales": start.scales * stretch, "points": points, "root": root}
        return ProcessEncoder(**start.state() | changed)

    def objective(v: Floats) -> tuple[float, Floats]:
        nonlocal state
        encoder = unpack(v)
        rows = encoder.features(data.columns, data.terms.offset)
        problem = build(Block(data.terms, rows.columns, rows.extra))
        point = optimise(problem, sites.gaussian, state and state(problem), tolerance=0.03, most=12).point
        state = _carry_over(problem, point)
        by_scales, by_sd, by_points = _gradients(encoder, data.columns, problem, point)
        moved = (by_points * (start.scales / encoder.scales)[:, None]).ravel() if move_points else []
        precision = np.r_[np.full(count, LOG_SCALE_SD**-2), LOG_SD_SD**-2, np.zeros(len(moved))]
        return 0.5 * precision @ v**2 - point.elbo, precision * v - np.r_[by_scales @ ties, by_sd * learn_sd, moved]

    v = np.zeros(count + 1 + move_points * d * m)
    bounds = [(-6.0, 6.0)] * count + [(-5.0, 4.0)] + [(-10.0, 10.0)] * (len(v) - count - 1)
    values: list[float] = []

    def stop(intermediate_result: object) -> None:
        values.append(intermediate_result.fun)  # type: ignore[attr-defined]
        if len(values) > 3 and values[-4] - values[-1] < max(0.1, 1e-4 * abs(values[-1])):
            raise StopIteration

    options = {"maxfun": 60, "maxls": 5, "gtol": 0.05}
    best = unpack(minimize(objective, v, jac=True, method="L-BFGS-B", bounds=bounds, callback=stop, options=options).x)
    return replace(kernel, length_scale=best.scales, sd=float(best.sd)), best.points * best.scales[:, None]


def _carry_over(old: Problem, point: Point) -> Callable[[Problem], State]:
    """A start for the next kernel: the Gaussian that this optimum's row sites make with the new features."""
    mean, cov = row_moments(old.block, point.state.mean, point.inverse)
    nodes = hyper.dispersion_nodes(old.scales, point.state.theta)
    _, slope, curvature = expect(sites.gaussian, nodes, old.terms, mean, cov)
    targets = slope + np.einsum("kmi,mi->ki", curvature, mean)

    def state(problem: Problem) -> State:
        design, gram = problem.design, gram_of(problem.design.columns, curvature)
        shift = (targets @ design.columns.T).ravel() + design.precision @ design.mean
        return point.state._replace(mean=np.linalg.solve(gram + design.precision, shift), gram=gram)

    return state

"""Shrinking a large problem to the rows that a Gaussian may not suit.

A row whose predictor has a small posterior variance has an all but quadratic log-likelihood where the posterior lies.
Those rows join the prior, by their summed slope g and curvature G at the approximation's mean μ:

    P = P₀ + G,    m = μ + P⁻¹[g + P₀(m₀ − μ)].

With variances of at most SKEW they would together pass the bound in check.py. The other rows, such as those of a rare
level, stay exact. The dispersion, which must be well known, is held at its mean.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from polyaglm.algebra.problem import Block, Problem, join
from polyaglm.inference import hyper, sites
from polyaglm.inference.bound import Point, block_sums, factor_of, newton_step, row_moments
from polyaglm.inference.check import FEW_ROWS, KNOWN, SKEW, dispersion_sd
from polyaglm.runtime.jit import Floats, Indices
from polyaglm.runtime.limits import has_room


def _vague(mean: Floats, inverse: Floats, block: Block) -> Indices:
    return np.einsum("kki->i", row_moments(block, mean, inverse)[1]) > SKEW


def _count(mean: Floats, inverse: Floats, block: Block) -> tuple[int]:
    return (int(_vague(mean, inverse, block).sum()),)


def _split(
    nodes: tuple[Floats, Floats], mean: Floats, inverse: Floats, block: Block
) -> tuple[Floats | float, Floats | float, list[Block]]:
    vague = _vague(mean, inverse, block)
    if vague.all():
        return 0.0, 0.0, [block]
    sums = block_sums(sites.gaussian, nodes, mean, inverse, block.take(np.flatnonzero(~vague)))
    return sums.gradient, sums.gram, [block.take(np.flatnonzero(vague))]


def focused(problem: Problem, point: Point) -> Problem:
    """The smaller problem; or `problem` itself if it is small, or not of a kind that can shrink."""
    state, design, scales = point.state, problem.design, problem.scales
    if problem.rows <= FEW_ROWS or design.layout is not None or problem.extra is not None:
        return problem
    if dispersion_sd(problem, point) >= KNOWN:
        return problem
    (count,) = problem.total(partial(_count, state.mean, point.inverse))
    if not 0 < count < 0.9 * problem.rows or not has_room(2 * count * (len(design.columns) + 4)):
        return problem
    nodes = hyper.dispersion_nodes(scales, state.theta)
    gradient, gram, blocks = problem.total(partial(_split, nodes, state.mean, point.inverse))
    mean = state.mean + newton_step(design, state.mean, gradient, state.weights, factor_of(design, gram, state.weights))
    small = problem.with_block(join(blocks))
    held = scales and scales._replace(free=np.zeros_like(scales.free), initial=state.theta[0].copy())
    return replace(small, design=small.design._replace(mean=mean, precision=design.precision + gram), scales=held)

"""A Hamiltonian move of the coefficients, with ω integrated out.

In coordinates z = Fᵀ(x − centre) that whiten a Gaussian approximation, the Gaussian part of the flow is a rotation
and is followed exactly. Kicks apply the rest, and a Metropolis test keeps the move exact whatever the approximation.
"""

import math
from typing import NamedTuple

from polyaglm.algebra.dense import BLOCK, assign, dot
from polyaglm.algebra.design import Design, log_prior, predict, pull_back
from polyaglm.algebra.gaussian import Factor, backward, factorize, forward, solve, whiten
from polyaglm.algebra.likelihood import Terms, log_likelihood
from polyaglm.distribution.stream import Stream, normal, uniform
from polyaglm.inference.work import Work
from polyaglm.runtime.jit import Floats, jit


class Reference(NamedTuple):
    """A quadratic stand-in for the log-likelihood, and the Gaussian that it makes with the prior."""

    anchor: Floats  # where it was fitted
    gradient: Floats  # its gradient there
    weights: Floats  # its curvature in each row; needed only with sparse columns
    sums: Factor  # what is factored: P₀ + XᵀWX, and with groups the data's ZᵀWZ and XᵀWZ
    centre: Floats
    factor: Factor


POSITION, FORCE, NEW_POSITION, NEW_FORCE, MOMENTUM, PROPOSAL = range(6)  # the rows of a move's `path`


@jit(inner=True, inline=True)
def refit(stream: Stream, design: Design, reference: Reference, work: Work) -> bool:
    """Set the reference's centre and factor for the prior as it now stands."""
    sums, factor = reference.sums, reference.factor
    assign(factor.lower, sums.lower)
    for j in range(len(sums.schur)):
        assign(factor.schur[j], sums.schur[j])
        assign(factor.cross[j], sums.cross[j])
    if not factorize(design, reference.weights, factor, design.columns.shape[1]):
        return False
    centre = reference.centre
    log_prior(design, reference.anchor, centre, work.scratch)
    for j in range(centre.size):
        centre[j] += reference.gradient[j]
    solve(design, reference.weights, factor, centre, stream, 0.0)
    for j in range(centre.size):
        centre[j] += reference.anchor[j]
    return True


@jit(inner=True, inline=True)
def log_posterior(
    terms: Terms, design: Design, r: float, x: Floats, gradient: Floats, work: Work, valued: bool
) -> float:
    """The log posterior of x, if `valued`, and its gradient, in one pass over the rows."""
    value, n = log_prior(design, x, gradient, work.scratch), terms.trials.size
    for lo in range(0, n, BLOCK):
        hi = min(lo + BLOCK, n)
        for k in range(len(work.eta)):
            predict(design, k, lo, hi, x, work.eta[k])
        value += log_likelihood(terms, r, lo, hi, work.eta, work.slope, work.rows, valued)
        for k in range(len(work.eta)):
            pull_back(design, k, lo, hi, work.slope[k], gradient)
    return value


@jit(inner=True, inline=True)
def move(
    stream: Stream,
    terms: Terms,
    design: Design,
    r: float,
    x: Floats,
    reference: Reference,
    turn: float,
    mean_steps: float,
    value: float,
    path: Floats,
    work: Work,
) -> tuple[float, float]:
    """One move through about `turn` radians. Returns the log posterior after it, and the chance of acceptance.

    `value` is what the last move returned, and `path` what it left; pass NaN if anything has changed since.
    """
    z, force, momentum, proposal = path[NEW_POSITION], path[NEW_FORCE], path[MOMENTUM], path[PROPOSAL]
    steps = int(mean_steps + uniform(stream))
    if uniform(stream) < 0.02:  # now and then go finely, in case the chain sits where the posterior is stiff
        steps *= 4
    angle = min(turn * (0.85 + 0.3 * uniform(stream)) / steps, 1.8)
    sin, cos = math.sin(angle), math.cos(angle)
    kick, size = sin / (1.0 + cos), x.size  # tan(angle/2) is exact for a constant force
    for j in range(size):
        momentum[j] = normal(stream)
    kinetic = 0.5 * dot(momentum, momentum, size)
    assign(z, path[POSITION])
    assign(force, path[FORCE])
    new_value = value
    for step in range(-1 if math.isnan(value) else 0, steps):  # step −1 only evaluates the start
        if step < 0:
            for j in range(size):
                proposal[j], z[j] = x[j], x[j] - reference.centre[j]
            whiten(design.layout, reference.factor, z)
        else:
            for j in range(size):
                pushed = momentum[j] + kick * force[j]
                z[j], momentum[j] = cos * z[j] + sin * pushed, cos * pushed - sin * z[j]
                proposal[j] = z[j]
            backward(design.layout, reference.factor, proposal)
            for j in range(size):
                proposal[j] += reference.centre[j]
        new_value = log_posterior(terms, design, r, proposal, force, work, step < 0 or step == steps - 1)
        forward(design.layout, reference.factor, force)
        for j in range(size):
            force[j] += z[j]
            momentum[j] += kick * force[j] if step >= 0 else 0.0
        if step < 0:
            value = new_value
            assign(path[POSITION], z)
            assign(path[FORCE], force)
    gain = new_value - value + kinetic - 0.5 * dot(momentum, momentum, size)
    chance = 1.0 if gain >= 0.0 else math.exp(gain) if gain < 0.0 else 0.0  # NaN is a rejection
    if uniform(stream) < chance:
        value = new_value
        assign(x, proposal)
        assign(path[POSITION], z)
        assign(path[FORCE], force)
    return value, chance

"""Slice updates of group sds, correlations and the dispersion, with ω integrated out.

Each parameter of a group term moves twice. The centred move holds the effects u fixed, and is quick when the data
pin them down. The non-centred move holds L⁻¹u fixed, where L Lᵀ = Σ, and is quick when they do not. It reads
every row several times, so it is made seldom where warm-up finds its slices much the narrower.
"""

import math

import numpy as np

from polyaglm.algebra.dense import assign
from polyaglm.algebra.design import Design, predict
from polyaglm.algebra.likelihood import Terms, log_likelihood, log_rising
from polyaglm.algebra.scales import (
    Scales,
    dispersion,
    log_effects,
    log_group_prior,
    log_positive,
    roots,
    set_prior_rows,
)
from polyaglm.algebra.sparse import Sparse
from polyaglm.distribution.stream import Stream, uniform
from polyaglm.inference.work import Work
from polyaglm.runtime.jit import Floats, Indices, jit


@jit(inner=True)
def _open(stream: Stream, start: float, value: float, width: float) -> tuple[float, float, float, float]:
    """A slice under `value` (Neal, 2003), without stepping out: its level, its ends and a first point to try."""
    low = start - width * uniform(stream)
    return value + math.log(uniform(stream)), low, low + width, low + width * uniform(stream)


@jit(inner=True)
def _shrink(stream: Stream, start: float, low: float, high: float, tried: float) -> tuple[float, float, float]:
    low, high = (tried, high) if tried < start else (low, tried)
    return low, high, low + (high - low) * uniform(stream)


@jit(inner=True)
def _tune(width: float, jump: float, rate: float) -> float:
    return width + rate * (min(9.0 * abs(jump), 12.0) - width)


@jit(inner=True, inline=True)
def _due(widths: Floats, place: int, luck: float) -> bool:
    """Whether a parameter makes its non-centred move, given this iteration's uniform draw."""
    return luck < max(4.0 * (widths[1, place] / widths[0, place]) ** 2, 0.1)


@jit(inner=True, inline=True)
def _rescale(z: Sparse, values: Floats, group: Indices, change: Floats, u: Floats, du: Floats, work: Work) -> None:
    """du = change · u for each level of a term, and work.omega[:n] = η + Z du."""
    k, first, slot, eta = group[0], group[2], group[4], work.eta[0]
    for at in range(first, first + k * group[1], k):
        for a in range(k):
            du[at + a] = 0.0
            for b in range(a + 1):
                du[at + a] += change[a, b] * u[at + b]
    for a in range(k):
        source, place = work.omega if a else eta, np.uint32(slot + a)
        for i in range(eta.size):
            e = z.start[i] + place
            work.omega[i] = source[i] + values[e] * du[z.column[e]]


@jit(inner=True, inline=True, allocates=True)
def _update_groups(
    z: Sparse | None,
    stream: Stream,
    terms: Terms,
    design: Design,
    scales: Scales,
    u: Floats,
    theta: Floats,
    widths: Floats,
    rate: float,
    luck: float,
    fit: float,
    work: Work,
) -> float:
    """Takes and returns `fit`, the log-likelihood at work.eta."""
    if z is not None:
        n, r, du = terms.trials.size, dispersion(scales, theta), work.scratch
        moved = work.omega[:n].reshape(1, n)
        for g in range(len(scales.groups)):
            group = scales.groups[g]
            k, levels, first, place = group[0], group[1], group[2], group[3]
            own, priors = theta[place:], scales.priors[place:]
            old, new, matrix = np.empty((2, k, k)), np.empty((2, k, k)), np.empty((k, k))
            for form in range(2):  # centred, then non-centred
                count, rounds = k * (k + 1) // 2, 1 if form else min(1 + n // 1000, 2 * k * k)
                for a in range(k):
                    for b in range(k):
                        matrix[a, b] = 0.0  # the scatter of u; later, what a move does to u
                        for at in range(first, first + k * levels * (1 - form), k):
                            matrix[a, b] += u[at + a] * u[at + b]
                for turn in range(count * rounds):
                    j = turn % count
                    if not scales.free[place + j] or (form and not _due(widths, place + j, luck)):
                        continue
                    start, value = own[j], log_group_prior(own, priors, k, old)
                    value += fit if form else log_effects(old[1], matrix, k, levels)
                    level, low, high, own[j] = _open(stream, start, value, widths[form, place + j])
                    while True:
                        value = log_group_prior(own, priors, k, new)
                        if form:
                            for a in range(k):
                                for b in range(a + 1):
                                    matrix[a, b] = -1.0 if a == b else 0.0
                                    for m in range(b, a + 1):
                                        matrix[a, b] += new[0, a, m] * old[1, m, b]
                            _rescale(z, design.values, group, matrix, u, du, work)
                            fit = log_likelihood(terms, r, np.int64(0), n, moved, work.slope, work.rows, form > 0)
                        value += fit if form else log_effects(new[1], matrix, k, levels)
                        if value > level or high - low < 1e-12:
                            break
                        low, high, own[j] = _shrink(stream, start, low, high, own[j])
                    widths[form, place + j] = _tune(widths[form, place + j], own[j] - start, rate)
                    if form:
                        assign(work.eta[0], work.omega)
                        for at in range(first, first + k * levels):
                            u[at] += du[at]
            roots(own, k, new)
            set_prior_rows(z, design.values, group, new[1])
    return fit


@jit(inner=True, inline=True)
def _log_dispersion(scales: Scales, t: float) -> float:
    return log_positive(scales.priors[-1], t) + log_rising(scales.counts, scales.frequencies, math.exp(t))


@jit(inner=True, inline=True)
def update_scales(
    scales: Scales | None,
    stream: Stream,
    terms: Terms,
    design: Design,
    x: Floats,
    theta: Floats,
    widths: Floats,
    rate: float,
    work: Work,
) -> None:
    """Update θ, and with it the group effects in x. `widths` (2, len θ) move towards their best by the share `rate`."""
    if scales is not None:
        n, zero, luck, fit = terms.trials.size, np.int64(0), uniform(stream), math.nan
        valued = scales.counts.size > 0 and scales.free[-1]  # whether any move will read the rows
        for j in range(theta.size):
            valued = valued or (scales.free[j] and _due(widths, j, luck))
        if valued:  # passed on in place of True, a literal that would compile the likelihood again
            predict(design, zero, zero, n, x, work.eta[0])
            fit = log_likelihood(terms, dispersion(scales, theta), zero, n, work.eta, work.slope, work.rows, valued)
        u, luck = x[len(design.precision) :], luck if valued else math.inf  # widths still move in warm-up
        fit = _update_groups(design.layout, stream, terms, design, scales, u, theta, widths, rate, luck, fit, work)
        if scales.counts.size and scales.free[-1]:
            start = theta[-1]
            level, low, high, t = _open(stream, start, fit + _log_dispersion(scales, start), widths[0, -1])
            while high - low > 1e-12:
                fit = log_likelihood(terms, math.exp(t), zero, n, work.eta, work.slope, work.rows, valued)
                if fit + _log_dispersion(scales, t) > level:
                    break
                low, high, t = _shrink(stream, start, low, high, t)
            theta[-1], widths[0, -1] = t, _tune(widths[0, -1], t - start, rate)

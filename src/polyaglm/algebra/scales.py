"""Parameters outside the Gaussian part, as one unconstrained vector θ.

A group term of width k owns k log sds, then k(k − 1)/2 partial correlations on the atanh scale, row by row.
A count model ends with log r.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polyaglm.algebra.priors import Positive
from polyaglm.algebra.sparse import Sparse
from polyaglm.runtime.jit import Floats, Indices, jit

DF = 3.0  # of Huang and Wand's prior


@dataclass(frozen=True)
class GroupPrior:
    levels: int
    sds: Sequence[Positive | float]  # a number fixes one
    scales: Sequence[float]  # of Huang and Wand's prior, from which the correlations' prior is taken


class Scales(NamedTuple):
    priors: Floats  # (len θ, 9): a prior's eight numbers, then Huang and Wand's scale
    free: Indices  # (len θ,) booleans
    initial: Floats
    groups: Indices  # a row for each term: width, levels, first column of Z, first place in θ, place in a row of Z
    counts: Floats  # the distinct counts, sorted; empty unless this is a count model
    frequencies: Floats


def new_scales(
    groups: Sequence[GroupPrior], dispersion: Positive | float | None, counts: Floats, frequencies: Floats
) -> Scales:
    entries: list[tuple[Positive | float | None, float]] = []
    table, column, slot = [], 0, 0
    for group in groups:
        k = len(group.sds)
        table.append((k, group.levels, column, len(entries), slot))
        entries += [*zip(group.sds, group.scales, strict=True), *[(None, 2.5)] * (k * (k - 1) // 2)]
        column, slot = column + k * group.levels, slot + k
    if dispersion is not None:
        entries.append((dispersion, 5.0))
    priors = [[*(p.coefficients() if isinstance(p, Positive) else [0.0] * 8), scale] for p, scale in entries]
    fixed = [isinstance(p, float) for p, _ in entries]
    initial = [0.0 if p is None else math.log(p if isinstance(p, float) else scale / 4) for p, scale in entries]
    layout = np.array(table, dtype=np.int64).reshape(-1, 5)
    return Scales(np.array(priors), ~np.array(fixed), np.array(initial), layout, counts, frequencies)


@jit(inner=True, inline=True)
def dispersion(scales: Scales | None, theta: Floats) -> float:
    """r, or 0 in a model without one."""
    if scales is not None:  # noqa: SIM102  (numba drops the branch only in this form)
        if scales.counts.size:
            return math.exp(theta[-1])
    return 0.0


@jit()
def log_positive(c: Floats, t: float) -> float:
    """The log density of a `Positive` prior at t = log(value)."""
    value = c[0] + c[1] * t - c[6] * (t - c[7]) ** 2
    if c[2]:
        value -= c[2] * math.exp(c[3] * t)
    return value - c[4] * math.log1p(c[5] * math.exp(c[3] * t)) if c[4] else value


@jit()
def roots(theta: Floats, k: int, out: Floats) -> float:
    """Write the Cholesky factor of a term's covariance Σ to out[0], and its inverse to out[1].

    Returns the log of |correlation|^−(ν + 2k)/2 times the Jacobian of the partial correlations.
    """
    lower, inverse, at, value = out[0], out[1], k, 0.0
    for i in range(k):
        rest = math.exp(theta[i])
        for j in range(i):
            lower[i, j] = rest * math.tanh(theta[at])
            rest /= math.cosh(theta[at])
            value += (DF + k + j) * math.log(math.cosh(theta[at]))
            at += 1
        lower[i, i], inverse[i, i] = rest, 1.0 / rest
        for j in range(i):
            total = 0.0
            for m in range(j, i):
                total += lower[i, m] * inverse[m, j]
            inverse[i, j], lower[j, i], inverse[j, i] = -total / rest, 0.0, 0.0
    return value


def unconstrained(root: Floats) -> Floats:
    """A term's part of θ, (S, ·), from any roots (S, k, k) of its covariance. It undoes `roots`."""
    upper = np.linalg.qr(root.transpose(0, 2, 1), mode="r")
    lower = (upper * np.sign(np.einsum("sii->si", upper))[:, :, None]).transpose(0, 2, 1)
    rest = np.sqrt(np.cumsum(lower[:, :, ::-1] ** 2, axis=2)[:, :, ::-1])  # the length of each row from a column on
    i, j = np.tril_indices(root.shape[1], -1)
    return np.hstack([np.log(rest[:, :, 0]), np.arcsinh(lower[:, i, j] / rest[:, i, j + 1])])


@jit(inner=True)
def log_group_prior(theta: Floats, priors: Floats, k: int, out: Floats) -> float:
    """Each sd's own prior, times Huang and Wand's prior of the correlations given the sds. Leaves `roots` in `out`."""
    value = roots(theta, k, out)
    for j in range(k):
        value += log_positive(priors[j], theta[j])
        if k > 1:
            inflation = 0.0
            for i in range(j, k):
                inflation += (out[1, i, j] * math.exp(theta[j])) ** 2
            ratio = (math.exp(theta[j]) / priors[j, 8]) ** 2
            value += 0.5 * (DF + 1) * math.log(DF + ratio) - 0.5 * (DF + k) * math.log(DF * inflation + ratio)
    return value


def group_prior_constant(k: int) -> float:
    """What normalises `log_group_prior`."""

    def joint(k: int) -> float:
        n = DF + k - 1
        wishart = k * (k - 1) / 4 * math.log(math.pi) + sum(math.lgamma((n - j) / 2) for j in range(k))
        return k * (n / 2 * math.log(DF) + math.log(2 / math.sqrt(math.pi)) + math.lgamma((n + 1) / 2)) - wishart

    return joint(k) - k * joint(1)


@jit(inner=True)
def log_effects(inverse: Floats, scatter: Floats, k: int, levels: int) -> float:
    """Σ log N(uⱼ; 0, Σ) without 2π, from the inverse Cholesky factor of Σ and scatter = Σ uⱼuⱼᵀ."""
    value = 0.0
    for i in range(k):
        value += levels * math.log(inverse[i, i])
        for a in range(i + 1):
            for b in range(i + 1):
                value -= 0.5 * inverse[i, a] * scatter[a, b] * inverse[i, b]
    return value


@jit(inline=True)
def set_prior_rows(z: Sparse | None, values: Floats, group: Indices, inverse: Floats) -> None:
    """Write a lower-triangular root of a term's prior precision into Z's last rows, once for each level."""
    if z is not None:
        at = np.int64(z.start[z.start.size - z.lower_start.size + group[2]])
        for _ in range(group[1]):
            for i in range(group[0]):
                for j in range(i + 1):
                    values[at] = inverse[i, j]
                    at += 1

"""The one likelihood. For K outputs ψ = η + offset − log r, a row contributes

    log p = const + Σₖ aₖψₖ − b log(1 + Σₖ exp ψₖ),    b = trials + r · weights.

The binomial has K = 1 and the softmax K = classes − 1; both have r = 0 and no log r. The negative binomial has
K = 1 and a = trials = y. With K = 1 this is const + κψ − b log(2 cosh(ψ/2)), where κ = a − b/2.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from polyaglm.algebra.dense import BLOCK
from polyaglm.algebra.vector import exp_negative, log1p_unit
from polyaglm.runtime.jit import Floats, jit


def take_rows(arrays: Iterable[Floats], rows: Any) -> list[Floats]:
    """Along each last axis, and contiguous, as compiled code wants them."""
    return [np.ascontiguousarray(each[..., rows]) for each in arrays]


class Terms(NamedTuple):
    """The rows of a likelihood, their frequency weights multiplied in."""

    events: Floats  # a, (K, n)
    trials: Floats  # (n,)
    weights: Floats  # (n,); read only when r > 0
    offset: Floats  # (n,)

    def take(self, rows: Any) -> "Terms":
        return Terms(*take_rows(self, rows))

    def scaled(self, by: Floats | float) -> "Terms":
        return Terms(self.events * by, self.trials * by, self.weights * by, self.offset)

    def shapes(self, r: float) -> Floats:
        return self.trials + r * self.weights if r else self.trials


@jit(inline=True)
def shift(r: float) -> float:
    """What the dispersion takes from ψ."""
    return math.log(r) if r > 0.0 else 0.0


@jit(inner=True, inline=True)
def _logistic(psi: float, e: float, a: float, b: float) -> tuple[float, float, float]:
    """With e = exp(−|ψ|): aψ − b max(ψ, 0), then the slope and minus the curvature of aψ − b softplus(ψ)."""
    small = e / (1.0 + e)
    count = a - b if psi > 0.0 else a
    return count * psi, count - (-b if psi > 0.0 else b) * small, b * small * (1.0 - small)


@jit(inner=True, inline=True)
def logistic(psi: float, a: float, b: float) -> tuple[float, float, float]:
    """aψ − b softplus(ψ), its slope, and minus its curvature. What a caller ignores is not computed."""
    e = exp_negative(-abs(psi))
    linear, slope, curvature = _logistic(psi, e, a, b)
    return linear - b * log1p_unit(e), slope, curvature


@jit(inner=True, reorder=True)
def _softmax(terms: Terms, lo: int, hi: int, eta: Floats, slope: Floats, scratch: Floats) -> float:
    size = hi - lo
    top, total, b = scratch[0, :size], scratch[1, :size], terms.trials[lo:hi]
    for i in range(size):
        top[i] = 0.0
    for k in range(len(eta)):
        f = eta[k, lo:hi]
        for i in range(size):
            top[i] = f[i] if f[i] > top[i] else top[i]
    for i in range(size):
        total[i] = exp_negative(-top[i])
    for k in range(len(eta)):
        f, g = eta[k, lo:hi], slope[k, lo:hi]
        for i in range(size):
            g[i] = exp_negative(f[i] - top[i])
            total[i] += g[i]
    for i in range(size):  # `top` becomes each row's log-likelihood
        bits = np.float64(total[i]).view(np.int64)
        mantissa = np.int64((bits & (2**52 - 1)) | (1023 << 52)).view(np.float64)
        top[i] = -b[i] * (top[i] + ((bits >> 52) - 1023) * math.log(2.0) + log1p_unit(mantissa - 1.0))
        total[i] = b[i] / total[i]
    for k in range(len(eta)):
        f, g, a = eta[k, lo:hi], slope[k, lo:hi], terms.events[k, lo:hi]
        for i in range(size):
            top[i] += a[i] * f[i]
            g[i] = a[i] - g[i] * total[i]
    value = 0.0
    for i in range(size):
        value += top[i]
    return value


@jit(reorder=True)
def log_likelihood(
    terms: Terms, r: float, lo: int, hi: int, eta: Floats, slope: Floats, scratch: Floats, valued: bool
) -> float:
    """Sum of rows lo to hi without the constant, if `valued`. Writes its gradient in η (K, n) to `slope`.

    `scratch` is (2, BLOCK); with K > 1 it must also span the rows.
    """
    if len(eta) > 1:
        return _softmax(terms, lo, hi, eta, slope, scratch)
    total, log_r = 0.0, shift(r)
    for start in range(lo, hi, BLOCK):  # short loops, each of few steps, keep the processor's pipelines full
        end = min(start + BLOCK, hi)
        f, g, a, offset = eta[0, start:end], slope[0, start:end], terms.events[0, start:end], terms.offset[start:end]
        trials, weights, e = terms.trials[start:end], terms.weights[start:end], scratch[0]
        for i in range(end - start):
            e[i] = exp_negative(-abs(f[i] + offset[i] - log_r))
        product, others = 1.0, 0.0
        for i in range(end - start):
            b = trials[i] + r * weights[i]
            linear, g[i], _ = _logistic(f[i] + offset[i] - log_r, e[i], a[i], b)
            total, product, others = total + linear, product * (1.0 + e[i]), others + abs(b - 1.0)
        if valued and others == 0.0:  # single trials: one log serves the block
            total -= math.log(product)
        elif valued:
            for i in range(end - start):
                total -= (trials[i] + r * weights[i]) * log1p_unit(e[i])
    return total


@jit(allocates=True)
def pointwise(terms: Terms, r: Floats, eta: Floats) -> Floats:
    """Each row's log-likelihood without the constant, (n, S), for S draws of r and of η (K, n, S)."""
    outputs, n, draws = eta.shape
    out, log_r = np.empty((n, draws)), np.empty(draws)
    for s in range(draws):
        log_r[s] = shift(r[s])
    for i in range(n):
        row, f, a = out[i], eta[0, i], terms.events[0, i]
        trials, weight, offset = terms.trials[i], terms.weights[i], terms.offset[i]
        if outputs == 1:
            for s in range(draws):
                row[s] = logistic(f[s] + offset - log_r[s], a, trials + r[s] * weight)[0]
            continue
        for s in range(draws):
            row[s] = 0.0
        for k in range(outputs):  # the log of the softmax's denominator, a class at a time
            f = eta[k, i]
            for s in range(draws):
                row[s] -= logistic(f[s] - row[s], 0.0, 1.0)[0]
        for s in range(draws):
            row[s] *= -trials
        for k in range(outputs):
            f, a = eta[k, i], terms.events[k, i]
            for s in range(draws):
                row[s] += a * f[s]
    return out


@jit(inner=True, inline=True)
def _stirling_rest(x: float) -> float:
    t = 1.0 / x
    return t * (1 / 12 - t * t * (1 / 360 - t * t * (1 / 1260 - t * t / 1680)))


@jit()
def log_rising(counts: Floats, frequencies: Floats, r: float) -> float:
    """Σ frequencies · log[Γ(counts + r) / Γ(r)], the part of the negative binomial's constant that holds r.

    `counts` are sorted. For large r the two log gammas would cancel, so their Stirling forms are subtracted by hand.
    """
    total = value = last = 0.0
    for j in range(counts.size):
        y = counts[j]
        if y - last <= 8.0 and r < 1e30:
            product = 1.0
            for step in range(int(y - last)):
                product *= last + step + r
            value += math.log(product)
        elif r > 30.0:
            value = (r - 0.5) * math.log1p(y / r) + y * (math.log(y + r) - 1.0)
            value += _stirling_rest(y + r) - _stirling_rest(r)
        else:
            value = math.lgamma(y + r) - math.lgamma(r)
        total += frequencies[j] * value
        last = y
    return total

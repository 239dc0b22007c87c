"""The likelihoods that Pólya-gamma variables make Gaussian. With ψ = η + offset − log r, a row contributes

    log p = const + aψ − b log(1 + exp ψ) = const + κψ − b log(2 cosh(ψ/2)),

where a is its events, b = trials + r · weight and κ = a − b/2. The binomial has r = 0 and no log r.
"""

import math
from typing import ClassVar

import numpy as np

from polyaglm.algebra.dense import BLOCK
from polyaglm.algebra.likelihood import Likelihood, Site
from polyaglm.algebra.vector import exp_negative, log1p_unit
from polyaglm.distribution.moments import lam, variance
from polyaglm.runtime.jit import Floats, jit
from polyaglm.runtime.methods import compiled_method

FIRST_XI = 0.1  # where the textbook starts CAVI
SMALL_XI = 0.02  # below it λ(ξ) cancels, and its series is exact to rounding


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


@jit(reorder=True)
def jaakkola_jordan(psi: Floats, var: Floats, a: Floats, b: Floats, slope: Floats, weight: Floats) -> float:
    """Σ κ Eψ − b log(2 cosh(ξ/2)) with ξ² = Eψ². It writes the slope in Eψ, and the weight Eω = b λ(ξ)."""
    total = 0.0
    for i in range(psi.size):
        square = psi[i] * psi[i] + var[i]
        xi = np.sqrt(square)
        e = exp_negative(-xi)
        near = 0.25 - square * (1 / 48 - square * (1 / 480 - square * (17 / 80640)))
        weight[i] = b[i] * (near if xi < SMALL_XI else (1.0 - e) / ((1.0 + e) * 2.0 * xi))
        slope[i] = a[i] - 0.5 * b[i] - weight[i] * psi[i]
        excess = var[i] / (xi + abs(psi[i]) + 1e-300)  # ξ − |Eψ|, which cancels when b is huge
        total += (a[i] - b[i] if psi[i] > 0.0 else a[i]) * psi[i] - b[i] * (0.5 * excess + log1p_unit(e))
    return total


def diagonal(weights: Floats) -> Floats:
    """Curvatures (K, K, n) from their diagonals (K, n)."""
    return weights[None] if len(weights) == 1 else np.eye(len(weights))[:, :, None] * weights


class Logistic(Likelihood):
    __slots__ = ()
    pools: ClassVar[bool] = True
    has_polya_gamma: ClassVar[bool] = True
    self_concordant: ClassVar[bool] = True

    def stopping(self, own: Floats) -> tuple[float, float]:
        """r and log r: the failures at which a negative binomial stops, and what that takes from the predictor."""
        return 0.0, 0.0

    def subtract_rivals(self, eta: Floats, k: int) -> None:
        """Take from η[k] what makes output k logistic given the others. With one output that is nothing."""

    def row(self, eta: float, y: float, trials: float, weight: float, own: Floats) -> tuple[float, float, float]:
        r, log_r = self.stopping(own)
        return logistic(eta - log_r, y, trials + r * weight)

    def total(self, own: Floats, lo: int, hi: int, eta: Floats, slope: Floats, scratch: Floats, valued: bool) -> float:
        total, (r, log_r) = 0.0, self.stopping(own)
        for start in range(lo, hi, BLOCK):  # short loops, each of few steps, keep the processor's pipelines full
            end = min(start + BLOCK, hi)
            f, g, a, offset = eta[0, start:end], slope[0, start:end], self.events[0, start:end], self.offset[start:end]
            trials, weights, e = self.trials[start:end], self.weights[start:end], scratch[0]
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

    def as_binomial(self, own: Floats) -> "Logistic":
        """The same function of η, with b as the trials and log r in the offset."""
        r, log_r = self.stopping(own)
        return Logistic(self.events, self.trials + r * self.weights, self.weights, self.offset - log_r) if r else self

    def expected(self, own: Floats, mean: Floats, cov: Floats) -> Site:
        return Likelihood.expected(self.as_binomial(own), own, mean, cov)

    def bound(self, own: Floats, mean: Floats, cov: Floats) -> Site:
        """Jaakkola and Jordan's, at its best ξ."""
        (a, b, _, offset), slope, weight = self.as_binomial(own), np.empty_like(mean), np.empty_like(mean)
        return Site(jaakkola_jordan(mean[0] + offset, cov[0, 0], a[0], b, slope[0], weight[0]), slope, weight[None])

    def linear_response(self, own: Floats, mean: Floats, cov: Floats) -> Site:
        """The curvature is Eω − Var(ω) (Eψ)²."""
        site, (_, b, _, offset) = self.bound(own, mean, cov), self.as_binomial(own)
        square = (mean + offset) ** 2
        return site._replace(curvature=np.maximum(site.curvature - b * variance(np.sqrt(square + cov)) * square, 0))

    def first_bound(self, own: Floats, mean: Floats, cov: Floats) -> Site:
        """The textbook's start, with every ξ small."""
        weight, share = self.trials * lam(FIRST_XI) * np.ones_like(mean), self.trials / (len(mean) + 1)
        return Site(0.0, self.events - share - weight * (mean + self.offset), diagonal(weight))

    def first_guess(self, own: Floats, mean: Floats, cov: Floats) -> Site:
        """A regression on each row's smoothed log odds."""
        a, b, _, offset = self.as_binomial(own)
        some, none = a + 0.5, b - a.sum(axis=0) + 0.5
        weight = b * some * none / (some + none) ** 2
        return Site(0.0, weight * (np.log(some / none) - (mean + offset)), diagonal(weight))


compiled_method(Logistic.stopping, inline=True)
compiled_method(Logistic.subtract_rivals)

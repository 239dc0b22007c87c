"""Closed forms of PG(b, c) and the bounds built on it. All broadcast, and are stable at 0 and at huge arguments.

Throughout, λ(c) = tanh(c/2) / (2c) and d_k = 2π²(k − ½)² + c²/2.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from polyaglm.runtime.jit import Floats

LOG2 = math.log(2)


def lam(c: ArrayLike) -> Floats:
    """λ(c), the mean of PG(1, c)."""
    c = np.maximum(np.abs(c, dtype=float), 1e-9)
    return np.tanh(c / 2) / 2 / c


def log_cosh(u: ArrayLike) -> Floats:
    u = np.abs(u, dtype=float)
    small = np.minimum(u, 1.0)
    return np.where(u < 1, np.log1p(2 * np.sinh(small / 2) ** 2), u - LOG2 + np.log1p(np.exp(-u) ** 2))


def variance(c: ArrayLike) -> Floats:
    """Var PG(1, c) = (sinh c − c) / (4c³ cosh²(c/2))."""
    c = np.abs(c, dtype=float)
    small, large = np.minimum(c, 1.0), np.maximum(c, 1.0)
    series = sum(small ** (2 * k) / math.factorial(2 * k + 3) for k in range(9)) / (4 * np.cosh(small / 2) ** 2)
    decay = np.exp(-large)
    return np.where(c < 1, series, (np.tanh(large / 2) / 2 - large * decay / (1 + decay) ** 2) * (1 / large) ** 3)


def laplace(b: ArrayLike, c: ArrayLike, t: ArrayLike) -> Floats:
    """E exp(−tω) = (cosh(c/2) / cosh √(c²/4 + t/2))^b. It is infinite for t ≤ −d₁."""
    half, t = np.abs(c, dtype=float) / 2, np.asarray(t, dtype=float)
    shift = np.sqrt(np.abs(t) / 2)
    with np.errstate(all="ignore"):
        root = np.where(t >= 0, np.hypot(half, shift), np.sqrt(np.abs(half - shift)) * np.sqrt(half + shift))
        gap = np.where(np.isinf(t), t, t / 2 / np.maximum(root + half, 1e-300))  # root − half, without cancelling
        real = gap + np.log1p(np.expm1(-2 * gap) / (1 + np.exp(2 * half)))
        real = np.where(gap < -1, gap + np.log1p(np.exp(-2 * root)) - np.log1p(np.exp(-2 * half)), real)
        imaginary = np.where(root >= np.pi / 2, -np.inf, np.log(np.cos(root)) - log_cosh(half))
        return np.exp(-np.asarray(b) * np.where((t >= 0) | (shift <= half), real, imaginary))


def kl(xi: ArrayLike, psi: ArrayLike) -> Floats:
    """KL[PG(1, ξ) ‖ PG(1, ψ)] = log cosh(ξ/2) − log cosh(ψ/2) − (ξ² − ψ²) λ(ξ)/2."""
    xi, psi = np.abs(xi, dtype=float), np.abs(psi, dtype=float)
    small = np.minimum(xi, 1.0)
    direct = log_cosh(small / 2) - log_cosh(psi / 2) - (small - psi) * lam(small) * (small + psi) / 2
    # For ξ > 1 the terms that grow with ξ are cancelled by hand.
    large = np.maximum(xi, 1.0)
    ratio, decay = (large - psi) / large, np.exp(-large)
    tails = np.log1p(decay) - np.log1p(np.exp(-psi)) + ratio * decay / (1 + decay) * (large / 2 + psi / 2)
    return np.maximum(np.where(xi < 1, direct, ratio * (large - psi) / 4 + tails), 0.0)


def softplus_bound(psi: ArrayLike, xi: ArrayLike) -> Floats:
    """softplus(ξ) + (ψ − ξ)/2 + λ(ξ)(ψ² − ξ²)/2 ≥ softplus(ψ). The slack is KL[PG(1, ξ) ‖ PG(1, ψ)].

    psi, xi: as for `sigmoid_bound`.
    """
    return np.logaddexp(0, psi) + kl(xi, psi)


def sigmoid_bound(psi: ArrayLike, xi: ArrayLike) -> Floats:
    """Jaakkola and Jordan's ℓ(ψ, ξ) = σ(ξ) exp((ψ − ξ)/2 − λ(ξ)(ψ² − ξ²)/2) ≤ σ(ψ).

    psi: the point ψ. xi: ξ; the bound touches where ψ = ±ξ.
    """
    return np.exp(-softplus_bound(np.negative(psi), xi))

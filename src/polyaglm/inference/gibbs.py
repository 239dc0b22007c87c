"""The Pólya-gamma sweep: ω given the coefficients, then the coefficients given ω."""

import math

import numpy as np

from polyaglm.algebra.dense import add_gram, assign
from polyaglm.algebra.design import Design, log_prior, predict, pull_back
from polyaglm.algebra.gaussian import Factor, factorize, solve
from polyaglm.algebra.likelihood import Terms, shift
from polyaglm.distribution.draws import draw_polyagamma
from polyaglm.distribution.stream import Stream
from polyaglm.inference.work import Work
from polyaglm.runtime.jit import Floats, jit


@jit(inner=True)
def _log_others(eta: Floats, k: int, i: int) -> float:
    """log(1 + Σ_{j≠k} exp ηⱼ) in row i: given the other classes, class k is binomial with this taken from ψ."""
    top = 0.0
    for j in range(len(eta)):
        if j != k:
            top = max(top, eta[j, i])
    total = math.exp(-top)
    for j in range(len(eta)):
        if j != k:
            total += math.exp(eta[j, i] - top)
    return top + math.log(total)


@jit(inner=True, inline=True)
def sweep(
    stream: Stream, terms: Terms, design: Design, r: float, x: Floats, factor: Factor, work: Work, kept: Floats
) -> bool:
    """For each output: ω ~ PG(b, ψ), then x ← x + Q⁻¹[Xᵀ(κ − ωψ) + P₀(m₀ − x)] + N(0, Q⁻¹).

    That is the draw from N(Q⁻¹h, Q⁻¹), written as a step. ω is copied to `kept` (K · n,) unless that is empty.
    False if Q is singular.
    """
    (p, n), outputs, zero = design.columns.shape, len(work.eta), np.int64(0)
    for k in range(1, outputs):
        predict(design, k, zero, n, x, work.eta[k])
    for k in range(outputs):
        psi, slope, omega, events, log_r = work.eta[k], work.slope[k], work.omega, terms.events[k], shift(r)
        predict(design, k, zero, n, x, psi)
        if outputs > 1:
            for i in range(n):
                psi[i] -= _log_others(work.eta, k, i)
        for i in range(n):
            b, tilt = terms.trials[i] + r * terms.weights[i], psi[i] + terms.offset[i] - log_r
            omega[i] = draw_polyagamma(stream, b, tilt)
            slope[i] = events[i] - 0.5 * b - omega[i] * tilt
        if kept.size:
            assign(kept[k * n : (k + 1) * n], omega)
        log_prior(design, x, work.gradient, work.scratch)
        pull_back(design, k, zero, n, slope, work.gradient)
        for j in range(p):
            assign(factor.schur[j], design.precision[k * p + j, k * p :])
        add_gram(design.columns, omega, factor.schur)
        if not factorize(design, omega, factor, zero):
            return False
        step = work.gradient[k * p : x.size - (outputs - 1 - k) * p]
        solve(design, omega, factor, step, stream, 1.0)
        for j in range(step.size):
            x[k * p + j] += step[j]
        if k < outputs - 1:
            predict(design, k, zero, n, x, psi)
    return True

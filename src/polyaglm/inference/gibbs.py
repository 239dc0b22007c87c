"""The Pólya-gamma sweep: ω given the coefficients, then the coefficients given ω."""

import numpy as np

from polyaglm.algebra.dense import add_gram, assign
from polyaglm.algebra.design import Design, log_prior, predict, pull_back
from polyaglm.algebra.gaussian import Factor, factorize, solve
from polyaglm.algebra.logistic import Logistic
from polyaglm.distribution.draws import draw_polyagamma
from polyaglm.distribution.stream import Stream
from polyaglm.inference.work import Work
from polyaglm.runtime.jit import Floats, jit


@jit(inner=True, inline=True)
def sweep(
    stream: Stream,
    likelihood: Logistic,
    design: Design,
    own: Floats,
    x: Floats,
    factor: Factor,
    work: Work,
    kept: Floats,
) -> bool:
    """For each output: ω ~ PG(b, ψ), then x ← x + Q⁻¹[Xᵀ(κ − ωψ) + P₀(m₀ − x)] + N(0, Q⁻¹).

    That is the draw from N(Q⁻¹h, Q⁻¹), written as a step. ω is copied to `kept` (K · n,) unless that is empty.
    False if Q is singular.
    """
    (p, n), outputs, zero = design.columns.shape, len(work.eta), np.int64(0)
    r, log_r = likelihood.stopping(own)
    for k in range(1, outputs):
        predict(design, k, zero, n, x, work.eta[k])
    for k in range(outputs):
        psi, slope, omega, events = work.eta[k], work.slope[k], work.omega, likelihood.events[k]
        predict(design, k, zero, n, x, psi)
        likelihood.subtract_rivals(work.eta, k)
        for i in range(n):
            b, tilt = likelihood.trials[i] + r * likelihood.weights[i], psi[i] + likelihood.offset[i] - log_r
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

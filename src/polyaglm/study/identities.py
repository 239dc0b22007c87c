"""The 13 identities behind the method. Each compares the library's closed form with another route to the same number:
quadrature of the density, mpmath, or the published algorithm written out."""

from collections.abc import Callable, Iterator
from itertools import islice, product
from typing import Any

import mpmath as mp
import numpy as np
from scipy.special import expit, log_expit

from polyaglm.algebra.priors import Normal
from polyaglm.algebra.update import gaussian_update
from polyaglm.distribution.frozen import PolyaGamma
from polyaglm.distribution.moments import lam, log_cosh, sigmoid_bound, softplus_bound
from polyaglm.model.linear import Model
from polyaglm.runtime.jit import Floats
from polyaglm.study.primer import basis, simulate
from polyaglm.study.primer_cavi import cavi_path
from polyaglm.study.stage import Result

type Pairs = Iterator[tuple[Any, Any]]
TOLERANCE = 1e-9
SHAPES, TILTS, PSIS = (0.4, 1.0, 2.7, 12.0), (0.0, 0.3, 2.0, 9.0), (-7.0, -1.5, 0.0, 0.3, 4.0)
OMEGA = np.exp(np.arange(-12, 4.5, 0.02))


def expect(b: float, c: float, values: Floats) -> float:
    """E f(ω) under PG(b, c), given f on OMEGA: the trapezoid rule in log ω."""
    return float(0.02 * (OMEGA * PolyaGamma(b, c).pdf(OMEGA)) @ values)


def _kl(b: float, xi: float, psi: float) -> float:
    return expect(b, xi, PolyaGamma(b, xi).logpdf(OMEGA) - PolyaGamma(b, psi).logpdf(OMEGA))


def _lam(xi: float) -> Any:
    return mp.tanh(mp.mpf(xi) / 2) / (2 * xi) if xi else mp.mpf(1) / 4


def _row_term(y: int, psi: float, xi: float) -> float:
    return expect(1, xi, (y - 0.5) * psi - OMEGA * psi**2 / 2 - np.log(2)) - _kl(1, xi, 0)


def sigmoid_as_cosh() -> Pairs:
    """σ(u) = exp(u/2) / (2 cosh(u/2))"""
    for u in (*PSIS, 1e-9, -700.0, 1e4):
        yield u / 2 - np.log(2) - log_cosh(u / 2), -mp.log(1 + mp.exp(-u))


def laplace_transform() -> Pairs:
    """Under PG(b, 0), E exp(−tω) = cosh^−b √(t/2)"""
    for b, t in product(SHAPES, (-1.0, 0.0, 0.5, 30.0)):
        yield PolyaGamma(b, 0).laplace(t), expect(b, 0, np.exp(-t * OMEGA))


def gaussian_mixture() -> Pairs:
    """exp(aψ) / (1 + exp ψ)^b = 2^−b exp(κψ) E exp(−ωψ²/2)"""
    for b, share, psi in product(SHAPES, (0, 0.3, 1), PSIS):
        mixture = (share - 0.5) * b * psi - b * np.log(2) + np.log(expect(b, 0, np.exp(-OMEGA * psi**2 / 2)))
        yield share * b * psi - b * np.logaddexp(0, psi), mixture


def tilting() -> Pairs:
    """PG(ω; b, c) = cosh^b(c/2) exp(−c²ω/2) PG(ω; b, 0), whatever the sign of c"""
    for b, c, ratio in product(SHAPES[:3], (-2.0, 2.0, 9.0), (0.5, 2)):
        x = ratio * b / 4
        untilted = mp.invertlaplace(lambda t, b=b: mp.exp(-b * _log_cosh(mp.sqrt(t / 2))), x)
        yield PolyaGamma(b, c).logpdf(x), b * mp.log(mp.cosh(c / 2)) - c * c * x / 2 + mp.log(untilted)


def _log_cosh(z: Any) -> Any:
    return z + mp.log((1 + mp.exp(-2 * z)) / 2)


def cumulants() -> Pairs:
    """The mean is b λ(c), and the j-th cumulant is b (j − 1)! Σ dₖ^−j"""
    for b, c in product(SHAPES[:3], TILTS):
        law = PolyaGamma(b, c)
        found = law.mean(), law.var(), expect(b, c, (OMEGA - law.mean()) ** 3)
        yield law.mean(), expect(b, c, OMEGA)
        for j, value in enumerate(found, 1):
            series = mp.nsum(lambda k, c=c, j=j: (2 * mp.pi**2 * (k - 0.5) ** 2 + c * c / 2) ** -j, [1, mp.inf])
            yield value, b * mp.factorial(j - 1) * series


def divergence() -> Pairs:
    """KL[PG(b, ξ) ‖ PG(b, ψ)] = b [log cosh(ξ/2) − log cosh(ψ/2) − (ξ² − ψ²) λ(ξ)/2]"""
    for b, xi, psi in product(SHAPES[:3], TILTS, PSIS):
        yield PolyaGamma(b, xi).kl(PolyaGamma(b, psi)), _kl(b, xi, psi)


def lower_bound() -> Pairs:
    """ℓ(ψ, ξ) ≤ σ(ψ), with equality only at ψ = ±ξ"""
    for xi, psi in product(TILTS, (*PSIS, -2.0, 9.0)):
        yield sigmoid_bound(psi, xi), mp.sigmoid(xi) * mp.exp((psi - xi) / 2 - _lam(xi) * (psi**2 - xi**2) / 2)
        gap = expit(psi) - sigmoid_bound(psi, xi)
        yield (gap, 0) if abs(psi) == xi else (gap > 0, 1)


def slack_is_divergence() -> Pairs:
    """log σ(ψ) − log ℓ(ψ, ξ) = KL[PG(1, ξ) ‖ PG(1, ψ)]"""
    for xi, psi in product(TILTS, PSIS):
        yield log_expit(psi) - np.log(sigmoid_bound(psi, xi)), _kl(1, xi, psi)


def elbo_term() -> Pairs:
    """A row's ELBO term is log ℓ((2y − 1)ψ, ξ), and its gap is the same for y = 0 and 1"""
    for xi, psi in product(TILTS, PSIS):
        yield from ((np.log(sigmoid_bound((2 * y - 1) * psi, xi)), _row_term(y, psi, xi)) for y in (0, 1))
        yield log_expit(psi) - _row_term(1, psi, xi), log_expit(-psi) - _row_term(0, psi, xi)


def gaussian_site() -> Pairs:
    """In ψ that term is a Gaussian with precision λ(ξ) and target κ / λ(ξ)"""
    for xi, y in product(TILTS, (0, 1)):
        square, linear, _ = np.polyfit(PSIS, [_row_term(y, psi, xi) for psi in PSIS], 2)
        site = gaussian_update([[1.0]], lam(xi), y - 0.5, Normal(0, 1e12))
        yield from ((site.precision[0, 0], -2 * square), (site.mean[0], -linear / (2 * square)))


def upper_bound() -> Pairs:
    """softplus(ψ) ≤ softplus(ξ) + (ψ − ξ)/2 + λ(ξ)(ψ² − ξ²)/2"""
    for xi, psi in product((*TILTS, 500.0), PSIS):
        bound = mp.log(1 + mp.exp(xi)) + (psi - xi) / 2 + _lam(xi) * (psi**2 - xi**2) / 2
        yield from ((softplus_bound(psi, xi), bound), (max(mp.log(1 + mp.exp(psi)) - bound, 0), 0))


def tangent() -> Pairs:
    """f(t) = −log(2 cosh(√t / 2)) is convex, f′(t) = −λ(√t)/2, and its tangent at ξ² gives ℓ"""
    for xi, psi in product(TILTS[1:], PSIS):
        value, slope, curvature = mp.diffs(lambda t: -mp.log(2 * mp.cosh(mp.sqrt(t) / 2)), xi**2, 2)
        yield from ((-lam(xi) / 2, slope), (curvature > 0, 1))
        yield np.log(sigmoid_bound(psi, xi)), psi / 2 + value + slope * (psi**2 - xi**2)


def same_iterates() -> Pairs:
    """Jaakkola and Jordan's E and M steps are the CAVI updates, iterate for iterate"""
    data = simulate(seed=1, per_class=40)
    X, y, xi = basis(data["x"]), data["y"], np.full(80, 0.1)
    for step in islice(cavi_path(X, Model.from_arrays(X, y, prior=Normal(0, 1))), 25):
        coefficient = (expit(xi) - 0.5) / (2 * xi)
        yield coefficient, lam(xi) / 2
        cov = np.linalg.inv(np.eye(3) + 2 * (X.T * coefficient) @ X)
        mean = cov @ X.T @ (y - 0.5)
        xi = np.sqrt(np.einsum("ij,jk,ik->i", X, cov + np.outer(mean, mean), X))
        yield from ((step["mean"], mean), (step["cov"], cov), (step["xi"], xi))


IDENTITIES: list[Callable[[], Pairs]] = [
    *(sigmoid_as_cosh, laplace_transform, gaussian_mixture, tilting, cumulants, divergence, lower_bound),
    *(slack_is_divergence, elbo_term, gaussian_site, upper_bound, tangent, same_iterates),
]


def verify() -> Result:
    """Each identity's largest error: relative where the value is above 1, otherwise absolute."""
    rows = []
    with mp.workdps(30):
        for number, identity in enumerate(IDENTITIES, 1):
            pairs = [(np.asarray(a, float), np.asarray(b, float)) for a, b in identity()]
            error = float(np.max([np.max(np.abs(a - b) / np.maximum(np.abs(b), 1)) for a, b in pairs]))
            rows.append({"number": number, "statement": identity.__doc__, "error": error, "holds": error < TOLERANCE})
    return {"identities": rows, "tolerance": TOLERANCE}

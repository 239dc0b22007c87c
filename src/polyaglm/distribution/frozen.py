"""PG(b, c) as an object in the style of SciPy's frozen distributions."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from polyaglm.distribution import density, moments
from polyaglm.distribution.draws import as_floats, check_parameters, flat, random_polyagamma
from polyaglm.distribution.stream import Seed
from polyaglm.runtime.jit import Compiled
from polyaglm.runtime.threads import spans, thread_map


class PolyaGamma:
    """The law of Σₖ gₖ / (2π²(k − ½)² + c²/2), with gₖ ~ Gamma(b, 1). Parameters and arguments broadcast.

    b: the shape, above 0. c: the tilt, whose sign does not matter.
    """

    def __init__(self, b: ArrayLike = 1, c: ArrayLike = 0) -> None:
        self.b, self.c = np.broadcast_arrays(as_floats(b, "b").copy(), as_floats(c, "c").copy())
        check_parameters(self.b, self.c, "bc")

    def __repr__(self) -> str:
        return f"PolyaGamma(b={self.b}, c={self.c})"

    def rvs(self, size: int | tuple[int, ...] | None = None, random_state: Seed = None) -> Any:
        """Draws. `size` and `random_state` are those of `random_polyagamma`."""
        return random_polyagamma(self.b, self.c, size=size, random_state=random_state)

    def logpdf(self, x: ArrayLike) -> Any:
        """The log of the density at x."""
        return self._each(density.fill_log_values, x, density.PDF)

    def logcdf(self, x: ArrayLike) -> Any:
        """log P(ω ≤ x)."""
        return self._each(density.fill_log_values, x, density.CDF)

    def logsf(self, x: ArrayLike) -> Any:
        """log P(ω > x)."""
        return self._each(density.fill_log_values, x, density.SF)

    def pdf(self, x: ArrayLike) -> Any:
        """The density at x."""
        return np.exp(self.logpdf(x))

    def cdf(self, x: ArrayLike) -> Any:
        """P(ω ≤ x)."""
        return np.exp(self.logcdf(x))

    def sf(self, x: ArrayLike) -> Any:
        """P(ω > x)."""
        return np.exp(self.logsf(x))

    def ppf(self, q: ArrayLike) -> Any:
        """The x at which the cdf is q; NaN outside [0, 1]."""
        return self._each(density.fill_quantiles, q)

    def mean(self) -> Any:
        return self.b * moments.lam(self.c)

    def var(self) -> Any:
        return self.b * moments.variance(self.c)

    def std(self) -> Any:
        return np.sqrt(self.var())

    def laplace(self, t: ArrayLike) -> Any:
        """The Laplace transform at t, E exp(−tω)."""
        return moments.laplace(self.b, self.c, t)

    def kl(self, other: "PolyaGamma") -> Any:
        """KL[self ‖ other]. The two must have the same b."""
        if np.any(self.b != other.b):
            raise ValueError("kl needs two distributions with equal b.")
        return self.b * moments.kl(self.c, other.c)

    def _each(self, fill: Compiled, argument: ArrayLike, *options: int) -> Any:
        arrays = as_floats(argument, "The argument"), self.b, self.c
        out = np.empty(np.broadcast_shapes(*(each.shape for each in arrays)))
        x, b, c = (flat(each, out.shape) for each in arrays)
        values = out.ravel()
        list(thread_map(lambda at: fill(x[at], b[at], c[at], *options, values[at]), spans(out.size, 1 << 14)))
        return out[()]

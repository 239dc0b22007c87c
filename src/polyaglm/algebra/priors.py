"""The priors that users can state."""

import math
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike

from polyaglm.runtime.jit import Floats


class Normal:
    """A Gaussian prior, from a mean and one of `sd`, `cov` and `precision`. Scalars serve every coefficient."""

    def __init__(
        self,
        mean: ArrayLike = 0.0,
        sd: ArrayLike | None = None,
        *,
        cov: ArrayLike | None = None,
        precision: ArrayLike | None = None,
    ) -> None:
        given = {name: v for name, v in (("sd", sd), ("cov", cov), ("precision", precision)) if v is not None}
        if len(given) != 1:
            raise ValueError("Normal needs exactly one of sd, cov and precision.")
        ((name, spread),) = given.items()
        self.mean, values = np.array(mean, dtype=float), np.array(spread, dtype=float)
        if self.mean.ndim > 1 or not np.isfinite(self.mean).all():
            raise ValueError("The prior's mean must be a finite number or vector.")
        if values.ndim < 2:
            if not ((values > 1e-150) & (values < 1e150)).all():
                raise ValueError(f"The prior's {name} must be positive and finite.")
            self.precision = values ** {"sd": -2.0, "cov": -1.0, "precision": 1.0}[name]
            return
        if name == "sd":
            raise ValueError("sd is a number or a vector. Pass a matrix as cov or precision.")
        if values.shape != (len(values),) * 2 or not np.isfinite(values).all():
            raise ValueError(f"The prior's {name} must be a finite square matrix.")
        scale = np.sqrt(np.abs(np.outer(values.diagonal(), values.diagonal())))
        try:
            if (np.abs(values - values.T) > 1e-6 * scale).any():
                raise np.linalg.LinAlgError
            root = np.linalg.cholesky(values)
        except np.linalg.LinAlgError:
            raise ValueError(f"The prior's {name} must be symmetric and positive definite.") from None
        root = np.linalg.inv(root).T if name == "cov" else root
        diagonal = np.count_nonzero(values) == len(values)
        self.precision = root.diagonal() ** 2 if diagonal else root @ root.T

    def expand(self, size: int) -> tuple[Floats, Floats]:
        """The mean (size,) and the precision: (size,) if diagonal, else (size, size)."""
        for name, values in (("mean", self.mean), ("spread", self.precision)):
            if values.ndim and len(values) != size:
                raise ValueError(f"The prior's {name} has size {len(values)}, but there are {size} coefficients.")
        precision = self.precision if self.precision.ndim else np.full(size, self.precision)
        return np.broadcast_to(self.mean, size).copy(), precision.copy()


@dataclass(frozen=True)
class Positive:
    """A prior on a group sd or the dispersion.

    Compiled code sees the log density of t = log(value) as eight numbers c:
    c₀ + c₁t − c₂ exp(c₃t) − c₄ log(1 + c₅ exp(c₃t)) − c₆(t − c₇)².
    """

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not math.isfinite(value) or (value <= 0 and field.name != "mu"):
                raise ValueError(f"{type(self).__name__}'s {field.name} must be positive and finite, not {value}.")

    def __str__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{getattr(self, each.name):.4g}' for each in fields(self))})"

    def coefficients(self) -> list[float]:
        raise NotImplementedError


@dataclass(frozen=True)
class HalfStudentT(Positive):
    df: float = 3
    scale: float = 2.5

    def coefficients(self) -> list[float]:
        power, spread = (self.df + 1) / 2, self.df * self.scale**2
        constant = math.log(2) + math.lgamma(power) - math.lgamma(self.df / 2) - math.log(math.pi * spread) / 2
        return [constant, 1, 0, 2, power, 1 / spread, 0, 0]


@dataclass(frozen=True)
class HalfNormal(Positive):
    scale: float = 1

    def coefficients(self) -> list[float]:
        return [math.log(2 / math.pi) / 2 - math.log(self.scale), 1, 0.5 / self.scale**2, 2, 0, 0, 0, 0]


@dataclass(frozen=True)
class Gamma(Positive):
    shape: float
    rate: float

    def coefficients(self) -> list[float]:
        return [self.shape * math.log(self.rate) - math.lgamma(self.shape), self.shape, self.rate, 1, 0, 0, 0, 0]


def Exponential(rate: float = 1) -> Gamma:
    return Gamma(1, rate)


@dataclass(frozen=True)
class LogNormal(Positive):
    mu: float = 0
    sd: float = 1

    def coefficients(self) -> list[float]:
        return [-math.log(2 * math.pi * self.sd**2) / 2, 0, 0, 0, 0, 0, 0.5 / self.sd**2, self.mu]


@dataclass(frozen=True)
class DefaultDispersion(Positive):
    """1 / √r ~ half-t(3, 1), which keeps mass both at the Poisson limit and at extreme overdispersion."""

    def __str__(self) -> str:
        return "1 / sqrt(dispersion) ~ HalfStudentT(3, 1)"

    def coefficients(self) -> list[float]:
        constant, _, _, _, power, inverse_spread, _, _ = HalfStudentT(3, 1).coefficients()  # of −t/2, so:
        return [constant - math.log(2), -0.5, 0, -1, power, inverse_spread, 0, 0]

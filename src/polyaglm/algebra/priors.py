"""The priors that users can state."""

import math
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from polyaglm.runtime.jit import Floats


class Normal:
    """A Gaussian prior on coefficients.

    mean: a number for all, or a vector.
    sd, cov, precision: exactly one of these. Each is a number or a vector; the last two may be a matrix.
    """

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


class LogDensity(NamedTuple):
    """The log density of t = log(value), in the one form that compiled code knows. With u = exp(exponent · t) it is

    constant + slope · t − rate · u − tail · log(1 + spread · u) − curvature · (t − centre)².
    """

    constant: float = 0.0
    slope: float = 0.0
    exponent: float = 0.0
    rate: float = 0.0
    tail: float = 0.0
    spread: float = 0.0
    curvature: float = 0.0
    centre: float = 0.0


@dataclass(frozen=True)
class Positive:
    """A prior on an sd, or on a family's own parameter."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not math.isfinite(value) or (value <= 0 and field.name != "mu"):
                raise ValueError(f"{type(self).__name__}'s {field.name} must be positive and finite, not {value}.")

    def __str__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{getattr(self, each.name):.4g}' for each in fields(self))})"

    def log_density(self) -> LogDensity:
        raise NotImplementedError


@dataclass(frozen=True)
class HalfStudentT(Positive):
    """The size of a Student t with `df` degrees of freedom, times `scale`."""

    df: float = 3
    scale: float = 2.5

    def log_density(self) -> LogDensity:
        tail, squares = (self.df + 1) / 2, self.df * self.scale**2
        constant = math.log(2) + math.lgamma(tail) - math.lgamma(self.df / 2) - math.log(math.pi * squares) / 2
        return LogDensity(constant, slope=1, exponent=2, tail=tail, spread=1 / squares)


@dataclass(frozen=True)
class HalfNormal(Positive):
    """The size of a normal with mean 0 and the sd `scale`."""

    scale: float = 1

    def log_density(self) -> LogDensity:
        constant = math.log(2 / math.pi) / 2 - math.log(self.scale)
        return LogDensity(constant, slope=1, exponent=2, rate=0.5 / self.scale**2)


@dataclass(frozen=True)
class Gamma(Positive):
    """A gamma law with this `shape` and `rate`, so that its mean is shape / rate."""

    shape: float
    rate: float

    def log_density(self) -> LogDensity:
        constant = self.shape * math.log(self.rate) - math.lgamma(self.shape)
        return LogDensity(constant, slope=self.shape, exponent=1, rate=self.rate)


def Exponential(rate: float = 1) -> Gamma:
    """An exponential law whose mean is 1 / `rate`."""
    return Gamma(1, rate)


@dataclass(frozen=True)
class LogNormal(Positive):
    """The value's log is normal, with mean `mu` and this `sd`."""

    mu: float = 0
    sd: float = 1

    def log_density(self) -> LogDensity:
        return LogDensity(-math.log(2 * math.pi * self.sd**2) / 2, curvature=0.5 / self.sd**2, centre=self.mu)

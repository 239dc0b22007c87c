"""The Gaussian update on its own, for people who build their own samplers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import cho_solve, solve_triangular

from polyaglm.algebra.dense import add_gram, cholesky
from polyaglm.algebra.priors import Normal
from polyaglm.distribution.stream import Seed
from polyaglm.runtime.jit import Floats


@dataclass(frozen=True)
class Conditional:
    """N(Q⁻¹h, Q⁻¹), the law of β given ω."""

    precision: Floats  # Q
    shift: Floats  # h
    root: Floats  # lower triangular, root @ root.T = Q

    @property
    def mean(self) -> Floats:
        return cho_solve((self.root, True), self.shift)

    @property
    def cov(self) -> Floats:
        return cho_solve((self.root, True), np.eye(len(self.root)))

    def draw(self, seed: Seed = None) -> Floats:
        noise = np.random.default_rng(seed).standard_normal(len(self.root))
        return self.mean + solve_triangular(self.root, noise, lower=True, trans="T")


def gaussian_update(
    X: ArrayLike, omega: ArrayLike, kappa: ArrayLike, prior: Normal, offset: ArrayLike = 0.0
) -> Conditional:
    """Q = P₀ + Xᵀ diag(ω) X and h = P₀m₀ + Xᵀ(κ − ω∘offset), for X of shape (n, p).

    omega, kappa: each row's Pólya-gamma variable, and its events less half its trials.
    prior: of β, with the mean m₀ and the precision P₀.
    offset: added to each row's predictor.
    """
    columns = np.array(np.transpose(X), dtype=float, order="C")
    if columns.ndim != 2:
        raise ValueError(f"X must have two dimensions, not {columns.ndim}.")
    p, n = columns.shape
    given = {"omega": omega, "kappa": kappa, "offset": offset}
    for name, values in given.items():
        if np.shape(values) not in ((), (n,)):
            raise ValueError(f"{name} has shape {np.shape(values)}, but X has {n} rows.")
    weights, targets, offsets = (np.full(n, values, dtype=float) for values in given.values())
    if not all(np.isfinite(each).all() for each in (columns, weights, targets, offsets)) or (weights < 0).any():
        raise ValueError("X, omega, kappa and offset must be finite, and omega not negative.")
    mean, precision = prior.expand(p)
    precision = np.diag(precision) if precision.ndim == 1 else precision
    shift = precision @ mean + columns @ (targets - weights * offsets)
    add_gram(columns, weights, precision)
    root = precision.copy()
    if not cholesky(root):
        raise ValueError("Q is singular to rounding: centre the columns of X, or narrow the prior.")
    return Conditional(precision, shift, np.tril(root))

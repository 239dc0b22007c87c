"""What a fit is made of."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polyaglm.algebra.scales import roots
from polyaglm.data.response import Outcome, Response
from polyaglm.data.rows import Encoder, Rows
from polyaglm.data.weights import Counting
from polyaglm.fit.names import coefficient_names, correlation_names, sd_names
from polyaglm.runtime.jit import Floats, Indices

LONG_TAIL = 10.0  # times the median; a 99.5% point beyond it puts 1 / √dispersion within four sds of zero


@dataclass(frozen=True)
class Spec:
    """A model without its data."""

    title: str
    encoder: Encoder
    response: Response
    rows: int
    left_out: dict[str, int]
    priors: dict[str, str]
    notes: list[str]
    counting: Counting

    def describe(self) -> str:
        left_out = "".join(f"; left out {count:,} {reason}" for reason, count in self.left_out.items())
        lines = [f"{self.response.family} model: {self.title}", self.response.describe()]
        lines.append(f"rows used: {self.rows:,}{left_out}")
        if (count := self.counting.observations) is not None:
            kind = ", the effective size of the survey weights" if self.counting.survey else ""
            lines.append(f"observations: {count:,.{0 if count >= 100 or count % 1 == 0 else 1}f}{kind}")
        lines += dict.fromkeys(f"groups: {len(term.levels):,} of {term.name}" for term in self.encoder.groups)
        priors = list(self.priors.items())
        priors = priors if len(priors) <= 60 else [*priors[:40], ("...", f"{len(priors) - 50:,} more"), *priors[-10:]]
        width = max((len(name) for name, _ in priors), default=0)
        lines += ["priors:", *(f"  {name:{width}}  {prior}" for name, prior in priors)]
        return "\n".join(lines + [f"note: {note}" for note in self.notes])


class Training(NamedTuple):
    """The rows that a model was fitted to. They are never saved."""

    rows: Rows
    outcome: Outcome
    table: pd.DataFrame | None

    def inputs(self, encoder: Any) -> Any:
        """The table or the matrix from which the `encoder` made these rows."""
        return encoder.matrix(self.rows) if self.table is None else self.table

    def checksum(self) -> int:
        """Of the responses, row by row."""
        return zlib.crc32(b"".join(each.astype("<f8").tobytes() for each in self.outcome))


class Gaussian(NamedTuple):
    """An approximation's exact moments, in the order of `Draws.x`."""

    mean: Floats
    sd: Floats
    root: Floats | None  # the covariance is rootᵀ root; None where it is too large to hold

    def mapped(self, places: Any, matrix: Any, draws: Floats) -> tuple[Floats, Floats]:
        """The means and sds of matrix · x[places]. An sd that needs covariances which are not held is the `draws`'."""
        if self.root is not None:
            return matrix @ self.mean[places], np.linalg.norm(matrix @ self.root[:, places].T, axis=1)
        single = np.diff(matrix.indptr) == 1
        return matrix @ self.mean[places], np.where(single, abs(matrix) @ self.sd[places], draws.std(axis=0))


@dataclass(frozen=True)
class Draws:
    """Draws of all chains, one under another. x is the dense coefficients, each group term, then the sparse ones.

    x and θ belong to the encoder's working columns. The methods that say so give the user's own parameters.
    """

    spec: Spec
    x: Floats
    theta: Floats

    def thinned(self, most: int) -> "Draws":
        if len(self.x) <= most:
            return self
        keep = np.linspace(0, len(self.x) - 1, most).astype(int)
        return Draws(self.spec, self.x[keep], self.theta[keep])

    def at_mean(self) -> "Draws":
        return Draws(self.spec, self.x.mean(axis=0, keepdims=True), self.theta.mean(axis=0, keepdims=True))

    @cached_property
    def edges(self) -> list[int]:
        """Where in x each group term starts, and where the last ends."""
        sizes = [len(term.levels) * len(term.effects) for term in self.spec.encoder.groups]
        return np.cumsum([len(self.spec.encoder.names) * self.spec.response.outputs, *sizes]).tolist()

    @cached_property
    def fixed(self) -> Indices:
        """The places in x of the fixed effects."""
        return np.r_[: self.edges[0], self.edges[-1] : self.x.shape[1]]

    @property
    def dispersion(self) -> Floats:
        return np.exp(self.theta[:, -1]) if self.spec.response.counts else np.zeros(len(self.x))

    @cached_property
    def dispersion_unbounded(self) -> bool:
        """Whether the dispersion's upper tail is so long that its draws have no steady mean."""
        if not self.spec.response.counts:
            return False
        median, top = np.quantile(self.theta[:, -1], [0.5, 0.995])
        return bool(top - median > np.log(LONG_TAIL))

    @cached_property
    def group_roots(self) -> list[Floats]:
        """For each group term, the Cholesky factors (S, k, k) of its working effects' covariance."""
        found, place = [], 0
        for term in self.spec.encoder.groups:
            k = len(term.effects)
            both = np.exp(self.theta[:, place]).repeat(2 * k * k).reshape(-1, 2, k, k)
            for theta, out in zip(self.theta, both, strict=True) if k > 1 else []:
                roots(theta[place:].copy(), k, out)
            found.append(both[:, 0])
            place += k * (k + 1) // 2
        return found

    def to_user(self, working: Floats) -> Floats:
        """The user's fixed effects (S, ·), from the working ones."""
        if (basis := self.spec.encoder.basis) is None:
            return working
        return (working.reshape(-1, len(basis.names)) @ basis.matrix().T).reshape(working.shape)

    def effects(self, g: int) -> Floats:
        """The user's effects of one group term, (S, levels, k)."""
        basis = self.spec.encoder.groups[g].basis
        working = self.x[:, self.edges[g] : self.edges[g + 1]].reshape(len(self.x), -1, len(basis))
        return working if np.array_equal(basis, np.eye(len(basis))) else working @ basis.T

    def parameters(self) -> tuple[list[str], Floats]:
        """The user's names and draws (S, ·) of the summary's rows: fixed effects, sds and correlations, dispersion."""
        names, parts = coefficient_names(self.spec.encoder, self.spec.response), [self.to_user(self.x[:, self.fixed])]
        for term, working in zip(self.spec.encoder.groups, self.group_roots, strict=True):
            root = term.basis @ working
            sd, (i, j) = np.linalg.norm(root, axis=2), np.tril_indices(len(term.effects), -1)
            names += sd_names(term) + correlation_names(term)
            parts += [sd, (root[:, i] * root[:, j]).sum(axis=2) / (sd[:, i] * sd[:, j])]
        if self.spec.response.counts:
            names, parts = [*names, "dispersion"], [*parts, self.dispersion[:, None]]
        return names, np.hstack(parts)

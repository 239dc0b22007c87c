"""What the default priors and the model's notes need to know of the data. Tallies of partitions add up."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from polyaglm.algebra.likelihood import Terms
from polyaglm.data.response import Outcome, Response
from polyaglm.data.rows import Rows
from polyaglm.runtime.jit import Floats, jit
from polyaglm.runtime.threads import over_columns


@jit(reorder=True)
def _scan(x: Floats, weights: Floats, probe: Floats, out: Floats) -> None:
    """out = Σw(x − x₀), Σw(x − x₀)², Σ probe · x, then up to three distinct values."""
    first = second = key = 0.0
    for i in range(x.size):
        gap = x[i] - x[0]
        first, second, key = first + weights[i] * gap, second + weights[i] * gap * gap, key + probe[i] * x[i]
    out[0], out[1], out[2], out[3], found = first, second, key, x[0], 1
    for value in x:
        if value != out[3] and value != out[4]:
            out[3 + found] = value
            found += 1
            if found == 3:
                break


@dataclass(frozen=True)
class Spread:
    """Weighted moments of some columns."""

    weight: float
    mean: Floats
    squares: Floats  # about the mean
    values: Floats  # (p, 3): up to three distinct values, then NaN
    key: Floats  # a random projection, the same for equal columns

    @classmethod
    def of(cls, columns: Floats, weights: Floats) -> "Spread":
        out, total = np.full((len(columns), 6), np.nan), weights.sum()
        probe = np.random.default_rng(0).random(len(weights))

        def scan(some: slice) -> None:
            for column, row in zip(columns[some], out[some], strict=True):
                _scan(column, weights, probe, row)

        over_columns(scan, columns)
        shift = out[:, 0] / total
        return cls(total, out[:, 3] + shift, np.maximum(out[:, 1] - total * shift**2, 0), out[:, 3:], out[:, 2])

    @classmethod
    def of_sparse(cls, matrix: Any, weights: Floats) -> "Spread":
        total, p = weights.sum(), matrix.shape[1]
        low, high = (each.toarray().ravel() for each in (matrix.min(axis=0), matrix.max(axis=0)))
        inner = (matrix.data != low[matrix.indices]) & (matrix.data != high[matrix.indices])
        third = np.bincount(matrix.indices, inner, p) > 0
        third |= (low < 0) & (high > 0) & (np.bincount(matrix.indices, minlength=p) < len(weights))
        values = np.column_stack([low, np.where(high > low, high, np.nan), np.where(third, (low + high) / 2, np.nan)])
        mean, key = weights @ matrix / total, np.random.default_rng(0).random(len(weights)) @ matrix
        squares = np.bincount(
            matrix.indices, np.repeat(weights, np.diff(matrix.indptr)) * (matrix.data - mean[matrix.indices]) ** 2, p
        )
        zeros = np.maximum(total - weights @ matrix.astype(bool), 0) * (
            np.bincount(matrix.indices, minlength=p) < len(weights)
        )
        return cls(total, mean, squares + zeros * mean**2, values, key)

    def __add__(self, other: "Spread") -> "Spread":
        total, gap = self.weight + other.weight, other.mean - self.mean
        squares = self.squares + other.squares + gap**2 * self.weight * other.weight / total
        values = np.array([np.r_[np.unique(row), [np.nan] * 2][:3] for row in np.hstack([self.values, other.values])])
        return Spread(total, self.mean + gap * other.weight / total, squares, values, self.key + other.key)

    @property
    def sd(self) -> Floats:
        return np.sqrt(self.squares / self.weight)

    @property
    def constant(self) -> Any:
        return np.isnan(self.values[:, 1])

    def default_sd(self) -> Floats:
        """2.5 over a column's sd, or over the distance of its two values; for a constant, 10 over its size."""
        first, second, third = self.values.T
        scale = np.where(np.isnan(third), np.abs(second - first), self.sd)
        return 2.5 / np.where(self.constant, np.where(first == 0, 1.0, np.abs(first) / 4), scale)

    def twins(self) -> list[tuple[int, int]]:
        """Pairs of equal columns that are not constant."""
        order = np.argsort(self.key, kind="stable")
        same = ~self.constant[order[1:]]
        for each in (self.key, self.mean, self.squares):
            same &= np.isclose(each[order[1:]], each[order[:-1]], rtol=1e-12, atol=0)
        return list(zip(order[:-1][same].tolist(), order[1:][same].tolist(), strict=True))


def count_table(terms: Terms) -> pd.Series:
    """The total weight of each distinct count."""
    return pd.Series(terms.weights).groupby(np.round(terms.trials / terms.weights)).sum()


@dataclass(frozen=True)
class Tally:
    rows: int
    dense: Spread
    offset_sum: float  # weighted
    constant: float  # of the log-likelihood
    events: Floats  # for each output
    counts: Any  # for a count model, the weight of each distinct count; otherwise 0

    @classmethod
    def of(cls, rows: Rows, outcome: Outcome, response: Response) -> "Tally":
        response.check_offset(rows.offset)
        frequency, weights = outcome.frequency, outcome.weights
        counts = count_table(response.terms(outcome, rows.offset)) if response.counts else 0
        totals = float(frequency @ rows.offset), float(response.constants(outcome) @ weights), outcome.events @ weights
        return cls(len(rows), Spread.of(rows.columns, frequency), *totals, counts)

    def __add__(self, other: "Tally") -> "Tally":
        counts = self.counts.add(other.counts, fill_value=0) if isinstance(self.counts, pd.Series) else 0
        totals = self.offset_sum + other.offset_sum, self.constant + other.constant, self.events + other.events
        return Tally(self.rows + other.rows, self.dense + other.dense, *totals, counts)

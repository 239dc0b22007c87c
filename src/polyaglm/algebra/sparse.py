"""Sparse columns Z: group effects, factors with many levels, and SciPy input.

Z has n + q rows. The last q hold a root R of the columns' prior precision, P = RᵀR, as if they were observations
of weight 1. So Zᵀ diag(w) Z is the whole precision, and nothing here needs to know about priors.

A function that accepts None for the layout then does nothing, and numba compiles none of its body.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from polyaglm.runtime.jit import Floats, Indices, jit

ONE = np.uint32(1)  # unsigned indices spare numba the test for negative ones


class Sparse(NamedTuple):
    """The layout of Z and of the Cholesky factor L of Zᵀ diag(w) Z. Z's values are kept apart, since R changes."""

    start: Indices  # Z by rows: (n + q + 1,)
    column: Indices
    column_start: Indices  # Z by columns: each entry's row and its place in the row order
    row: Indices
    place: Indices
    lower_start: Indices  # L by columns, the diagonal first
    lower_row: Indices
    left_start: Indices  # L by rows, the diagonal last: each entry's column and its place in the column order
    left_column: Indices
    left_place: Indices
    iterative: bool  # L is only the diagonal, and systems are solved by conjugate gradients


def analyse(matrix: Any) -> Sparse:
    """Lay out the factor of a CSR matrix with sorted indices, or choose conjugate gradients where that is cheaper."""
    q = matrix.shape[1]
    start, column, column_start, row, place = _by_rows_and_columns(matrix)
    budget = 2e6 + 100.0 * len(column)  # multiplications in a typical solve by conjugate gradients
    lower_start, lower_row = _fill_pattern(start, column, column_start, row, place, budget)
    iterative = len(lower_row) == 0
    if iterative:
        lower_start, lower_row = np.arange(q + 1, dtype=np.uint32), np.arange(q, dtype=np.uint32)
    left_start, left_column, left_place = _transpose(lower_start, lower_row, q)
    by_rows = left_start, left_column, left_place
    return Sparse(start, column, column_start, row, place, lower_start, lower_row, *by_rows, iterative)


def _by_rows_and_columns(matrix: Any) -> tuple[Indices, Indices, Indices, Indices, Indices]:
    start, column = matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32)
    return start, column, *_transpose(start, column, matrix.shape[1])


def as_csr(z: Sparse, values: Floats) -> Any:
    from scipy.sparse import csr_array

    shape = len(z.start) - 1, len(z.lower_start) - 1
    return csr_array((values, z.column.astype(np.int64), z.start.astype(np.int64)), shape)


def take(z: Sparse, values: Floats, rows: Indices) -> tuple[Sparse, Floats]:
    """Some of the data's rows, and all the prior's. L keeps its layout, so a factor serves both."""
    matrix = as_csr(z, values)
    matrix = matrix[np.r_[rows, matrix.shape[0] - matrix.shape[1] : matrix.shape[0]]]
    return Sparse._make((*_by_rows_and_columns(matrix), *z[5:])), matrix.data


def gram(z: Sparse, values: Floats, weights: Floats, columns: Floats) -> tuple[Floats, Floats]:
    """For the first n rows, with their weights (n,) and dense columns (p, n): ZᵀWZ where L has entries, and XᵀWZ."""
    q, matrix = len(z.lower_start) - 1, as_csr(z, values)[: len(weights)]
    weighted = matrix.multiply(weights[:, None]).tocsr()
    if z.iterative:
        return weighted.multiply(matrix).sum(axis=0), np.zeros((len(columns), q))
    entries = (matrix.T @ weighted).tocsr()[z.lower_row, np.repeat(np.arange(q), np.diff(z.lower_start))]
    return entries, np.array([column @ weighted for column in columns]).reshape(-1, q)


def _transpose(start: Indices, index: Indices, size: int) -> tuple[Indices, Indices, Indices]:
    place = np.argsort(index, kind="stable").astype(np.uint32)
    owner = np.repeat(np.arange(len(start) - 1, dtype=np.uint32), np.diff(start))
    return np.r_[0, np.cumsum(np.bincount(index, minlength=size))].astype(np.uint32), owner[place], place


@jit(allocates=True)
def _fill_pattern(
    start: Indices, column: Indices, column_start: Indices, row: Indices, place: Indices, budget: float
) -> tuple[Indices, Indices]:
    """Rows of each column of L: its own in ZᵀZ and its children's in the elimination tree. Empty if over budget."""
    q = column_start.size - 1
    lower_start, found = np.zeros(q + 1, np.uint32), np.empty(int(math.sqrt(budget * q)) + 2 * q, np.uint32)
    mark, child, sibling = np.zeros(q, np.int64), np.zeros(q, np.int64), np.zeros(q, np.int64)  # numbered from 1
    used, work = 0, 0.0
    for j in range(q):
        first = used
        entry, below = np.int64(column_start[j]), child[j]
        while entry < column_start[j + 1] or below:
            if below:
                rows = found[lower_start[below - 1] + ONE : lower_start[below]]
                below = sibling[below - 1]
            else:
                rows = column[place[entry] : start[row[entry] + ONE]]
                entry += 1
            work += rows.size
            for i in rows:
                if mark[i] <= j:
                    mark[i], at = j + 1, used
                    while at > first and found[at - 1] > i:
                        found[at] = found[at - 1]
                        at -= 1
                    found[at] = i
                    used += 1
        lower_start[j + 1] = used
        work += (used - first) ** 2
        if work > budget:
            return lower_start, found[:0]
        if used > first + 1:
            sibling[j], child[found[first + 1]] = child[found[first + 1]], j + 1
    return lower_start, found[:used]


@jit(inline=True)
def add_product(z: Sparse | None, values: Floats, lo: int, hi: int, u: Floats, out: Floats) -> None:
    """out += Z[lo:hi] u, for hi − lo values of out."""
    if z is not None:
        start = z.start[lo:]
        for i in range(hi - lo):
            total = out[i]
            for e in range(start[i], start[i + 1]):
                total += values[e] * u[z.column[e]]
            out[i] = total


@jit(inner=True, inline=True)
def add_transposed(z: Sparse | None, values: Floats, lo: int, hi: int, g: Floats, out: Floats) -> None:
    """out += Z[lo:hi]ᵀ g."""
    if z is not None:
        start = z.start[lo:]
        for i in range(hi - lo):
            for e in range(start[i], start[i + 1]):
                out[z.column[e]] += values[e] * g[i]


@jit(inner=True)
def factorize(z: Sparse, values: Floats, weights: Floats, summed: int, lower: Floats, work: Floats) -> None:
    """L Lᵀ = Zᵀ diag(weights) Z, a column at a time. `work` (q,) starts and ends as zeros.

    If `summed` is not 0, `lower` comes in with the part of that many first rows, as `gram` gives it.
    """
    for j in range(work.size):
        if summed:
            for e in range(z.lower_start[j], z.lower_start[j + 1]):
                work[z.lower_row[e]] = lower[e]
        for entry in range(np.int64(z.column_start[j + 1]) - 1, np.int64(z.column_start[j]) - 1, -1):
            i, at = z.row[np.uint64(entry)], z.place[np.uint64(entry)]
            if i < summed:
                break
            scaled = weights[i] * values[at]
            for e in range(np.uint64(at), at + ONE if z.iterative else z.start[i + ONE] + np.uint64(0)):
                work[z.column[e]] += scaled * values[e]
        for entry in range(np.int64(z.left_start[j]), np.int64(z.left_start[j + 1]) - 1):
            at = z.left_place[entry]
            for e in range(at, z.lower_start[z.left_column[entry] + ONE]):
                work[z.lower_row[e]] -= lower[at] * lower[e]
        scale = 1.0 / math.sqrt(work[j])
        for e in range(z.lower_start[j], z.lower_start[j + 1]):
            lower[e] = work[z.lower_row[e]] * scale
            work[z.lower_row[e]] = 0.0


@jit(inner=True, inline=True)
def solve_lower(z: Sparse, lower: Floats, v: Floats) -> None:
    """v ← L⁻¹ v."""
    for j in range(v.size):
        first = z.lower_start[j]
        value = v[j] = v[j] / lower[first]
        for e in range(first + ONE, np.uint64(z.lower_start[j + 1])):
            v[z.lower_row[e]] -= lower[e] * value


@jit(inline=True)
def solve_upper(z: Sparse, lower: Floats, v: Floats) -> None:
    """v ← L⁻ᵀ v."""
    for j in range(v.size - 1, -1, -1):
        first, value = z.lower_start[j], v[j]
        for e in range(first + ONE, np.uint64(z.lower_start[j + 1])):
            value -= lower[e] * v[z.lower_row[e]]
        v[j] = value / lower[first]


@jit(inner=True, inline=True)
def multiply_upper(z: Sparse, lower: Floats, v: Floats) -> None:
    """v ← Lᵀ v."""
    for j in range(v.size):
        value = 0.0
        for e in range(z.lower_start[j], z.lower_start[j + 1]):
            value += lower[e] * v[z.lower_row[e]]
        v[j] = value


@jit(allocates=True)
def selected_inverse(z: Sparse, values: Floats, lower: Floats) -> tuple[Floats, Floats]:
    """The entries of (L Lᵀ)⁻¹ where L has them (Takahashi's recursion), and zᵢᵀ (L Lᵀ)⁻¹ zᵢ for each row of Z."""
    q = z.lower_start.size - 1
    inverse, forms = np.empty(lower.size), np.zeros(z.start.size - 1)
    spread, sums = np.zeros(q), np.zeros(q)
    for j in range(q - 1, -1, -1):
        first, end = np.int64(z.lower_start[j]), np.int64(z.lower_start[j + 1])
        for e in range(first + 1, end):
            spread[z.lower_row[e]], sums[z.lower_row[e]] = lower[e] / lower[first], 0.0
        for e in range(first + 1, end):
            k = z.lower_row[e]
            sums[k] -= inverse[z.lower_start[k]] * spread[k]
            for f in range(z.lower_start[k] + ONE, np.uint64(z.lower_start[k + ONE])):
                sums[k] -= inverse[f] * spread[z.lower_row[f]]
                sums[z.lower_row[f]] -= inverse[f] * spread[k]
        inverse[first] = 1.0 / lower[first] ** 2
        for e in range(first + 1, end):
            inverse[e] = sums[z.lower_row[e]]
            inverse[first] -= inverse[e] * spread[z.lower_row[e]]
            spread[z.lower_row[e]] = 2.0 * inverse[e]
        spread[j] = inverse[first]
        for entry in range(z.column_start[j], z.column_start[j + 1]):
            i, at = z.row[entry], z.place[entry]
            for e in range(at, z.start[i + ONE]):
                forms[i] += values[at] * values[e] * spread[z.column[e]]
        for e in range(first, end):
            spread[z.lower_row[e]] = 0.0
    return inverse, forms

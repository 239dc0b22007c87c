"""Compiled algebra for dense columns, which are stored as the rows of a (p, n) array so that loops run along n."""

import math

import numpy as np

from polyaglm.runtime.jit import Floats, jit

BLOCK = 512  # rows taken at a time, so that they stay in cache between two passes
NARROW = 24  # BLAS repays its copies only on more columns


@jit(inner=True, reorder=True, inline=True)
def dot(a: Floats, b: Floats, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += a[i] * b[i]
    return total


@jit(inner=True)
def assign(target: Floats, source: Floats) -> None:
    for i in range(target.size):
        target[i] = source[i]


@jit(inner=True)
def multiply(columns: Floats, lo: int, hi: int, beta: Floats, out: Floats) -> None:
    """out[lo:hi] = X[lo:hi] β."""
    f, p = out[lo:hi], len(columns)
    for i in range(hi - lo):
        f[i] = 0.0
    for j in range(0, p - 3, 4):
        w, x, y, z = columns[j, lo:hi], columns[j + 1, lo:hi], columns[j + 2, lo:hi], columns[j + 3, lo:hi]
        a, b, c, d = beta[j], beta[j + 1], beta[j + 2], beta[j + 3]
        for i in range(hi - lo):
            f[i] += a * w[i] + b * x[i] + c * y[i] + d * z[i]
    for j in range(p - p % 4, p):
        x, a = columns[j, lo:hi], beta[j]
        for i in range(hi - lo):
            f[i] += a * x[i]


@jit(inner=True, reorder=True)
def add_transposed(columns: Floats, lo: int, hi: int, g: Floats, out: Floats) -> None:
    """out += X[lo:hi]ᵀ g, for the hi − lo values g."""
    p = len(columns)
    for j in range(0, p - 3, 4):
        w, x, y, z = columns[j, lo:hi], columns[j + 1, lo:hi], columns[j + 2, lo:hi], columns[j + 3, lo:hi]
        a = b = c = d = 0.0
        for i in range(hi - lo):
            a, b, c, d = a + w[i] * g[i], b + x[i] * g[i], c + y[i] * g[i], d + z[i] * g[i]
        out[j], out[j + 1], out[j + 2], out[j + 3] = out[j] + a, out[j + 1] + b, out[j + 2] + c, out[j + 3] + d
    for j in range(p - p % 4, p):
        out[j] += dot(columns[j, lo:hi], g, hi - lo)


@jit(allocates=True)
def add_gram(columns: Floats, weights: Floats, out: Floats) -> None:
    """out += Xᵀ diag(weights) X, for a symmetric out (p, p)."""
    p, n = columns.shape
    wide = p > NARROW
    size = min(BLOCK, n)
    weighted, plain = np.empty((p if wide else 1, size)), np.empty((p if wide else 0, size))
    for lo in range(0, n, BLOCK):
        hi = min(lo + BLOCK, n)
        w = weights[lo:hi]
        for j in range(p):
            x, row = columns[j, lo:hi], weighted[j if wide else 0]
            for i in range(hi - lo):
                row[i] = x[i] * w[i]
            if wide:
                assign(plain[j, : hi - lo], x)
                for i in range(hi - lo, size):
                    row[i] = plain[j, i] = 0.0
            else:  # whole groups of four are the quickest, so a few entries above the diagonal are filled too
                add_transposed(columns[: j + 4 - j % 4], lo, hi, row, out[j])
        if wide:
            product = np.dot(weighted, plain.T)
            for j in range(p):
                for k in range(p):
                    out[j, k] += product[j, k]
    for j in range(p):
        for k in range(j):
            out[k, j] = out[j, k]


@jit()
def add_squares(columns: Floats, lower: Floats, scratch: Floats, out: Floats) -> None:
    """out += ‖L xᵢ‖² for each row xᵢ and a lower-triangular L, zeros included. `out` and `scratch` are (n,)."""
    for lo in range(0, out.size, BLOCK // 2):
        hi = min(lo + BLOCK // 2, out.size)
        f, total = scratch[lo:hi], out[lo:hi]
        for j in range(len(columns)):
            multiply(columns[: j + 4 - j % 4], lo, hi, lower[j], scratch)
            for i in range(hi - lo):
                total[i] += f[i] * f[i]


@jit()
def cholesky(matrix: Floats) -> bool:
    """Overwrite the lower triangle with L, where L Lᵀ = matrix. False if it is not positive definite."""
    for j in range(len(matrix)):
        row = matrix[j]
        for k in range(j):
            row[k] = (row[k] - dot(row, matrix[k], k)) / matrix[k, k]
        pivot = row[j] - dot(row, row, j)
        if not 1e-15 * row[j] < pivot < math.inf:
            return False
        row[j] = math.sqrt(pivot)
    return True


@jit(inner=True)
def solve_lower(lower: Floats, v: Floats) -> None:
    """v ← L⁻¹ v."""
    for j in range(len(lower)):
        v[j] = (v[j] - dot(lower[j], v, j)) * (1.0 / lower[j, j])


@jit(inner=True)
def solve_upper(lower: Floats, v: Floats) -> None:
    """v ← L⁻ᵀ v."""
    for j in range(len(lower) - 1, -1, -1):
        row = lower[j]
        value = v[j] = v[j] * (1.0 / row[j])
        for k in range(j):
            v[k] -= row[k] * value


@jit(inner=True)
def multiply_upper(lower: Floats, v: Floats) -> None:
    """v ← Lᵀ v."""
    for j in range(len(lower)):
        row, value = lower[j], v[j]
        for k in range(j):
            v[k] += row[k] * value
        v[j] = row[j] * value

"""A design [X Z] with its Gaussian prior: the linear predictor, its transpose, and the prior's gradient.

Coefficients are one vector: p for each of K outputs, then the q of Z. Sparse columns need K = 1.
"""

from typing import NamedTuple

from polyaglm.algebra import dense, sparse
from polyaglm.algebra.dense import dot
from polyaglm.algebra.sparse import Sparse
from polyaglm.runtime.jit import Floats, jit


class Design(NamedTuple):
    columns: Floats  # Xᵀ, (p, n)
    mean: Floats  # of the prior, (Kp + q,)
    precision: Floats  # of the prior on the dense coefficients, (Kp, Kp)
    layout: Sparse | None
    values: Floats  # of Z, the prior's rows included
    iterative: Sparse | None  # the layout again if it needs conjugate gradients, which are compiled only then


@jit(inline=True)
def predict(design: Design, k: int, lo: int, hi: int, coefficients: Floats, out: Floats) -> None:
    """out[lo:hi] = rows lo to hi of output k's linear predictor."""
    dense.multiply(design.columns, lo, hi, coefficients[k * len(design.columns) :], out)
    sparse.add_product(design.layout, design.values, lo, hi, coefficients[len(design.precision) :], out[lo:hi])


@jit(inline=True)
def pull_back(design: Design, k: int, lo: int, hi: int, slope: Floats, gradient: Floats) -> None:
    """Add to the coefficients' gradient what slope[lo:hi], a gradient in output k's predictor, gives."""
    dense.add_transposed(design.columns, lo, hi, slope[lo:hi], gradient[k * len(design.columns) :])
    sparse.add_transposed(design.layout, design.values, lo, hi, slope[lo:hi], gradient[len(design.precision) :])


@jit(inline=True)
def log_prior(design: Design, coefficients: Floats, gradient: Floats, scratch: Floats) -> float:
    """−½ (x − m₀)ᵀ P₀ (x − m₀). Overwrites `gradient` with its gradient. `scratch` is as long as x."""
    size, n = len(design.precision), design.columns.shape[1]
    q = coefficients.size - size
    for j in range(coefficients.size):
        scratch[j], gradient[j] = design.mean[j] - coefficients[j], 0.0
    sparse.add_product(design.layout, design.values, n, n + q, scratch[size:], gradient[size:])
    for j in range(size):
        gradient[j] = dot(design.precision[j], scratch, size)
    value = dot(gradient, scratch, size) + dot(gradient[size:], gradient[size:], q)
    for j in range(size, size + q):
        scratch[j], gradient[j] = gradient[j], 0.0
    sparse.add_transposed(design.layout, design.values, n, n + q, scratch[size:], gradient[size:])
    return -0.5 * value

"""PG(b, c) draws: the choice of method, and the NumPy-style function."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from polyaglm.distribution.jumps import draw_by_jumps
from polyaglm.distribution.stream import Seed, Stream, draw_key, gamma, inverse_gaussian, keyed_stream
from polyaglm.distribution.strips import HALF_PI2, draw_unit
from polyaglm.runtime.jit import Floats, jit
from polyaglm.runtime.threads import spans, thread_map

LARGEST_SUM = 13.0  # below this shape, its whole part is a sum of PG(1, c) draws
LARGEST_EXACT = 1e4
BLOCK = 1 << 16  # elements for each stream, and so for each task of a thread
_SCALARS, _FLOAT = frozenset([float, int, np.float64]), np.dtype(np.float64)


@jit(inner=True)
def matched_parts(c: float) -> tuple[float, float, float, float]:
    """Per unit b: the first gamma's scale 1/d₁, then the shift, mean and relative variance of an inverse
    Gaussian that has the first three cumulants of the other terms."""
    first = 1.0 / (HALF_PI2 + 0.5 * c * c)
    u = max(0.5 * c, 1e-9)
    t = math.tanh(u)
    s = u * (1.0 - t * t)
    if u < 0.05:
        second, third = 1 / 24 - u**2 / 30 + 17 * u**4 / 840, 1 / 60 - 17 * u**2 / 840 + 31 * u**4 / 1890
    else:
        second, third = (t - s) / (16.0 * u**3), (3.0 * (t - s) - 2.0 * u * s * t) / (64.0 * u**5)
    second -= first**2
    mean = 3.0 * second * (second / (third - 2.0 * first**3))
    return first, t / (4.0 * u) - first - mean, mean, second / mean / mean


@jit(inner=True)
def _draw_other(stream: Stream, b: float, c: float) -> float:
    if not (0.0 < b < math.inf and c < math.inf):
        return 0.0 if b == 0.0 else math.nan
    if c > 1e40:  # the jumps, b / c of them on average, cannot move a float
        return inverse_gaussian(stream, 2.0 / b / c) * (0.5 * b / c)
    if b > LARGEST_EXACT:
        first, shift, mean, variance = matched_parts(c)
        return gamma(stream, b) * first + b * (shift + mean * inverse_gaussian(stream, variance / b))
    if b >= LARGEST_SUM:
        return draw_by_jumps(stream, b, c)
    whole = int(b)
    total = draw_by_jumps(stream, b - whole, c) if b > whole else 0.0
    for _ in range(whole):
        total += draw_unit(stream, c)
    return total


@jit(inline=True)
def draw_polyagamma(stream: Stream, b: float, c: float) -> float:
    """One draw of PG(b, c), callable from numba code. It is 0 for b = 0, and NaN for b < 0 or a non-finite input.

    stream: from `new_stream`. The draw advances it.
    """
    c = abs(c)
    if b == 1.0 and c <= 1e40:
        return draw_unit(stream, c)
    return _draw_other(stream, float(b), float(c))


@jit(inner=True)
def fill_polyagamma(stream: Stream, b: Floats, c: Floats, out: Floats) -> None:
    """out[i] ~ PG(b[i], c[i]). An input of length 1 serves every element."""
    b_step, c_step = np.uint64(b.size > 1), np.uint64(c.size > 1)
    for i in range(out.size):
        out[i] = draw_polyagamma(stream, b[np.uint64(i) * b_step], c[np.uint64(i) * c_step])


@jit(allocates=True, brief=True)
def _draw_one(key: int, b: float, c: float) -> float:
    return _draw_other(keyed_stream(key, 0), b, abs(c))


@jit(reorder=True)
def _all_valid(b: Floats, c: Floats) -> bool:
    bad = 0
    for i in range(b.size):
        bad += not 0.0 < b[i] < math.inf
    for i in range(c.size):
        bad += not abs(c[i]) < math.inf
    return bad == 0


@jit(allocates=True)
def _fill_block(key: int, index: int, b: Floats, c: Floats, out: Floats) -> None:
    fill_polyagamma(keyed_stream(key, index), b, c, out)


def _fill_on_threads(key: int, b: Floats, c: Floats, out: Floats, threads: int | None) -> None:
    def fill(span: slice) -> None:
        _fill_block(key, span.start // BLOCK, *(each[span] if each.size > 1 else each for each in (b, c)), out[span])

    list(thread_map(fill, spans(out.size, BLOCK), threads))


def flat(values: Floats, shape: tuple[int, ...] | None) -> Floats:
    """`values` broadcast to `shape`, as the plain writable vector that compiled code is built for."""
    vector = (values if shape is None or values.shape == shape else np.broadcast_to(values, shape)).ravel()
    return vector if vector.flags.carray else vector.copy()


def as_floats(values: ArrayLike, name: str) -> Floats:
    array = np.asarray(values * 1.0 if type(values) is int else values)
    if array.dtype is _FLOAT:
        return array
    if array.dtype.kind not in "fiubO":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}.")
    return array.astype(_FLOAT)


def check_parameters(b: Floats, c: Floats, names: str) -> None:
    """Raise, naming the argument, unless every shape is positive and finite and every tilt is finite."""
    for values, good, rule in (
        (b, (b > 0) & np.isfinite(b), f"The shape {names[0]} must be positive and finite"),
        (c, np.isfinite(c), f"The tilt {names[1]} must be finite"),
    ):
        if not good.all():
            raise ValueError(f"{rule}, not {values[~good].flat[0]}.")


def random_polyagamma(
    h: ArrayLike = 1,
    z: ArrayLike = 0,
    *,
    size: int | tuple[int, ...] | None = None,
    out: Any = None,
    random_state: Seed = None,
    threads: int | None = None,
) -> Any:
    """Draw from PG(h, z), with NumPy's broadcasting. Scalars give a float.

    Draws are exact for h ≤ 10,000; above that the cdf is within 10⁻⁶.

    h, z: the shape and the tilt.
    size, out: the result's shape, or an array to fill.
    random_state: a whole number or a NumPy generator.
    threads: the most to use. The draws do not depend on it.
    """
    if size is None and out is None and type(z) in _SCALARS and type(h) in _SCALARS:
        draw = _draw_one(draw_key(random_state), h * 1.0, z * 1.0)  # type: ignore[operator]
        if draw > 0.0:  # otherwise an input is bad, and the long way says which
            return draw
    b, c = as_floats(h, "h"), as_floats(z, "z")
    shape = _result_shape(b, c, size, out)
    bs, cs = flat(b, None if b.size == 1 else shape), flat(c, None if c.size == 1 else shape)
    if not _all_valid(bs, cs):
        check_parameters(b, c, "hz")
    direct = out is not None and out.dtype == np.float64 and out.flags.carray
    direct = direct and not (np.may_share_memory(out, bs) or np.may_share_memory(out, cs))
    result = out if direct else np.empty(shape)
    values, key = result.ravel(), draw_key(random_state)
    if values.size <= BLOCK:
        _fill_block(key, 0, bs, cs, values)
    else:
        _fill_on_threads(key, bs, cs, values, threads)
    if out is None:
        return result if shape or size is not None else float(result)
    if not direct:
        out[...] = result
    return out


def _result_shape(b: Floats, c: Floats, size: Any, out: Any) -> tuple[int, ...]:
    try:
        shape = c.shape if b.ndim == 0 or b.shape == c.shape else np.broadcast_shapes(b.shape, c.shape)
    except ValueError:
        raise ValueError(f"h of shape {b.shape} and z of shape {c.shape} do not broadcast.") from None
    if size is None and out is None:
        return shape
    if out is not None and not (isinstance(out, np.ndarray) and out.dtype.kind == "f" and out.flags.writeable):
        raise ValueError("out must be a writable NumPy array of floats.")
    wanted = out.shape if out is not None and size is None else np.broadcast_shapes(size)
    if out is not None and out.shape != wanted:
        raise ValueError(f"size {wanted} differs from out's shape {out.shape}.")
    if len(shape) > len(wanted) or any(n not in (1, m) for n, m in zip(shape[::-1], wanted[::-1], strict=False)):
        raise ValueError(f"h and z, of shape {shape}, do not broadcast to the size {wanted}.")
    return wanted

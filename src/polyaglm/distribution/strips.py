"""Exact draws of PG(1, c), by rejection from tabulated strips. docs/exactness.md has the proof.

Up to a constant the density is g(x; c) = f(x) exp(−c²x/2), where f, that of PG(1, 0), has two product forms:

    f(x) = exp(−1/(8x)) / √(2πx³) · Π (1 − exp(−n/x))³ = 2π exp(−π²x/2) · Π (1 − exp(−4π²nx))³
"""

import math
from typing import Any

import numpy as np

from polyaglm.distribution.moments import log_cosh
from polyaglm.distribution.stream import Stream, U, fraction, inverse_gaussian, next_word, uniform
from polyaglm.runtime.jit import Floats, jit

CELLS_PER_UNIT = 8
CELLS = 128  # tables reach |c| = 16
STRIPS = 256
TAIL = STRIPS - 1  # the last strip is the right tail
MARGIN = 1e-9  # covers rounding, and the search for the mode
HALF_PI2 = math.pi**2 / 2
SWITCH = 1 / (2 * math.pi)  # from the first form to the second; both have q = exp(−2π) there, and less on their side
# Beyond the table, a proposal below SQUEEZE_END is kept with at least this chance: the first form's product falls
# with x, and is 0.9962 there. At |c| = 16 fewer than one proposal in 10⁵ is larger.
SQUEEZE_END, SQUEEZE_CHANCE = 0.15, 0.996


@jit(inner=True, inline=True)
def _cubed_product(q: float) -> float:
    """Π (1 − qⁿ)³ = 1 − 3q + 5q³ − 7q⁶ + ... (Jacobi). For q ≤ exp(−2π) the next term is below 10⁻²⁶."""
    return 1 - q * (3 - q * q * (5 - 7 * q * q * q))


@jit(inner=True, inline=True)
def _first_form(x: Any) -> tuple[Any, Any, Any]:
    """The e, s and q of f(x) = exp(e) / √s · Π (1 − qⁿ)³, in the form that suits small x."""
    return -0.125 / x, 2 * math.pi * x**3, np.exp(-1 / x)


@jit(inner=True, inline=True)
def _second_form(x: Any) -> tuple[Any, Any, Any]:
    """The same, in the form that suits large x."""
    return -HALF_PI2 * x, (1 / (2 * math.pi)) ** 2, np.exp(-8 * HALF_PI2 * x)


@jit(inner=True)
def tilted_density(x: float, rate: float) -> float:
    """f(x) exp(−rate · x)."""
    exponent, square, q = _second_form(x) if x > SWITCH else _first_form(x)
    return math.exp(exponent - rate * x) / math.sqrt(square) * _cubed_product(q)


def _tilted_densities(x: Floats, rate: Floats) -> Floats:
    """`tilted_density` for arrays, from its parts run as NumPy code, so that importing this module compiles nothing."""
    first, second, product = (part.py_func for part in (_first_form, _second_form, _cubed_product))  # type: ignore[attr-defined]
    x = np.maximum(x, 1e-6)
    exponent, square, q = (np.where(x > SWITCH, *pair) for pair in zip(second(x), first(x), strict=True))
    return np.exp(exponent - 0.5 * np.log(square) - rate * x) * product(q)


def _build() -> tuple[Floats, Floats]:
    """For each cell's lowest tilt, cover g with strips of one area, outwards from the mode.

    Returns the table (CELLS, STRIPS, 2) of each strip's left edge and squeeze, and the areas (CELLS,).
    A strip's height is its area over its width, and its squeeze is the least g on it over that height.
    Spare strips have no width and reject every point.
    """
    tilt = np.arange(CELLS) / CELLS_PER_UNIT
    rate, cells = tilt**2 / 2, np.arange(CELLS)
    area = np.exp(-log_cosh(tilt / 2)) / (STRIPS - 8)
    low, high = np.zeros(CELLS), np.full(CELLS, 0.25)
    for _ in range(40):
        mode = (low + high) / 2
        rising = _tilted_densities(mode * (1 + 1e-6), rate) > _tilted_densities(mode * (1 - 1e-6), rate)
        low, high = np.where(rising, mode, low), np.where(rising, high, mode)
    edges, ends = [mode], np.stack([mode, mode])
    while True:
        width = area / (1 + MARGIN) / np.maximum(_tilted_densities(ends, rate), 1e-300)
        uncovered = 2 * math.pi * np.exp(-(HALF_PI2 + rate) * ends[1]) / (HALF_PI2 + rate) * (1 + MARGIN) > area
        if not (uncovered.any() or ends[0].any()):
            break
        ends = np.stack([np.maximum(ends[0] - width[0], 0), ends[1] + width[1] * uncovered])
        edges += list(ends)
    table = np.zeros((CELLS, STRIPS, 2))
    for cell, found in zip(cells, np.array(edges).T, strict=True):
        distinct = np.unique(found)
        table[cell, STRIPS - len(distinct) :, 0] = distinct
    heights = _tilted_densities(table[:, :, 0], rate[:, None])
    least = np.minimum(heights[:, :-1], heights[:, 1:])
    table[:, :-1, 1] = least * np.diff(table[:, :, 0]) / area[:, None] * (1 - MARGIN)
    return table, area


TABLE, AREA = _build()


@jit(inner=True)
def _draw_beyond_table(stream: Stream, c: float) -> float:
    """Propose from the first form's leading factor, an inverse Gaussian, and accept with the product."""
    while True:
        x = inverse_gaussian(stream, 2.0 / c) * (0.5 / c)
        u = uniform(stream)
        if x < SQUEEZE_END and u < SQUEEZE_CHANCE:
            return x
        exponent, square, q = _first_form(x)  # below the switch, exp(exponent) may underflow
        if u < (_cubed_product(q) if x <= SWITCH else tilted_density(x, 0.0) * math.sqrt(square) / math.exp(exponent)):
            return x


@jit(inner=True)
def _finish(c: float, cell: int, word: np.uint64, height: float) -> float:
    """Decide a point that missed the squeeze by the density itself. Returns 0 to reject it."""
    strip, table = np.int64(word & U(TAIL)), TABLE  # each mention of TABLE compiles another copy of it
    left = table[cell, strip, 0]
    if strip == TAIL:
        decay = HALF_PI2 + 0.5 * (cell / CELLS_PER_UNIT) ** 2
        x = left - math.log(fraction(word)) / decay
        reach = 1.0 / (decay * fraction(word))
    else:
        reach = table[cell, strip + 1, 0] - left
        x = left + fraction(word) * reach
    return x if reach > 0.0 and height * AREA[cell] < tilted_density(x, 0.5 * c * c) * reach else 0.0


@jit(inner=True, inline=True)
def _propose(stream: Stream, c: float, cell: np.uint64) -> tuple[bool, float, np.uint64, float]:
    """A point in a random strip: whether it is under the squeeze, its x, and the word and height that made it."""
    extra_rate = 0.5 * (c * c - (np.int64(cell) / CELLS_PER_UNIT) ** 2)
    word, height = next_word(stream), uniform(stream)
    strip, table = word & U(TAIL), TABLE
    left = table[cell, strip, 0]
    x = left + fraction(word) * (table[cell, (strip + U(1)) & U(TAIL), 0] - left)
    return height < table[cell, strip, 1] * (1.0 - extra_rate * x), x, word, height


@jit(inner=True)
def _draw_after_miss(stream: Stream, c: float, cell: np.uint64, word: np.uint64, height: float) -> float:
    """Carry on from a point that missed the squeeze. Kept apart, so that the usual draw does not set up this loop."""
    while True:
        x = _finish(c, np.int64(cell), word, height)
        if x > 0.0:
            return x
        squeezed, x, word, height = _propose(stream, c, cell)
        if squeezed:
            return x


@jit(inner=True, inline=True)
def draw_unit(stream: Stream, c: float) -> float:
    """One draw of PG(1, c), for 0 ≤ c ≤ 10⁴⁰."""
    if c >= CELLS / CELLS_PER_UNIT:
        return _draw_beyond_table(stream, c)
    cell = U(np.int64(c * CELLS_PER_UNIT))
    squeezed, x, word, height = _propose(stream, c, cell)
    return x if squeezed else _draw_after_miss(stream, c, cell, word, height)

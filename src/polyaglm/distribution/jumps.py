"""Exact draws of PG(b, c) for any b > 0, from its Lévy density. docs/exactness.md has the derivation.

PG(b, c) is an inverse Gaussian plus the points of a Poisson process on x > 0 with intensity

    b x^(−½) G(x) exp(−c²x/2) / √(8π),    G(x) = (θ(x) − exp(−π²x/2)) / x,    θ(x) = 1 + 2 Σ (−1)ⁿ exp(−n²/(2x)).

A piece w xᵏ exp(−rx) of G is a Poisson number of gamma jumps, which add up to one gamma draw. What the pieces leave
is drawn by thinning. Exactness needs 0 ≤ G − Σ pieces ≤ height · exp(−decay · x), which the tests prove.
"""

import math
from typing import NamedTuple

import numpy as np

from polyaglm.distribution.stream import Stream, gamma, inverse_gaussian, normal, poisson, uniform
from polyaglm.distribution.strips import HALF_PI2
from polyaglm.runtime.jit import jit


class Level(NamedTuple):
    height: float
    decay: float
    pieces: tuple[tuple[float, int, float], ...]  # (w, k, r)


# More pieces cost more each draw and leave fewer jumps: 1.0, 0.002 and 0.0002 per unit b.
# scripts/fit_jump_pieces.py finds them.
LEVELS = (
    Level(6.32, HALF_PI2, ()),
    Level(0.0076913, 1.929, ((4.93281558, 0, 5.226124), (13.706247, 1, 9.190384), (4439.40349, 3, 27.553084))),
    Level(
        0.000708811,
        1.337,
        (
            (4.93417951, 0, 5.182586),
            (13.5929622, 1, 9.44033),
            (2458.06287, 3, 24.638389),
            (28200399.8, 6, 61.458064),
            (60.5103016, 2, 32.687045),
        ),
    ),
)
SWITCHES = (1.0, 700.0)  # the shapes at which levels 1 and 2 start
SQUEEZE = (0.5, 0.78)  # at level 0, a jump below the first is kept with at least the second probability

_ENVELOPE = np.array([level[:2] for level in LEVELS])
_FIRST = np.cumsum([0, *(len(level.pieces) for level in LEVELS)])
_PIECES = np.array(
    [(w, k, r, w * math.gamma(k + 0.5) / math.sqrt(8 * math.pi)) for level in LEVELS for w, k, r in level.pieces]
)


@jit(inner=True)
def remainder(x: float, level: int) -> float:
    """G(x) less the pieces of a level."""
    if x < 0.16:
        q = math.exp(-0.5 / x)
        rest = (-math.expm1(-HALF_PI2 * x) - 2.0 * q * (1.0 - q**3 + q**8)) / x
    else:
        q = math.exp(-HALF_PI2 * x)
        rest = q * (math.sqrt(8.0 * math.pi * x) * (1.0 + q**8 + q**24) - 1.0) / x
    for j in range(_FIRST[level], _FIRST[level + 1]):
        rest -= _PIECES[j, 0] * x ** int(_PIECES[j, 1]) * math.exp(-_PIECES[j, 2] * x)
    return rest


@jit(inner=True)
def draw_by_jumps(stream: Stream, b: float, c: float) -> float:
    """One draw of PG(b, c), for 0 ≤ c ≤ 10⁴⁰."""
    level = int(b >= SWITCHES[0]) + int(b >= SWITCHES[1])
    tilt = 0.5 * c * c
    spread = math.sqrt(0.5 / (tilt + HALF_PI2))
    total = inverse_gaussian(stream, spread * (2.0 / b)) * (0.5 * b * spread)
    for j in range(_FIRST[level], _FIRST[level + 1]):
        scale = 1.0 / (_PIECES[j, 2] + tilt)
        mass = b * _PIECES[j, 3] * math.sqrt(scale)
        for _ in range(int(_PIECES[j, 1])):
            mass *= scale
        count = poisson(stream, mass)
        if count:
            total += gamma(stream, count * (_PIECES[j, 1] + 0.5)) * scale
    height, decay = _ENVELOPE[level, 0], _ENVELOPE[level, 1]
    if level:
        spread = math.sqrt(0.5 / (decay + tilt))
    for _ in range(poisson(stream, 0.5 * b * height * spread)):
        x, u = (normal(stream) * spread) ** 2, uniform(stream)
        if (level == 0 and x < SQUEEZE[0] and u < SQUEEZE[1]) or u * height * math.exp(-decay * x) < remainder(
            x, level
        ):
            total += x
    return total

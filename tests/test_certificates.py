"""The inequalities that exactness rests on. docs/exactness.md says why they are enough."""

import numpy as np
import pytest
from mpmath import iv

from polyaglm.distribution import jumps, strips

H = iv.pi**2 / 2
FLAT, SWITCH, FAR = 0.005, 0.16, 12.0


def term(x, w, k, r, m):
    """w xᵏ exp(−rx − m/x) and its second derivative, as intervals."""
    if m == 0 and k >= 0:
        lower = [x ** (k - j) if k >= j else 0 for j in range(3)]
        return (
            w * iv.exp(-r * x) * each
            for each in (lower[0], k * (k - 1) * lower[2] - 2 * k * r * lower[1] + r * r * lower[0])
        )
    value = w * x ** iv.mpf(k) * iv.exp(-r * x - m / x)
    return value, value * ((k / x - r + m / x**2) ** 2 - k / x**2 - 2 * m / x**3)


def enclose(a, b, sign, others):
    """An interval that holds sign · R(x) + Σ others on [a, b], where R = G exp(π²x/2): the chord, and the most that
    the second derivative lets the function leave it. The terms left out of θ add less than 10⁻¹⁴."""
    whole = iv.mpf([a, b])
    if b <= SWITCH:  # (exp(Hx) − 1) / x = ∫ exp(sx) ds over [0, H]
        own = [(2 * (-1) ** n, -1, -H, n * n / 2) for n in (1, 2, 3) if a >= FLAT]
        ends = [sign * ((iv.exp(H * x) - 1) / x if x else H) for x in (a, b)]
        bend = H**3 / 3 * iv.exp(H * b) * iv.mpf([-1, 1])
    else:
        own = [(iv.sqrt(8 * iv.pi), -0.5, H * (j * j - 1), 0) for j in (1, 3, 5)] + [(-1, -1, 0, 0)]
        ends, bend = [0, 0], 0
    for w, *rest in [(sign * w, *rest) for w, *rest in own] + others:
        ends = [end + next(iter(term(iv.mpf(x), w, *rest))) for end, x in zip(ends, (a, b), strict=True)]
        bend += list(term(whole, w, *rest))[1]
    slack = abs(bend).b * (b - a) ** 2 / 8 + 1e-14
    return iv.mpf([min(end.a for end in ends), max(end.b for end in ends)]) + slack * iv.mpf([-1, 1])


def positive(sign, others, end=FAR):
    waiting = [(0.0, FLAT), (FLAT, SWITCH), (SWITCH, end)]
    while waiting:
        a, b = waiting.pop()
        found = enclose(a, b, sign, others)
        if not found.a > 0:
            if found.b < 0 or b - a < 1e-7:
                return False
            waiting += [(a, (a + b) / 2), ((a + b) / 2, b)]
    return True


def certified(level):
    pieces = [(w, k, r - H, 0) for w, k, r in level.pieces]
    envelope = (level.height, 0, level.decay - H, 0)
    # Past FAR, √x R(x) is between √(8π) − 1/√FAR and 5.1, √x times each piece falls, and the envelope does not.
    tails = all((k + 0.5) / r.a < FAR and r.a > 0 for _, k, r, _ in pieces) and level.decay <= np.pi**2 / 2
    tails &= sum(next(term(iv.mpf(FAR), *each)) for each in pieces) * iv.sqrt(FAR) < 4.7
    tails &= next(term(iv.mpf(FAR), *envelope)) * iv.sqrt(FAR) > 5.1
    return tails and positive(1, [(-w, *rest) for w, *rest in pieces]) and positive(-1, [*pieces, envelope])


@pytest.mark.parametrize("level", jumps.LEVELS)
def test_the_pieces_lie_under_the_jump_intensity_and_the_envelope_over_the_rest(level):
    assert certified(level)


def test_the_certificate_refuses_constants_that_are_slightly_wrong():
    level = jumps.LEVELS[2]
    (w, k, r), *rest = level.pieces
    assert not certified(level._replace(pieces=((w * 1.0001, k, r), *rest)))
    assert not certified(level._replace(height=level.height * 0.9))
    assert not certified(jumps.LEVELS[0]._replace(height=6.31))


def test_the_squeezes():
    end, chance = jumps.SQUEEZE
    assert positive(1, [(-chance * iv.mpf(jumps.LEVELS[0].height), 0, 0, 0)], end)
    assert (1 - iv.exp(-1 / iv.mpf(0.15)) / (1 - iv.exp(-1 / iv.mpf(0.15)))) ** 3 > 0.996  # Π(1 − qⁿ) ≥ 1 − Σqⁿ


@pytest.mark.parametrize("x", [1e-6, 0.03, 0.159, 0.161, 0.9, 6.0])
def test_the_compiled_remainder_is_the_certified_function(x):
    for number, level in enumerate(jumps.LEVELS):
        expected = enclose(x, x, 1, [(-w, k, r - H, 0) for w, k, r in level.pieces]) * iv.exp(-H * x)
        assert jumps.remainder.py_func(x, number) == pytest.approx(float(expected.mid), abs=1e-9)


def tilted(x, c):
    """PG(1, 0)'s density times exp(−c²x/2), from the defining series in extended precision."""
    x, odd = np.maximum(x, 1e-4).astype(np.longdouble), np.arange(1, 24, 2)[:, None]
    signed, pi = odd * (-1) ** (odd // 2), np.longdouble(np.pi)
    left = (signed * np.exp(-(odd**2) / (8 * x))).sum(axis=0) / np.sqrt(2 * pi * x**3)
    return np.where(x < 0.3, left, 2 * pi * (signed * np.exp(-((odd * pi) ** 2) * x / 2)).sum(axis=0)) * np.exp(
        -c * c * x / 2
    )


def test_every_strip_covers_the_density_and_its_squeeze_is_under_it():
    """The density is log-concave. So a strip's ends bound it, except near the peak, where chords bound it."""
    for cell, (table, area) in enumerate(zip(strips.TABLE, strips.AREA, strict=True)):
        c, edges, widths = cell / strips.CELLS_PER_UNIT, table[:, 0], np.diff(table[:, 0])
        at_edges, live = tilted(edges, c), widths > 0
        assert edges[0] == 0 and (widths >= 0).all() and not table[:-1, 1][~live].any() and table[-1, 1] == 0
        highest, peak = np.maximum(at_edges[:-1], at_edges[1:]), at_edges.argmax()
        before, middle, after = tilted(edges[peak] * np.array([1 - 1e-5, 1, 1 + 1e-5]), c)
        assert before < middle > after
        highest[peak - 1 : peak + 1] = middle * middle / min(before, after)
        assert (highest * widths < area).all()
        assert (table[:-1, 1] * area <= np.minimum(at_edges[:-1], at_edges[1:]) * widths).all()
        decay = np.pi**2 / 2 + c * c / 2
        assert 2 * np.pi * np.exp(-decay * edges[-1]) / decay < area

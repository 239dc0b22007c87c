"""The inequalities that exactness rests on. docs/exactness.md says why they are enough.

Constants are read from the source, and functions are run as compiled, so that what is proved is what draws.
"""

import mpmath as mp
import numba
import numpy as np
import pytest
from mpmath import iv

from polyaglm.distribution import jumps, stream, strips

H = iv.pi**2 / 2
FLAT, SWITCH, FAR = 0.005, 0.16, 12.0  # where the proof changes its form of θ; the source may switch elsewhere


@numba.njit
def compiled_remainder(x, level):
    return jumps.remainder(x, level)


@numba.njit
def compiled_density(x, rate):
    return strips.tilted_density(x, rate)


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


def test_the_squeeze_of_the_jumps():
    """Level 0 must have no pieces and decay at π²/2: the squeeze and the proposal's spread both assume it."""
    (end, chance), level = jumps.SQUEEZE, jumps.LEVELS[0]
    assert level.decay == np.pi**2 / 2 and not level.pieces
    assert positive(1, [(-chance * iv.mpf(level.height), 0, 0, 0)], end)


def test_the_squeeze_beyond_the_table():
    """Π (1 − qⁿ) ≥ 1 − Σ qⁿ, and each factor falls with x."""
    q = iv.exp(-1 / iv.mpf(strips.SQUEEZE_END))
    assert ((1 - q / (1 - q)) ** 3).a > strips.SQUEEZE_CHANCE


@pytest.mark.parametrize("number", range(len(jumps.LEVELS)))
def test_the_compiled_remainder_is_the_certified_function(number):
    pieces = [(-w, k, r - H, 0) for w, k, r in jumps.LEVELS[number].pieces]
    for x in np.r_[np.geomspace(1e-6, FAR, 40), np.linspace(0.05, 0.4, 71)].tolist():
        expected = enclose(x, x, 1, pieces) * iv.exp(-H * x)
        assert compiled_remainder(x, number) == pytest.approx(
            float(expected.mid), rel=0, abs=float(expected.delta) + 1e-14
        )


@pytest.mark.parametrize("number", range(len(jumps.LEVELS)))
def test_the_arrays_that_the_jumps_read_hold_the_certified_constants(number):
    """A piece's last column is its mass at a total rate of 1: ∫ w xᵏ exp(−x) / √(8πx) dx."""
    level, rows = jumps.LEVELS[number], jumps._PIECES[jumps._FIRST[number] : jumps._FIRST[number + 1]]
    assert tuple(jumps._ENVELOPE[number]) == (level.height, level.decay)
    for (w, k, r), row in zip(level.pieces, rows, strict=True):
        assert tuple(row[:3]) == (w, k, r) and k == int(k) >= 0
        assert row[3] == pytest.approx(float(w * mp.gamma(k + 0.5) / mp.sqrt(8 * mp.pi)), rel=1e-14)


def series(x):
    """PG(1, 0)'s density by its defining series, with digits and terms to spare for x ≤ 12."""
    with mp.workdps(60):
        x = mp.mpf(x)
        return sum((-1) ** (j // 2) * j * mp.exp(-j * j / (8 * x)) for j in range(1, 140, 2)) / mp.sqrt(
            2 * mp.pi * x**3
        )


def test_the_compiled_density_and_its_numpy_twin_are_the_defining_series():
    """To the rounding of the exponent. Each form is at its worst at the switch, so both sides of that are tried."""
    near_switch = strips.SWITCH * (1 + np.array([-1e-15, 0, 1e-15]))
    for x in np.r_[np.geomspace(2e-4, FAR, 100), np.linspace(0.05, 0.4, 71), near_switch].tolist():
        untilted = series(x)
        for rate in (0.0, 0.7, 32.0, 128.0):
            expected = float(untilted * mp.exp(-mp.mpf(rate) * x))
            rounding = 2 * np.finfo(float).eps * (4 + 0.125 / x + (np.pi**2 / 2 + rate) * x)
            for found in compiled_density(x, rate), strips._tilted_densities(np.array(x), np.array(rate)):
                assert found == pytest.approx(expected, rel=rounding, abs=1e-300)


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


@numba.njit
def compiled_draws(state, c, count):
    return np.array([strips.draw_unit(state, c) for _ in range(count)])


@numba.njit
def strip_proposals(state, count):
    """Each proposal's strip, and its place across and up that strip."""
    strip, across, up = np.empty(count, np.uint64), np.empty(count), np.empty(count)
    for i in range(count):
        word = stream.next_word(state)
        strip[i], across[i], up[i] = word % np.uint64(strips.STRIPS), stream.fraction(word), stream.uniform(state)
    return strip, across, up


@numba.njit
def inverse_gaussian_proposals(state, c, count):
    """Draws with mean 1/(2c) and shape ¼, which have the density x^(−3/2) exp(−1/(8x) − c²x/2), and a uniform each."""
    x, up, mean = np.empty(count), np.empty(count), 0.5 / c
    for i in range(count):
        x[i] = mean * stream.inverse_gaussian(state, 4 * mean)
        up[i] = stream.uniform(state)
    return x, up


def assert_draws_are(kept, c):
    np.testing.assert_allclose(compiled_draws(stream.new_stream(1), c, len(kept)), kept, rtol=1e-12)


@pytest.mark.parametrize("c", [0.0, 0.124, 1.37, 7.499, 15.999])
def test_the_draws_from_strips_are_those_of_plain_rejection(c):
    """On the same random numbers, with no squeeze. The tilts end their cells, where the extra tilt is greatest."""
    cell = int(c * strips.CELLS_PER_UNIT)
    edges, area = strips.TABLE[cell, :, 0], strips.AREA[cell]
    strip, across, up = strip_proposals(stream.new_stream(1), 50_000)
    decay, tail = np.pi**2 / 2 + (cell / strips.CELLS_PER_UNIT) ** 2 / 2, strip == len(edges) - 1
    width = np.r_[np.diff(edges), 0][strip]
    x = edges[strip] + np.where(tail, -np.log(across) / decay, across * width)
    reach = np.where(tail, np.exp(decay * (x - edges[-1])) / decay, width)  # the area over the envelope's height at x
    assert_draws_are(x[up * area < tilted(x, c) * reach], c)


@pytest.mark.parametrize("c", [16.0, 40.0, 2000.0, 3000.0])
def test_the_draws_beyond_the_table_are_those_of_plain_rejection(c):
    x, up = inverse_gaussian_proposals(stream.new_stream(1), c, 200_000)
    product = np.prod([-np.expm1(-n / x) for n in range(1, 20)], axis=0) ** 3
    assert_draws_are(x[up < product], c)

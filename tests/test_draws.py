import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import polyaglm as pg
from polyaglm.distribution import draws, stream
from polyaglm.study.audit import cdf_score

EDGES = [1 / 8, 1, 2.5, 8, 16]  # of table cells, and of the table
CASES = [(1, c * side) for c in EDGES for side in (1 - 1e-9, 1)] + [(1, 0), (1, -3.3), (1, 200)]
CASES += [(b, c) for b in (0.3, 0.999, 1.001, 2, 2.7, 12.999, 13, 60, 699.9, 700, 1e4, 10_001) for c in (0, 5)]
CASES += [(0.01, 1), (60, 40), (60, 1e-9), (30, 300), (1e6, 2)]


def cumulant(j, b, c):
    rates = 2 * np.pi**2 * (np.arange(1, 200_001) - 0.5) ** 2 + c * c / 2
    rest = 1 / (2 * np.pi**2 * 200_000) if j == 1 else 0
    return b * np.prod(np.arange(1, j)) * ((rates**-j).sum() + rest)


@pytest.mark.parametrize(("b", "c"), CASES)
def test_draws_match_cumulants_laplace_transform_and_cdf(b, c):
    """From b = 0.3 up, 4.5 standard errors of the mean are under 0.3% of it."""
    n = int(np.clip(2e6 / b, 400_000, 7e6))
    x, law = pg.random_polyagamma(b, c, size=n, random_state=CASES.index((b, c))), pg.PolyaGamma(b, c)
    gap, t = x - cumulant(1, b, c), 1 / law.mean()
    misses = [gap, gap**2 - cumulant(2, b, c), gap**2 * gap - cumulant(3, b, c), np.exp(-t * x) - law.laplace(t)]
    assert max(abs(each.mean()) / each.std() * np.sqrt(n) for each in misses) < 4.5
    assert cdf_score(law, x) < 4.5


@pytest.mark.parametrize(("b", "c"), [(1e-8, 0), (1e-8, 50), (1e-4, 3), (0.5, 1e6), (1e4, 1e9)])
def test_extreme_shapes_and_tilts_match_the_cdf(b, c):
    law = pg.PolyaGamma(b, c)
    assert cdf_score(law, law.rvs(500_000, 1)) < 4.5


@pytest.mark.parametrize("c", [0, 0.09, 0.11, 1, 2, 4, 7, 12, 30, 100])
def test_the_approximation_above_ten_thousand_is_within_1e_6(c):
    """Its cdf, by integrating the inverse Gaussian's over the gamma, against the exact one. It improves with b."""
    b = draws.LARGEST_EXACT
    first, shift, mean, variance = draws.matched_parts.py_func(c)
    law, (z, weights) = pg.PolyaGamma(b, c), np.polynomial.hermite_e.hermegauss(40)
    x = law.mean() + law.std() * np.linspace(-4, 4, 33)[:, None]
    parts = [stats.gamma(b, scale=first), stats.invgauss(variance / b, b * shift, b * b * mean / variance)]
    narrow, wide = sorted(parts, key=lambda part: part.std())
    points = narrow.mean() + narrow.std() * z
    weights = weights * narrow.pdf(points) * narrow.std() * np.exp(z * z / 2)
    assert np.abs(wide.cdf(x - points) @ weights - law.cdf(x[:, 0])).max() < 5e-7


@given(st.floats(1e-8, 1e12), st.floats(allow_nan=False, allow_infinity=False), st.integers(0, 2**32))
def test_any_finite_input_gives_a_finite_draw_that_ignores_the_sign_of_the_tilt(b, c, seed):
    x = pg.random_polyagamma(b, c, size=5, random_state=seed)
    assert np.isfinite(x).all() and (x >= 0).all()
    assert (x == pg.random_polyagamma(b, -c, size=5, random_state=seed)).all()


@pytest.mark.parametrize(("b", "c"), [(1e4, -2.1e14), (1, 1e39), (1, 1e41), (2.5, 1e300), (1e7, 1e30)])
def test_a_huge_tilt_gives_about_b_over_twice_it(b, c):
    np.testing.assert_allclose(pg.random_polyagamma(b, c, size=100, random_state=0), b / 2 / abs(c), rtol=1e-6)


@pytest.mark.parametrize(
    ("h", "z", "name"),
    [(0, 1, "h"), (-1.0, 1, "h"), (np.nan, 0, "h"), (1, np.nan, "z"), (1, [0, np.inf], "z"), ("a", 0, "h")],
)
def test_bad_parameters_are_named(h, z, name):
    with pytest.raises(ValueError, match=rf"\b{name}\b"):
        pg.random_polyagamma(h, z)


def test_any_kind_of_array_gives_the_draws_of_its_float64_copy():
    z = np.arange(24.0).reshape(4, 6)
    frozen = z.copy()
    frozen.flags.writeable = False
    expected = pg.random_polyagamma(2, z, random_state=1)
    for same in (z.astype(int), z.astype(np.float32), np.asfortranarray(z), z.repeat(2, 1)[:, ::2], frozen, z.tolist()):
        assert (pg.random_polyagamma(np.int8(2), same, random_state=1) == expected).all()


def test_numpy_habits():
    assert isinstance(pg.random_polyagamma(), float)
    assert pg.random_polyagamma([[1], [2]], [0, 1, 2], size=(5, 2, 3)).shape == (5, 2, 3)
    assert pg.random_polyagamma(size=0).shape == (0,)
    assert pg.random_polyagamma(1, 2, random_state=3) == pg.random_polyagamma(1, 2, size=1, random_state=3)[0]
    z = np.arange(6.0)
    expected = pg.random_polyagamma(1, z, random_state=0)
    for out in (np.empty(6), np.empty(12)[::2], np.empty(6, np.float32), z):
        assert pg.random_polyagamma(1, z, out=out, random_state=0) is out
        np.testing.assert_allclose(out, expected, rtol=1e-6)
    for options in ({"size": 4}, {"out": np.empty(3, int)}, {"size": 3, "out": np.empty(4)}):
        with pytest.raises(ValueError, match=r"size|out"):
            pg.random_polyagamma([1, 2, 3], **options)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, np.random.MT19937])
def test_a_generator_is_advanced(make):
    source = make(5)
    first, second = (pg.random_polyagamma(random_state=source) for _ in range(2))
    assert first != second and first == pg.random_polyagamma(random_state=make(5))


def test_threads_do_not_change_the_draws_and_blocks_differ():
    one, many = (pg.random_polyagamma(1, 1, size=4 * draws.BLOCK, random_state=7, threads=k) for k in (1, 3))
    assert (one == many).all()
    assert np.abs(np.corrcoef(one.reshape(4, -1))[np.triu_indices(4, 1)]).max() < 4.5 / np.sqrt(draws.BLOCK)


def test_scalar_calls_are_independent(rng):
    x = np.array([pg.random_polyagamma(1, 0, random_state=rng) for _ in range(50_000)])
    assert stats.kstest(x, pg.PolyaGamma(1, 0).cdf).pvalue > 1e-5


def test_a_user_can_draw_from_compiled_code():
    draw = pg.draw_polyagamma

    @numba.njit
    def mean(state, n):
        return sum([draw(state, 2.7, 0) for _ in range(n)]) / n

    assert abs(mean(pg.new_stream(0), 100_000) - 0.675) < 4.5 * np.sqrt(0.1125 / 100_000)


@numba.njit
def raw_draws(state, shape, mean):
    out = np.empty((3, 1_000_000))
    for i in range(out.shape[1]):
        out[0, i], out[1, i], out[2, i] = stream.normal(state), stream.gamma(state, shape), stream.poisson(state, mean)
    return out, stream.next_word(state)


@pytest.mark.parametrize(("shape", "mean"), [(0.5, 0.4), (1.0, 15.9), (1.5, 16.0), (900.0, 1030.0)])
def test_the_textbook_draws_underneath(shape, mean):
    found = raw_draws(pg.new_stream(1), shape, mean)[0]
    for values, law in zip(found, (stats.norm(), stats.gamma(shape), stats.poisson(mean)), strict=True):
        edges = np.unique(law.ppf(stats.norm.cdf(np.linspace(-4, 4, 41))))
        counts = np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1)
        assert stats.chisquare(counts, len(values) * np.diff(np.r_[0, law.cdf(edges), 1])).pvalue > 1e-5


def test_the_stream_is_sfc64():
    state, reference = pg.new_stream(3), np.random.SFC64()
    reference.state = reference.state | {"state": {"state": state.copy()}}
    step = numba.njit(lambda each: stream.next_word(each))
    assert [step(state) for _ in range(20)] == reference.random_raw(20).tolist()

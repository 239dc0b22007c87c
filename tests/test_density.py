from pathlib import Path

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

import polyaglm as pg


def assert_logs(found, expected):
    np.testing.assert_array_less(np.abs(found - expected), 1e-9 * np.maximum(1, np.abs(expected)))


def test_reference_values():
    """tests/data/density.csv holds the alternating series, summed in 400 digits."""
    table = pd.read_csv(Path(__file__).parent / "data/density.csv")
    for name in ("logpdf", "logcdf", "logsf"):
        assert_logs(getattr(pg.PolyaGamma(table.b, table.c), name)(table.x), table[name].to_numpy())
    assert pg.PolyaGamma(100, 0).logpdf(25.80653973) == pytest.approx(-1.7473282891, abs=1e-9)


def series(x, b, c, with_cdf):
    """The log density, and if asked the log cdf and log survival function, from the alternating series."""
    x, b, c = mp.mpf(x), mp.mpf(b), mp.mpf(c)
    pdf = cdf = n = 0
    weight = (2 * mp.cosh(c / 2)) ** b
    while True:
        h = n + b / 2
        term = weight * h / mp.sqrt(2 * mp.pi * x**3) * mp.exp(-h * h / (2 * x) - c * c * x / 2)
        pdf += term
        for s in (-1, 1) if with_cdf else ():
            cdf += weight * mp.exp(s * c * h) * mp.erfc((h + s * c * x) / mp.sqrt(2 * x)) / 2
        if h > c * x and abs(term) < mp.eps * abs(pdf):
            return [float(mp.log(each)) for each in ((pdf, cdf, 1 - cdf) if with_cdf else (pdf,))]
        weight *= -(n + b) / (n + 1)
        n += 1


def tails_by_quadrature(law, x):
    """For large b, where mpmath's erfc is too slow: the density, checked beside this, integrated each way."""
    nodes, weights = np.polynomial.legendre.leggauss(400)
    ends = max(min(x, law.mean()) - 12 * law.std(), 0), max(x, law.mean()) + 20 * law.std()
    return [logsumexp(law.logpdf(x + (end - x) * (nodes + 1) / 2), b=weights * abs(end - x) / 2) for end in ends]


@pytest.mark.parametrize("b", [0.01, 0.7, 5, 33, 201, 1000])
@pytest.mark.parametrize("c", [0, 3, 45])
def test_both_far_tails_against_mpmath(b, c):
    law = pg.PolyaGamma(b, c)
    for x in [*law.ppf([1e-60, 1e-4, 0.45, 0.99, 1 - 1e-5]), 1.5 * law.ppf(1 - 1e-9)]:
        with mp.workdps(60 + int(0.7 * b * (c < 10) - law.logsf(x) / 2)):
            expected = series(x, b, c, b < 100) + (tails_by_quadrature(law, x) if b > 100 else [])
        assert_logs(np.array([law.logpdf(x), law.logcdf(x), law.logsf(x)]), np.array(expected))


@pytest.mark.parametrize("b", [0.01, 3, 60, 1e4, 1e6])
@pytest.mark.parametrize("c", [0, 6, 1000])
def test_logs_are_finite_and_monotone_across_every_switch(b, c):
    law = pg.PolyaGamma(b, c)
    x = law.mean() * np.exp(np.linspace(-30, 40, 6001))
    assert np.isfinite(law.logpdf(x)).all()
    assert (np.diff(law.logcdf(x)) > -1e-12).all() and (np.diff(law.logsf(x)) < 1e-12).all()


@given(st.floats(-2, 4), st.floats(-300, 300), st.floats(1e-12, 1 - 1e-12))
def test_ppf_inverts_the_cdf(log_b, c, q):
    law = pg.PolyaGamma(10**log_b, c)
    x = law.ppf(q)
    assert (law.cdf(x) / q if q < 0.5 else law.sf(x) / (1 - q)) == pytest.approx(1, abs=1e-8)


def test_edges_and_broadcasting():
    law, x = pg.PolyaGamma(2, 1), [-1, 0, np.inf, np.nan]
    np.testing.assert_array_equal(
        [law.pdf(x), law.cdf(x), law.sf(x)], [[0, 0, 0, np.nan], [0, 0, 1, np.nan], [1, 1, 0, np.nan]]
    )
    np.testing.assert_array_equal(law.ppf([0, 1, -0.1, 2]), [0, np.inf, np.nan, np.nan])
    assert pg.PolyaGamma([[1], [2]], [0, 1, 2]).cdf(np.ones((4, 1, 1))).shape == (4, 2, 3)
    for b, c, name in ((0, 1, "b"), (np.nan, 1, "b"), (1, np.nan, "c")):
        with pytest.raises(ValueError, match=rf"\b{name}\b"):
            pg.PolyaGamma(b, c)
    with pytest.raises(ValueError, match="equal b"):
        law.kl(pg.PolyaGamma(3, 1))


SIZES = [1e-200, 1e-9, 1e-3, 0.999, 1.001, 40, 800, 1e15, 1e100]


@pytest.mark.parametrize("c", SIZES)
def test_closed_forms_are_stable(c):
    law = pg.PolyaGamma(2.7, -c)
    with mp.workdps(700):
        u = mp.mpf(c) / 2
        lam = mp.tanh(u) / (4 * u)
        assert law.mean() == pytest.approx(float(2.7 * lam), rel=1e-13, abs=0)
        assert law.var() == pytest.approx(
            float(2.7 * (mp.tanh(u) - u * mp.sech(u) ** 2) / (16 * u**3)), rel=1e-12, abs=0
        )
        for t in (-4.9, 0, 1e-8, 3, c):
            expected = mp.log((mp.cosh(u) / mp.cosh(mp.sqrt(u * u + mp.mpf(t) / 2))).real) * 2.7
            assert law.laplace(t) == pytest.approx(float(mp.exp(expected)), rel=1e-11)
        for other in (0, 0.5, 3, c * 1.01):
            v = mp.mpf(other) / 2
            expected = 2.7 * (mp.log(mp.cosh(u) / mp.cosh(v)) - 2 * (u * u - v * v) * lam)
            assert law.kl(pg.PolyaGamma(2.7, other)) == pytest.approx(float(expected), rel=1e-10, abs=1e-14)


def test_known_moments():
    assert (pg.PolyaGamma(2.7, 0).mean(), pg.PolyaGamma(2.7, 0).var()) == pytest.approx((0.675, 0.1125))
    assert pg.PolyaGamma(1, 200).mean() == pytest.approx(0.0025)
    assert pg.PolyaGamma(1, 0).laplace(-5) == np.inf


@given(st.floats(-1e100, 1e100), st.floats(-1e100, 1e100))
def test_the_bounds_hold_and_touch(psi, xi):
    softplus = np.logaddexp(0, psi)
    assert pg.softplus_bound(psi, xi) >= softplus == pytest.approx(pg.softplus_bound(psi, -psi))
    assert 0 <= pg.sigmoid_bound(psi, xi) <= np.exp(-np.logaddexp(0, -psi))

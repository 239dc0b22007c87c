"""Penalised splines, s(x), against the curves that made the data and against quadrature."""

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import polyaglm as pg

GRID = pd.DataFrame({"x": np.linspace(0.02, 0.98, 49)})
CURVES = {
    "wave": lambda x: np.sin(2 * np.pi * x),
    "bump": lambda x: 2 * np.exp(-(((x - 0.4) / 0.15) ** 2)) - 0.5,
    "plateau": lambda x: 1 - 2.5 * np.exp(-5 * x),
}
wave, bump, plateau = CURVES.values()


def outcomes(rng, eta, family="binomial"):
    if family == "binomial":
        return rng.binomial(1, expit(eta))
    return rng.poisson(np.exp(eta) * (1 if family == "poisson" else rng.gamma(4, 1 / 4, len(eta))))


def simulated(rng, curve=wave, n=600, family="binomial"):
    x = rng.random(n)
    return pd.DataFrame({"x": x, "y": outcomes(rng, curve(x), family)})


def link(formula, table, new=GRID, **options):
    return pg.Model(formula, table, **options).approximate(seed=0).predict(new, kind="link")


def smooth_of(formula, table, **options):
    return pg.Model(formula, table, **options).spec.encoder.random[0]


def columns_of(term, table):
    return term.rows(table, table)


def assert_recovers(found, truth, within):
    assert np.sqrt(np.mean((found["mean"] - truth) ** 2)) < within
    assert (np.abs(found["mean"] - truth) < found["upper"] - found["lower"]).all()  # about four sds


def assert_same(found, expected):
    """To a quarter of a posterior sd, which leaves room for Monte Carlo error."""
    sd = (expected["upper"] - expected["lower"]).to_numpy() / 3.92
    assert np.abs((found["mean"].to_numpy() - expected["mean"].to_numpy()) / sd).max() < 0.25
    np.testing.assert_allclose((found["upper"] - found["lower"]) / 3.92, sd, rtol=0.2)


@pytest.mark.parametrize(
    ("family", "method"),
    [("binomial", "sample"), ("binomial", "approximate"), ("poisson", "sample"), ("negative_binomial", "approximate")],
)
def test_intervals_cover_the_curves(rng, family, method):
    """Averaged along a fixed curve, such intervals cover at about their level or a little above (Nychka, 1988)."""
    shares, options = [], {"draws": 400, "chains": 1} if method == "sample" else {}
    for seed, curve in enumerate(list(CURVES.values()) * 12):
        model = pg.Model("y ~ s(x)", simulated(rng, curve, 400, family), family)
        found, truth = getattr(model, method)(seed=seed, **options).predict(GRID, kind="link"), curve(GRID.x)
        shares.append(truth.between(found["lower"], found["upper"]).mean())
    coverage, error = np.mean(shares), np.std(shares, ddof=1) / np.sqrt(len(shares))
    assert 0.95 - 3 * error < coverage < 0.97 + 3 * error


@pytest.mark.parametrize("term", ["s(x)", "s(x, k=3)", "s(x, k=7)", "s(x, period=2.5)"])
def test_the_penalty_is_the_integral_of_the_squared_second_derivative(rng, term):
    """Σ u² is proportional to ∫ f″² for every u just if the basis's ∫ bᵢ″ bⱼ″ is a multiple of the identity."""
    table = simulated(rng).assign(x=rng.gamma(3, 1, 600))
    ends = (0, 2.5) if "period" in term else (table.x.min(), table.x.max())
    x, step = np.linspace(*ends, 40_001, retstep=True)
    x = np.r_[x[0] - step, x, x[-1] + step]
    second = np.diff(columns_of(smooth_of(f"y ~ {term}", table), pd.DataFrame({"x": x})), 2) / step**2
    gram = np.trapezoid(second[:, None] * second, dx=step)
    np.testing.assert_allclose(gram / gram[0, 0], np.eye(len(gram)), atol=1e-3)


def test_the_sd_is_the_size_of_what_a_line_leaves(rng):
    table = simulated(rng).assign(x=rng.lognormal(size=600))
    basis = columns_of(smooth_of("y ~ s(x)", table), table)
    assert (basis**2).sum(axis=0).mean() == pytest.approx(1)
    np.testing.assert_allclose(basis @ np.vander(table.x, 2), 0, atol=1e-8)


def test_a_straight_truth_gives_a_straight_fit(rng):
    table = simulated(rng, lambda x: 3 * x - 1, 3000)
    curved, straight = link("y ~ s(x)", table), link("y ~ x", table)
    assert np.abs(curved["mean"] - straight["mean"]).max() < 0.15
    assert_recovers(curved, 3 * GRID.x - 1, 0.12)


@pytest.mark.parametrize("values", [["a", "b", "c"], [False, True], [1990, 2020]])
def test_each_level_of_by_has_its_curve(rng, values):
    x, code = rng.random(3000), rng.integers(len(values), size=3000)
    eta = np.choose(code, [curve(x) for curve in CURVES.values()])
    table = pd.DataFrame({"x": x, "site": np.array(values)[code], "y": outcomes(rng, eta, "poisson")})
    fit = pg.Model("y ~ s(x, by=site)", table, "poisson").approximate(seed=0)
    for value, curve in zip(values, CURVES.values(), strict=False):
        assert_recovers(fit.predict(GRID.assign(site=value), kind="link"), curve(GRID.x), 0.15)


def test_a_number_as_by_has_a_slope_that_varies(rng):
    x, dose = rng.random(2000), rng.normal(size=2000)
    table = pd.DataFrame({"x": x, "dose": dose, "y": outcomes(rng, 0.5 + dose * wave(x), "poisson")})
    fit = pg.Model("y ~ s(x, by=dose)", table, "poisson").approximate(seed=0)
    for value in (-1.0, 0.0, 1.0):
        assert_recovers(fit.predict(GRID.assign(dose=value), kind="link"), 0.5 + value * wave(GRID.x), 0.12)


@pytest.mark.parametrize("unit", [1e-5, 1e5])
def test_the_units_of_by_do_not_matter(rng, unit):
    x, dose = rng.random(800), rng.normal(size=800)
    table, new = pd.DataFrame({"x": x, "dose": dose, "y": outcomes(rng, 2 * dose * wave(x))}), GRID.assign(dose=1.0)
    found = link("y ~ s(x, by=dose)", table.assign(dose=dose * unit), new.assign(dose=unit))
    assert_same(found, link("y ~ s(x, by=dose)", table, new))


def test_each_class_has_its_curve(rng):
    x = rng.random(2000)
    y = (np.column_stack([0 * x, wave(x), bump(x)]) + rng.gumbel(size=(2000, 3))).argmax(axis=1)
    found = link("y ~ s(x)", pd.DataFrame({"x": x, "y": np.array(list("abc"))[y]}), family="multinomial")
    for label, curve in (("b", wave), ("c", bump)):
        assert_recovers(found.xs(label, axis=1, level=1), curve(GRID.x), 0.25)


def test_a_cycle_repeats(rng):
    hour = rng.uniform(0, 72, 1500)
    table = pd.DataFrame({"x": hour, "y": outcomes(rng, wave(hour / 24), "poisson")})
    fit = pg.Model("y ~ s(x, period=24)", table, "poisson").approximate(seed=0)
    day, *others = (fit.predict(24 * (GRID + shift), kind="link") for shift in (0, 1, -3, 1000))
    assert_recovers(day, wave(GRID.x), 0.1)
    for other in others:
        np.testing.assert_allclose(other, day, atol=1e-8)


def test_a_trend_and_two_cycles_of_one_date(rng, tmp_path):
    day = np.arange(1500)
    eta = 2 + bump(day / 1500) / 2 + wave(day / 365.25) / 2 + wave(day / 7) / 4
    table = pd.DataFrame({"date": pd.date_range("2019-01-01", periods=1500), "y": outcomes(rng, eta, "poisson")})
    formula = "y ~ s(date, k=8) + s(date, period=365.25, k=6) + s(date, period=7, k=6)"
    fit = pg.Model(formula, table, "poisson").approximate(seed=0)
    assert_recovers(fit.predict(kind="link"), eta, 0.06)
    names = ["sd(s(date))", "sd(s(date, period=365.25))", "sd(s(date, period=7))"]
    assert [name for name in fit.summary().index if name.startswith("sd")] == names
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(pg.load(tmp_path / "fit.nc").predict(table), fit.predict(table))


@pytest.mark.parametrize(
    "change",
    [
        lambda x: 1990 + 30 * x,
        lambda x: 1e-9 * x,
        lambda x: 1.7e9 - 1e4 * x,
        lambda x: pd.Timestamp("2020-01-01") + pd.to_timedelta(1000 * x, unit="D"),
    ],
    ids=["years", "tiny", "reversed", "dates"],
)
def test_the_origin_and_units_of_x_do_not_matter(rng, change):
    table = simulated(rng)
    found = link("y ~ s(x)", table.assign(x=change(table.x)), GRID.assign(x=change(GRID.x)))
    assert_same(found, link("y ~ s(x)", table))


def test_counts_equal_their_rows(rng):
    table = simulated(rng, n=1500).assign(x=lambda t: (t.x**2).round(2))
    totals = table.groupby("x", as_index=False).agg(y=("y", "sum"), n=("y", "size"))
    basis, expected = columns_of(smooth_of("y ~ s(x)", table), GRID), link("y ~ s(x)", table)
    for data, options in ((totals, {"trials": "n"}), (table.value_counts().reset_index(), {"weights": "count"})):
        np.testing.assert_allclose(columns_of(smooth_of("y ~ s(x)", data, **options), GRID), basis, atol=1e-9)
        assert_same(link("y ~ s(x)", data, **options), expected)


def test_beyond_the_data_the_curve_follows_its_tangent(rng):
    table = simulated(rng)
    fit = pg.Model("y ~ s(x)", table).approximate(seed=0)
    for end, way in ((table.x.min(), -1), (table.x.max(), 1)):
        x = end + way * np.array([-1e-4, 0, 0.1, 1, 10])
        slopes = np.diff(fit.predict({"x": x}, kind="link")["mean"]) / np.diff(x)
        np.testing.assert_allclose(slopes, slopes[0], rtol=1e-4)


@pytest.mark.parametrize("term", ["s(x)", "s(x, k=6, by=site)", "s(x, k=6, by=dose)", "s(x, period=1)"])
def test_dask_agrees_with_pandas(rng, term):
    table = simulated(rng, n=2000).assign(site=rng.choice(["a", "b"], 2000), dose=rng.normal(size=2000))
    table, new = table.sort_values("x", ignore_index=True), GRID.assign(site="b", dose=1.0)
    lazy, formula = dd.from_pandas(table, npartitions=3), f"y ~ {term}"
    np.testing.assert_allclose(*(columns_of(smooth_of(formula, each), new) for each in (lazy, table)), atol=1e-9)
    assert_same(link(formula, lazy, new), link(formula, table, new))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("s(site)", "needs numbers or dates, but 'site' holds labels"),
        ("s(C(patients))", "holds labels"),
        ("s(treated)", "needs 3 distinct values, but has 2"),
        *[(f"s(age, k={k})", "k must be a whole number from 3 to 200") for k in (2, 201, 4.5, "'ten'")],
        *[(f"s(age, period={each})", "period must be a positive number") for each in (0, -1, "'year'")],
        ("s(age, bs='cr')", "argument of s.*'bs'"),
        ("s(age, years)", "needs one variable"),
        ("s()", "needs one variable"),
        ("s(age):treated", "on its own.*by="),
        ("(s(age) | centre)", "on its own.*by="),
        ("s(age, k=5) + s(age, k=8)", "drop a repeated term"),
    ],
)
def test_bad_terms_are_refused(trial, terms, message):
    with pytest.raises(ValueError, match=message):
        pg.Model(f"y ~ {terms}", trial)


def test_the_effect_is_drawn_as_a_curve(rng):
    figure = pg.Model("y ~ s(x)", simulated(rng, n=2000)).approximate(seed=0).plot.effect("x")
    (line,), (_band,) = figure.axes[0].lines, figure.axes[0].collections
    x, y = line.get_data()
    plt.close(figure)
    assert len(x) >= 40
    np.testing.assert_allclose(y, expit(wave(x)), atol=0.1)


def test_the_default_grid_resolves_a_short_cycle(rng):
    table = pd.DataFrame({"day": np.arange(365), "y": rng.integers(0, 2, 365)})
    grid = pg.Model("y ~ s(day, k=5) + s(day, period=7, k=4)", table).approximate("cavi").effect("day").index
    assert np.diff(grid).max() < 1


def test_the_slope_beside_a_cycle_is_the_trends(rng):
    """The days start in a trough and end on a peak, which the slope of the whole curve would count."""
    day = np.arange(74)
    table = pd.DataFrame({"day": day, "y": rng.poisson(np.exp(6 - 0.002 * day - 0.5 * np.cos(2 * np.pi * day / 7)))})
    fit = pg.Model("y ~ day + s(day, period=7)", table, family="poisson").approximate("cavi", seed=0)
    assert len(fit.spec.encoder.random[0].levels) == 6  # seven days show three harmonics
    slope = fit.effects().loc["day: per unit"]
    assert slope["mean"] == pytest.approx(-0.002 * table.y.mean(), abs=3 * slope["sd"]) and slope["sd"] < 0.2
    alone = pg.Model("y ~ s(day, period=7)", table, family="poisson").approximate("cavi", seed=0)
    assert " vs " in alone.effects().index[0]
    with pytest.raises(ValueError, match="same point of the cycle"):
        pg.Model("y ~ s(day, period=1)", table, family="poisson")

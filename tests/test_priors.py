"""The default priors on raw columns, and the notes on what only the prior holds."""

import numpy as np
import pandas as pd
import pytest
from judges import assert_same, cavi, maximum_likelihood
from scipy import sparse
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import polyaglm as pg
from polyaglm.estimators import LogisticClassifier
from polyaglm.study.datasets import dataset


def assert_is_maximum_likelihood(fit, name, X, y):
    """The coefficient called `name` against the last of X's."""
    (*_, estimate), (*_, error) = maximum_likelihood(np.column_stack([np.ones(len(y)), *X]), y)
    found = fit.summary().loc[name]
    assert abs(found["mean"] - estimate) < 0.2 * error and found["sd"] == pytest.approx(error, rel=0.06)
    assert not fit.notes


@pytest.mark.parametrize("method", ["sample", "approximate"])
def test_an_interaction_with_calendar_years(method):
    table = dataset("carData/Arrests")
    fit = getattr(pg.Model("released ~ colour * year", table), method)(seed=0)
    white, year = table.colour == "White", table.year - 2000
    assert_is_maximum_likelihood(fit, "colour[T.White]:year", [white, year, white * year], table.released == "Yes")


@pytest.mark.parametrize("square", ["I(year ** 2)", "I(year * year)", "square(year)", "I((year - 0) ** 2 / 1)"])
def test_the_square_of_calendar_years(square, rng):
    x = rng.integers(-10, 10, 2000)
    y = rng.random(2000) < expit(1 - 0.03 * x**2)
    fit = pg.Model(f"y ~ {square} + year", {"y": y, "year": x + 2015}).approximate(seed=0)
    assert_is_maximum_likelihood(fit, square, [x, x**2], y)


def test_the_cube_of_a_timestamp_keeps_its_digits(rng):
    x = rng.integers(-300, 300, 2000)
    table = pd.DataFrame({"y": rng.random(2000) < expit((x / 150) ** 3 - x / 100), "t": x + 1.7e9})
    fit = pg.Model("y ~ t + I(t ** 2) + I(t ** 3)", table).approximate(seed=0)
    assert_is_maximum_likelihood(fit, "I(t ** 3)", [x, x**2, x**3], table.y)
    assert_same(fit.predict(table), pg.Model("y ~ poly(t, 3)", table).approximate(seed=0).predict(table), 1e-5)


@pytest.mark.parametrize("dated", [False, True])
def test_an_interaction_with_old_ages_or_dates(dated, rng):
    x, male = rng.normal(0, 5, 800).round(), rng.random(800) < 0.5
    y = rng.random(800) < expit(0.15 * male * x)
    age = pd.Timestamp("2021-06-01") + pd.to_timedelta(x, "D") if dated else x + 75
    fit = pg.Model("y ~ sex * age", {"y": y, "sex": np.where(male, "m", "f"), "age": age}).approximate(seed=0)
    assert_is_maximum_likelihood(fit, "sex[T.m]:age", [male, x, male * x], y)


@pytest.fixture
def trends(rng):
    g, x = np.arange(40).repeat(12), np.tile(np.arange(12) - 5.5, 40)
    eta = rng.normal(0, 0.5, 40)[g] + rng.normal(0.05, 0.18, 40)[g] * x
    return pd.DataFrame({"y": rng.binomial(10, expit(eta)), "g": g, "year": x + 2015.5})


def test_correlated_slopes_on_calendar_years_are_reported_in_years(trends):
    raw, centred = (
        pg.Model("y ~ year + (1 + year | g)", each, trials=10).sample(300, seed=0)
        for each in (trends, trends.assign(year=trends.year - 2015.5))
    )
    assert raw.summary().loc["sd(year|g)", "lower"] < 0.18 < raw.summary().loc["sd(year|g)", "upper"]
    assert_same(raw.predict(), centred.predict())
    _, slope, level, sd, cor = centred.draws().to_numpy().T
    at_zero = np.sqrt(level**2 - 2 * 2015.5 * cor * level * sd + 2015.5**2 * sd**2)
    assert_same(raw.draws().iloc[:, 1:], np.transpose([slope, at_zero, sd, (cor * level - 2015.5 * sd) / at_zero]))
    own, slopes = centred.group_effects()["mean"].to_numpy().reshape(-1, 2).T
    assert_same(raw.group_effects()["mean"], np.column_stack([own - 2015.5 * slopes, slopes]).ravel())


def test_a_prior_on_an_sd_is_in_the_users_units(trends):
    for name in ("sd(1|g)", "sd(year|g)"):
        model = pg.Model("y ~ (1 + year | g)", trends[:60], trials=10, prior={name: 0.3})
        assert_same(model.sample_prior(50, seed=0).draws()[name], np.full(50, 0.3))
        assert bool(model.spec.notes) == (name == "sd(1|g)")
        assert ("at the mean" in model.spec.priors["sd(1|g)"]) == (name == "sd(year|g)")


@pytest.mark.parametrize("regions", [5, 250])
def test_rare_cases_without_an_intercept(regions, rng):
    table = pd.DataFrame({"region": np.arange(regions).repeat(4).astype(str), "people": 300_000})
    table["cases"] = rng.poisson(3, len(table))
    bare, usual = (
        cavi(f"cases ~ {start} + C(region) + offset(log(people))", table, family="negative_binomial") for start in "01"
    )
    assert_same(bare.predict(table), usual.predict(table))
    assert np.exp(bare.summary()["mean"][:regions].mean()) == pytest.approx(1e-5, rel=0.3)


@pytest.mark.parametrize("name", ["sex[T.m]", "age", "sex[T.m]:age", "Intercept"])
def test_a_named_prior_holds_in_the_users_units_and_the_others_stay_wide(name, rng):
    table = pd.DataFrame({"y": 1, "sex": rng.choice(["f", "m"], 200), "age": rng.normal(75, 5, 200)})
    draws = pg.Model("y ~ sex * age", table, prior={name: pg.Normal(2, 0.5)}).sample_prior(8000, seed=0).draws()
    assert (draws[name].mean(), draws[name].std()) == pytest.approx((2, 0.5), abs=0.025)
    assert name == "sex[T.m]:age" or draws["sex[T.m]:age"].std() > 0.9


def test_the_prior_is_on_each_columns_residual(rng):
    x, z = rng.lognormal(size=(2, 300))
    draws = pg.Model("y ~ x * z", {"y": 1, "x": x, "z": z}).sample_prior(20_000, seed=0).draws()
    lower = np.column_stack([x**0, x, z])
    explained = np.linalg.lstsq(lower, x * z)[0]
    parts = [draws["x:z"] * np.std(x * z - lower @ explained), (draws["x"] + explained[1] * draws["x:z"]) * x.std()]
    np.testing.assert_allclose(np.cov(parts), 2.5**2 * np.eye(2), atol=0.25)


def test_a_classifier_after_a_transformer_that_went_sparse(rng):
    table = pd.DataFrame({"shop": rng.integers(0, 100, 3000), "year": rng.integers(2010, 2021, 3000)})
    y = rng.random(3000) < expit(0.3 * (table.year - 2015))
    fits = []
    for threshold in (0, 1):
        columns = make_column_transformer(
            (OneHotEncoder(), ["shop"]), remainder="passthrough", sparse_threshold=threshold
        )
        fits.append(make_pipeline(columns, LogisticClassifier(method="cavi")).fit(table, y))
    assert fits[1][-1].fit_.spec.encoder.sparse_names
    assert fits[1][-1].fit_.summary()["mean"].iloc[-1] == pytest.approx(0.3, abs=0.05)
    assert_same(*(each.predict_proba(table) for each in fits), 2e-3)  # the sparse fit predicts from draws


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, pd.DataFrame])
def test_all_of_a_factors_dummies_serve_as_an_intercept(form, rng):
    shop, year = np.arange(2100) % 70, rng.integers(2010, 2021, 2100)
    y = rng.random(2100) < expit(0.3 * (year - 2015))
    fit = pg.Model.from_arrays(X := form(np.column_stack([year, np.eye(70)[shop]])), y).approximate("cavi", seed=0)
    expected = cavi("y ~ 0 + C(shop) + year", {"y": y, "shop": shop, "year": year})
    assert_same(fit.predict(X, kind="link")["mean"], expected.predict(kind="link")["mean"], 1e-4)
    assert_same(np.roll(fit.summary()["mean"], -1), expected.summary()["mean"], 1e-4)


def test_hand_made_dummies_serve_as_an_intercept(trial):
    table = trial.assign(other=1 - trial.treated, age=trial.age + 2000)
    expected = cavi("y ~ treated + age + I(years > 1)", table).predict()
    for right in ("other + treated + age + I(years > 1)", "other + age + I(years > 1) + treated"):
        assert_same(cavi(f"y ~ 0 + {right}", table).predict(), expected)


def test_levels_beside_one_with_a_prior_have_an_intercepts():
    table = {"region": list("abc") * 4, "people": [300_000] * 12, "cases": [3] * 12}
    options = {"family": "negative_binomial", "prior": {"region[a]": pg.Normal(-11.5, 1)}}
    fit = cavi("cases ~ 0 + region + offset(log(people))", table, **options)
    assert fit.predict()["mean"].between(2, 5).all()


def test_a_rare_reference_level_that_the_prior_moves_is_noted():
    table = dataset("datasets/esoph").eval("n = ncases + ncontrols")
    assert "rare reference level" in pg.Model("ncases ~ agegp", table, trials="n").sample(seed=1).notes[0]
    assert not pg.Model("ncases ~ C(agegp, reference='55-64')", table, trials="n").sample(seed=1).notes


def test_every_separated_direction_is_named():
    fit = pg.Model("Survived ~ Class * Age + Sex", dataset("datasets/Titanic"), weights="Freq").sample(seed=1)
    assert "'Age[T.Child]'" in fit.notes[-1] and "'Class[T.3rd]:Age[T.Child]'" in fit.notes[-1]


def test_intervals_cover_an_extreme_dispersion(rng):
    covered = 0
    for _ in range(40):
        y = rng.poisson(rng.gamma(0.02, 5 / 0.02, 200))
        row = pg.Model("y ~ 1", {"y": y}, "negative_binomial").sample(400, chains=1, seed=0).summary().loc["dispersion"]
        covered += row["lower"] < 0.02 < row["upper"]
    assert covered >= 33  # 95% is 38, with an sd of 1.4


def test_a_dispersion_without_a_mean_shows_none(rng, trial):
    fit = pg.Model("y ~ 1", {"y": rng.poisson(5, 200)}, "negative_binomial").sample(seed=0)
    row = fit.summary().loc["dispersion"]
    assert row[["mean", "sd", "mcse"]].isna().all() and row["lower"] < row["median"] < row["upper"]
    assert "Poisson" in fit.notes[0] and "nan" not in repr(fit)
    plain = pg.Model("claims ~ age", trial, "negative_binomial").sample(seed=0)
    assert plain.summary().notna().all().all() and not plain.notes


def test_uncorrelated_slopes_on_calendar_years_are_noted(trends):
    assert "depends on that zero" in pg.Model("y ~ year + (1 + year || g)", trends, trials=10).spec.notes[0]
    assert not pg.Model("y ~ year + (1 + center(year) || g) + (0 + I(year > 2010) | g)", trends, trials=10).spec.notes


@pytest.mark.parametrize("origin", [75, 2000])
def test_raw_products_in_a_matrix_are_noted(origin, rng):
    x, male = rng.normal(0, 5, 800), rng.random(800) < 0.5
    y = rng.random(800) < expit(0.15 * male * x)
    raw, centred = (np.column_stack([x**0, male, each, male * each]) for each in (x + origin, x))
    (note,) = pg.Model.from_arrays(raw, y).approximate(seed=0).notes
    assert "default prior" in note and "conflict" in note and "'x1', 'x3'" in note
    assert not pg.Model.from_arrays(centred, y).approximate(seed=0).notes


@pytest.mark.parametrize(
    ("right", "named", "innocent"),
    [
        ("age + years + total + treated", ["'age'", "'years'", "'total'"], "'treated'"),
        ("age + treated + control", ["'Intercept'", "'treated'", "'control'"], "'age'"),
        ("age + site + ward", ["'site[T.b]'", "'ward[T.b0]'", "'ward[T.b1]'"], "'age'"),
        ("age + site * arm", ["'arm[T.y]'", "'site[T.b]:arm[T.y]'", "'site[T.c]:arm[T.y]'"], "'age'"),
        ("age + site + C(bed)", ["'site[T.b]'", "'bed'"], "'age'"),
    ],
)
def test_collinear_columns_are_named(right, named, innocent, trial):
    table = (
        pd.concat([trial, trial.assign(age=trial.age + 1)] * 4)
        .eval("total = age + years")
        .eval("control = 1 - treated")
    )
    table["ward"], table["bed"] = table.site + table.treated.astype(str), table.index
    table["arm"] = np.where(table.treated & (table.site != "a"), "y", "x")
    note = cavi(f"y ~ {right}", table).notes[0]
    assert "only the prior" in note and all(name in note for name in named) and innocent not in note


@pytest.mark.parametrize("rare", [30, 40_000])
def test_a_separated_reference_level_among_many_rows_is_named(rare, rng):
    site = np.where(
        np.arange(120_000) % (120_000 // rare) == 7 % (120_000 // rare), "a", rng.choice(["b", "c"], 120_000)
    )
    table = {"site": site, "x": rng.normal(size=120_000), "y": (rng.random(120_000) < 0.3) & (site != "a")}
    (note,) = pg.Model("y ~ site + x", table).approximate(seed=0).notes
    assert "site is 'a'" in note and "prior drives" in note and "'x'" not in note


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ age + (1 | id)", {}, "'id' has one observation"),
        ("claims ~ age + (1 | id)", {"family": "negative_binomial"}, "its sd and the dispersion"),
        ("y ~ age + y", {}, "'y' is also among the predictors"),
        ("claims ~ log(claims + 1)", {"family": "negative_binomial"}, "'claims' is also among the predictors"),
    ],
)
def test_models_that_cannot_be_identified_name_the_cause(formula, options, cause, trial):
    assert cause in pg.Model(formula, trial.assign(id=trial.index), **options).spec.notes[0]


def test_an_effect_for_each_row_of_counts_is_fine(trial):
    assert not pg.Model("events ~ age + (1 | id)", trial.assign(id=trial.index), trials="patients").spec.notes


def test_a_smooth_leaves_the_users_prior_on_the_intercept_as_it_is(rng):
    """A quarter of a cycle has columns far from zero, which centring would tie to the intercept."""
    table = pd.DataFrame({"x": rng.random(50), "y": rng.integers(0, 2, 50)})
    prior = {"Intercept": pg.Normal(0, 0.3), "sd(s(x, period=4))": pg.HalfNormal(1)}
    draws = pg.Model("y ~ s(x, period=4)", table, prior=prior).sample_prior(4000, seed=0).draws()
    assert draws["Intercept"].std() == pytest.approx(0.3, abs=4 * 0.3 / np.sqrt(2 * 4000))

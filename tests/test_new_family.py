"""Families written as a user would write them, from the public names alone.

Their code is compiled anew in every run, so the tests share a few fits.
"""

import math

import numpy as np
import pandas as pd
import pytest
from judges import assert_agrees, assert_close, assert_same, on_grid
from scipy import stats
from scipy.special import gammaln, logsumexp

import polyaglm as pg
from polyaglm.families.known import FAMILIES

PRIOR, SHAPE, AXIS = pg.Normal(0, 2.5), pg.LogNormal(0.5, 0.7), np.linspace(-3, 3, 121)


class CloglogLikelihood(pg.Likelihood):
    def row(self, eta, y, trials, weight, own):
        hazard = math.exp(min(max(eta, -300.0), 300.0))
        chance = -math.expm1(-hazard)
        slope = hazard * math.exp(-hazard) / chance  # of log(chance)
        events, rest = weight * y, weight * (trials - y) * hazard
        return events * math.log(chance) - rest, events * slope - rest, events * slope * (slope + hazard - 1) + rest


class Cloglog(pg.Family):
    """0 or 1, with the complementary log-log link."""

    name = "cloglog"
    likelihood = CloglogLikelihood
    bounded = True

    def mean(self, eta):
        return -np.expm1(-np.exp(np.minimum(eta, 300)))

    def variance(self, mean, own):
        return mean * (1 - mean)

    def simulate(self, mean, trials, own, rng):
        return rng.binomial(1, mean[0])


class OverdispersedLikelihood(pg.Likelihood):
    def row(self, eta, y, trials, weight, own):
        r, psi = math.exp(own[0]), eta - own[0]
        softplus = max(psi, 0.0) + math.log1p(math.exp(-abs(psi)))
        p = math.exp(psi - softplus)
        value = math.lgamma(y + r) - math.lgamma(r) + y * psi - (y + r) * softplus
        return weight * value, weight * (y - (y + r) * p), weight * (y + r) * p * (1 - p)


class Overdispersed(pg.Family):
    """The negative binomial, by `row` alone."""

    name = "overdispersed"
    likelihood = OverdispersedLikelihood
    parameters = (pg.OwnParameter("shape", SHAPE),)

    def log_constant(self, outcome):
        return -gammaln(outcome.events[0] + 1)

    def simulate(self, mean, trials, own, rng):
        r = np.exp(own[:, 0])
        return rng.negative_binomial(r, r / (r + mean[0]))


# Defining a family registers it, and pytest imports this file before it runs any other's tests.
DEFINED = {name: FAMILIES.pop(name) for name in ("cloglog", "overdispersed")}


@pytest.fixture(scope="module", autouse=True)
def registered():
    with pytest.MonkeyPatch.context() as patch:
        for name, family in DEFINED.items():
            patch.setitem(FAMILIES, name, family)
        yield


def chance(eta):
    return stats.gumbel_l.cdf(eta)


@pytest.fixture(scope="module")
def table():
    """Its rows repeat, and have weights, so that merging them is put to the test."""
    rng, n = np.random.default_rng(3), 120
    table = pd.DataFrame({"x": rng.integers(-4, 5, n) / 3, "copies": rng.integers(1, 3, n)})
    table["exposure"] = rng.choice([-0.5, 0.5], n)
    eta = 0.8 * table.x - 0.5 + table.exposure
    return table.assign(y=rng.binomial(1, chance(eta)), count=rng.negative_binomial(2, 2 / (2 + np.exp(eta + 1))))


def predictor(table, a, b):
    return a + np.outer(table.x, b) + table.exposure.to_numpy()[:, None]


def chances(table, a, b):
    return chance(predictor(table, a, b))


def log_pmf(table, a, b):
    eta = predictor(table, a, b)
    return np.where(table.y.to_numpy()[:, None], stats.gumbel_l.logcdf(eta), stats.gumbel_l.logsf(eta))


@pytest.fixture(scope="module")
def exact(table):
    """The posterior's means and sds, and the log evidence."""

    def log_joint(a, b):
        return table.copies.to_numpy() @ log_pmf(table, a, b) + stats.norm.logpdf([a, b], 0, 2.5).sum(axis=0)

    return on_grid(log_joint, AXIS, AXIS)


@pytest.fixture(scope="module")
def model(table):
    return pg.Model("y ~ x + offset(exposure)", table, Cloglog, weights="copies", prior=PRIOR)


@pytest.fixture(scope="module")
def fit(model):
    return model.sample(seed=0)


def assert_survives_saving(fit, model, new, path):
    fit.save(path)
    loaded = pg.load(path, model)
    assert loaded.spec.family == fit.spec.family
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    pd.testing.assert_frame_equal(pg.load(path).predict(new), fit.predict(new))
    pd.testing.assert_frame_equal(loaded.loo().pointwise, fit.loo().pointwise)


def test_a_family_is_known_by_its_name(table):
    assert isinstance(pg.Model("y ~ x", table, "cloglog").spec.family, Cloglog)


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(ValueError, match="has a family called 'poisson'"):
        type("Mine", (pg.Family,), {"name": "poisson"})


def test_it_samples_the_exact_posterior(fit, exact):
    assert_agrees(fit.summary(), *exact[:2])


def test_gibbs_is_refused(model):
    with pytest.raises(ValueError, match="not offered for cloglog models"):
        model.sample(method="gibbs")


def test_it_approximates(model, exact):
    assert_close(model.approximate(seed=0).summary(), *exact[:2], 0.1, 0.05)


def test_without_a_bound_cavi_is_the_best_gaussian(model, exact, table):
    fit = model.approximate("cavi", seed=0)
    assert_close(fit.summary(), *exact[:2], 0.02, 0.02)
    assert 0 < exact[2] - fit.elbo < 0.02
    assert_same(fit.predict()["mean"], chances(table, *fit.draws().to_numpy().T).mean(axis=1), 0.003)


def test_it_predicts_through_its_own_link(fit, table):
    draws = chances(table, *fit.draws().to_numpy().T)
    assert_same(fit.predict(table)["mean"], draws.mean(axis=1))
    assert_same(fit.predict(table)[["lower", "upper"]].T, np.quantile(draws, [0.025, 0.975], axis=1), 0.002)


def test_it_simulates(fit):
    outcomes, p = fit.simulate(draws=4000, seed=0), fit.predict()["mean"]
    assert set(np.unique(outcomes)) == {0, 1}
    assert np.abs((outcomes.mean(axis=0) - p) / np.sqrt(p * (1 - p) / 4000)).max() < 4.5


def test_loo_agrees_with_leaving_each_row_out(fit, table):
    points = np.reshape(np.meshgrid(AXIS, AXIS), (2, -1))
    rows = log_pmf(table, *points)
    joint = table.copies.to_numpy() @ rows + stats.norm.logpdf(points, 0, 2.5).sum(axis=0)
    assert_same(fit.loo().pointwise["elpd"], logsumexp(joint) - logsumexp(joint - rows, axis=1), 0.01)


def test_it_is_saved_and_loaded(fit, model, table, tmp_path):
    assert_survives_saving(fit, model, table, tmp_path / "fit.nc")


def test_a_file_of_an_unknown_family_says_what_to_do(fit, tmp_path, monkeypatch):
    fit.save(tmp_path / "fit.nc")
    monkeypatch.delitem(FAMILIES, "cloglog")
    with pytest.raises(ValueError, match=r"fit\.nc is a fit of the family 'cloglog'\. Import the module that defines"):
        pg.load(tmp_path / "fit.nc")


def test_it_takes_a_group_term_and_a_smooth(rng, tmp_path):
    n, effects = 1500, rng.normal(0, 0.7, 15)
    table = pd.DataFrame({"x": rng.uniform(-3, 3, n), "g": rng.integers(0, 15, n)})
    eta = np.sin(1.5 * table.x) - 0.7 + effects[table.g]
    model = pg.Model("y ~ s(x, k=10) + (1 | g)", table.assign(y=rng.binomial(1, chance(eta))), Cloglog)
    fit = model.sample(300, chains=2, seed=0)
    link, sd = fit.predict(kind="link"), fit.summary(0.999).loc["sd(1|g)"]
    assert eta.between(link["lower"], link["upper"]).mean() > 0.85
    assert (link["mean"] - eta).std() < 0.3 * eta.std()
    assert sd["lower"] < effects.std() < sd["upper"]
    assert_survives_saving(fit, model, table, tmp_path / "fit.nc")


def test_a_familys_own_parameter_is_inferred(table, tmp_path):
    counts, repeats = np.unique(table["count"], return_counts=True)

    def log_joint(a, r):
        rows = stats.nbinom.logpmf(counts[:, None], r, r / (r + np.exp(a)))
        return repeats @ rows + stats.norm.logpdf(a, 0, 2.5) + stats.lognorm.logpdf(r, 0.7, scale=np.exp(0.5))

    mean, sd, _ = on_grid(log_joint, AXIS, np.linspace(0.1, 6, 240))
    model = pg.Model("count ~ 1", table, Overdispersed, prior=PRIOR)
    fit = model.sample(seed=0)
    assert fit.summary().index.tolist() == ["Intercept", "shape"]
    assert_agrees(fit.summary(), mean, sd)
    built_in = pg.Model("count ~ 1", table, "negative_binomial", prior={"Intercept": PRIOR, "dispersion": SHAPE})
    assert fit.loo().elpd == pytest.approx(built_in.sample(seed=0).loo().elpd, abs=0.3)
    assert fit.simulate(seed=0).var() == pytest.approx(table["count"].var(), rel=0.35)
    assert_survives_saving(fit, model, table, tmp_path / "fit.nc")


def test_a_family_without_a_name_of_its_own_is_refused():
    """A saved fit of it would open as its parent."""

    class Doubled(FAMILIES["poisson"]):
        def mean(self, eta):
            return 2 * np.exp(eta)

    with pytest.raises(ValueError, match="name"):
        pg.Model("y ~ 1", {"y": [1, 2]}, family=Doubled)

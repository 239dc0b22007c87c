"""Simulation-based calibration: parameters drawn from the prior rank uniformly among their posterior draws."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.interpolate import CubicSpline
from scipy.special import expit

import polyaglm as pg
from polyaglm.families.known import FAMILIES
from polyaglm.terms.known import TERMS

N, GROUPS, KEPT, RUNS = 36, 6, 19, 250
TABLE = pd.DataFrame({"x": np.resize([-1.0, 1], N), "g": np.arange(N) // 6, "h": np.arange(N) // 2 % 4, "m": 3})
KNOTS, TIMES = 6, np.linspace(-1, 1, N)
PRIOR = pg.Normal(-0.5, 1.5)


def fixed(rng, prefix=""):
    beta = rng.normal(-0.5, 1.5, 2)
    return {f"{prefix}Intercept": beta[0], f"{prefix}x": beta[1]}, beta[0] + beta[1] * TABLE.x.to_numpy()


def counts(rng, truth, eta):
    truth["dispersion"] = r = rng.standard_t(3) ** -2
    return rng.poisson(rng.gamma(r, np.exp(eta) / r))


def binomial(rng):
    truth, eta = fixed(rng)
    return truth, pg.Model("y ~ x", TABLE.assign(y=rng.binomial(3, expit(eta))), trials="m", prior=PRIOR)


def poisson(rng):
    truth, eta = fixed(rng)
    return truth, pg.Model("y ~ x", TABLE.assign(y=rng.poisson(np.exp(eta))), "poisson", prior=PRIOR)


def negative_binomial(rng):
    truth, eta = fixed(rng)
    return truth, pg.Model("y ~ x", TABLE.assign(y=counts(rng, truth, eta)), "negative_binomial", prior=PRIOR)


def multinomial(rng):
    (first, a), (second, b) = fixed(rng, "1~"), fixed(rng, "2~")
    y = rng.multinomial(1, np.exp([0 * a, a, b]).T / (1 + np.exp(a) + np.exp(b))[:, None])
    truth = {name.replace("~x", "~x1").replace("Intercept", "x0"): value for name, value in (first | second).items()}
    return truth, pg.Model.from_arrays(np.column_stack([np.ones(N), TABLE.x]), y, "multinomial", prior=PRIOR)


def crossed_counts(rng):
    truth, eta = fixed(rng)
    for name in "gh":
        truth[f"sd(1|{name})"] = sd = abs(rng.normal(0, 0.7))
        eta = eta + rng.normal(0, sd, GROUPS)[TABLE[name]]
    prior = {"Intercept": PRIOR, "x": PRIOR, "sd(1|g)": pg.HalfNormal(0.7), "sd(1|h)": pg.HalfNormal(0.7)}
    table = TABLE.assign(y=counts(rng, truth, eta))
    return truth, pg.Model("y ~ x + (1 | g) + (1 | h)", table, "negative_binomial", prior=prior)


def correlated_slopes(rng):
    """Huang and Wand's prior, from its definition."""
    truth, eta = fixed(rng)
    cov = stats.invwishart.rvs(4, np.diag(6 * rng.gamma(0.5, 2.5**2, 2)), random_state=rng)
    sd, u = np.sqrt(cov.diagonal()), rng.multivariate_normal([0, 0], cov, GROUPS)[TABLE.g]
    truth |= {"sd(1|g)": sd[0], "sd(x|g)": sd[1], "cor(1,x|g)": cov[0, 1] / sd.prod()}
    y = rng.binomial(3, expit(eta + u[:, 0] + u[:, 1] * TABLE.x))
    return truth, pg.Model("y ~ x + (1 + x | g)", TABLE.assign(y=y), trials="m", prior=PRIOR)


def poisson_groups(rng):
    truth, eta = fixed(rng)
    truth["sd(1|g)"] = sd = abs(rng.normal(0, 0.7))
    table = TABLE.assign(y=rng.poisson(np.exp(eta + rng.normal(0, sd, GROUPS)[TABLE.g])))
    prior = {"Intercept": PRIOR, "x": PRIOR, "sd(1|g)": pg.HalfNormal(0.7)}
    return truth, pg.Model("y ~ x + (1 | g)", table, "poisson", prior=prior)


def spline_prior():
    """A root (N, KNOTS − 2) of the covariance of s(t)'s bend at sd = 1, from its definition.

    It is a natural spline with no straight part in the data, a precision ∝ ∫ f″², and a mean square of 1.
    """
    spline, fine = CubicSpline(np.linspace(-1, 1, KNOTS), np.eye(KNOTS), bc_type="natural"), np.linspace(-1, 1, 4001)
    penalties, shapes = np.linalg.eigh(np.trapezoid(spline(fine, 2)[:, :, None] * spline(fine, 2)[:, None], axis=0))
    root, line = spline(TIMES) @ shapes[:, 2:] / np.sqrt(penalties[2:]), np.vander(TIMES, 2)
    root -= line @ np.linalg.lstsq(line, root)[0]
    return root / np.sqrt((root**2).sum() / N)


def smooth(rng, family, observe, **options):
    beta, sd = rng.normal(-0.5, 1.5, 2), abs(rng.normal(0, 0.7))
    eta = beta[0] + beta[1] * TIMES + BENDS @ rng.normal(0, sd, KNOTS - 2)
    prior = {"Intercept": PRIOR, "t": PRIOR, "sd(s(t))": pg.HalfNormal(0.7)}
    model = pg.Model(f"y ~ s(t, k={KNOTS})", TABLE.assign(t=TIMES, y=observe(eta)), family, prior=prior, **options)
    return {"Intercept": beta[0], "t": beta[1], "sd(s(t))": sd}, model


def binomial_smooth(rng):
    return smooth(rng, "binomial", lambda eta: rng.binomial(3, expit(eta)), trials="m")


def poisson_smooth(rng):
    return smooth(rng, "poisson", lambda eta: rng.poisson(np.exp(eta)))


BENDS = spline_prior()
SIMULATIONS = [binomial, poisson, negative_binomial, multinomial]
SIMULATIONS += [crossed_counts, correlated_slopes, poisson_groups, binomial_smooth, poisson_smooth]


def worst_score(simulate, method, runs=RUNS):
    """How far the ranks' means and spreads are from a uniform's, in standard errors. A rank among correlated
    parameters is checked too: that of the distance from the posterior mean."""
    rng, ranks = np.random.default_rng(0), []
    for _ in range(runs):
        truth, model = simulate(rng)
        thin = 5 if method == "auto" else 60
        names, draws = model.sample(KEPT * thin, 100, 1, rng, method).stacked.parameters()
        values = np.vstack([[truth[name] for name in names], draws[::thin]])
        distance = (stats.zscore(stats.rankdata(values, axis=0)) ** 2).sum(axis=1) + 1e-9 * rng.random(KEPT + 1)
        values = np.column_stack([values, distance])
        ranks.append((values[1:] < values[0]).sum(axis=0))
    scores = []
    for power in (1, 2):
        null = (np.arange(KEPT + 1) - KEPT / 2) ** power
        scores.append((((np.array(ranks) - KEPT / 2) ** power).mean(axis=0) - null.mean()) / null.std() * np.sqrt(runs))
    return np.abs(scores).max()


def test_every_family_and_term_is_simulated(rng):
    """But for one-vs-each, which is a bound on a likelihood: no data can be drawn from it."""
    specs = [simulate(rng)[1].spec for simulate in SIMULATIONS]
    assert {spec.family.name for spec in specs} == FAMILIES.keys() - {"one_vs_each"}
    assert {term.kind for spec in specs for term in spec.encoder.random} == TERMS.keys()


def test_a_smooth_has_the_prior_of_a_smoothing_spline(rng):
    model = binomial_smooth(rng)[1]
    bends = model.training.rows.columns[2:]
    np.testing.assert_allclose(bends.T @ bends, BENDS @ BENDS.T, atol=1e-4)


@pytest.mark.parametrize("simulate", SIMULATIONS)
def test_the_default_sampler_is_calibrated(simulate):
    assert worst_score(simulate, "auto") < 4


@pytest.mark.parametrize("simulate", [binomial, multinomial])
def test_gibbs_is_calibrated(simulate):
    assert worst_score(simulate, "gibbs") < 4


def test_a_planted_bug_fails():
    def doubled(rng):
        truth, eta = fixed(rng)
        return truth, pg.Model("y ~ x", TABLE.assign(y=rng.binomial(3, expit(eta))), trials="m", weights=2, prior=PRIOR)

    assert worst_score(doubled, "auto") > 4


def test_the_prior_of_three_correlated_effects_is_huang_and_wands(rng):
    table = TABLE.assign(y=1, z=np.resize([-1.0, -1, 1, 1], N))
    draws = pg.Model("y ~ (1 + x + z | g)", table).sample_prior(3000, seed=0).draws().iloc[::3]
    for name in ("1,x", "1,z", "x,z"):  # a correlation's density is proportional to √(1 − ρ²)
        assert stats.kstest(draws[f"cor({name}|g)"], stats.beta(1.5, 1.5, -1, 2).cdf).pvalue > 1e-4
    assert stats.kstest(draws["sd(z|g)"], lambda s: 2 * stats.t(3).cdf(s / 2.5) - 1).pvalue > 1e-4

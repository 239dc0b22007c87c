"""The multinomial with many classes, where a cheap bound takes the place of cubature."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from judges import assert_agrees, assert_close
from scipy.special import logsumexp, softmax
from tqdm import tqdm

import polyaglm as pg
from polyaglm.families.softmax import Softmax
from polyaglm.inference import bound, methods, sites, variational
from polyaglm.runtime.threads import serial_blas


def simulated(classes, rows, formula="y ~ a + b + c"):
    rng = np.random.default_rng(3)
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("abc"))
    eta = table.to_numpy() @ rng.normal(0, 0.5, (3, classes)) + rng.normal(0, 0.3, classes)
    table["y"] = (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)
    return pg.Model(formula, table, family="multinomial")


def one_row(rng, variance, outputs=7):
    """A site's arguments for a row of 5 trials, with correlated predictors of about this variance."""
    root = rng.normal(size=(outputs, outputs)) * np.sqrt(variance / outputs)
    events = rng.multinomial(5, np.ones(outputs + 1) / (outputs + 1))[1:, None].astype(float)
    likelihood = Softmax(events, np.array([5.0]), np.ones(1), np.zeros(1))
    return likelihood, np.empty(0), rng.normal(size=(outputs, 1)), (root @ root.T)[:, :, None]


def by_simulation(rng, likelihood, own, mean, cov):
    """The expected log-likelihood of one row, its slope and its curvature."""
    half = rng.multivariate_normal(np.zeros(len(mean)), cov[:, :, 0], 100_000)
    eta = np.pad(mean.T + np.vstack([half, -half]), [(0, 0), (1, 0)])
    chances, events, trials = softmax(eta, axis=1)[:, 1:], likelihood.events[:, 0], likelihood.trials[0]
    curvature = trials * (np.diag(chances.mean(axis=0)) - chances.T @ chances / len(eta))
    return (
        events @ mean[:, 0] - trials * logsumexp(eta, axis=1).mean(),
        events - trials * chances.mean(axis=0),
        curvature,
    )


@pytest.mark.parametrize(("site", "variance"), [(sites.gaussian, 0.5), (sites.rough, 0.05)])
def test_sites_agree_with_simulation(rng, site, variance):
    row = one_row(rng, variance)
    for found, expected in zip(site(*row), by_simulation(rng, *row), strict=True):
        assert np.squeeze(found) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("variance", [0.5, 5, 50])
def test_the_tilted_bound_is_a_bound_with_the_slope_and_curvature_that_it_reports(rng, variance):
    """Its derivative in the covariance must be minus half the curvature, or the update would not climb it."""
    likelihood, own, mean, cov = row = one_row(rng, variance)
    value, slope, curvature = sites.rough(*row)
    assert value < by_simulation(rng, *row)[0]
    shift, spread = (1e-5 * each for each in one_row(rng, 1)[2:])
    up, down = (sites.rough(likelihood, own, mean + sign * shift, cov + sign * spread)[0] for sign in (1, -1))
    assert (up - down) / 2 == pytest.approx((slope * shift).sum() - (curvature * spread).sum() / 2, rel=1e-3)


def test_a_pass_in_spans_by_products_is_the_plain_pass(monkeypatch):
    problem = simulated(9, 300).problem
    state = variational.first_state(problem, sites.first_guess)
    monkeypatch.setattr(bound, "SPAN_FLOATS", 8**2 * 70)
    quick = bound.evaluate(problem, sites.rough, state)
    monkeypatch.setattr(bound, "FEW_OUTPUTS", 8)
    for found, expected in zip(quick.sums, bound.evaluate(problem, sites.rough, state).sums, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-6)


def test_many_classes_agree_with_a_long_gibbs_run():
    model = simulated(12, 240, "y ~ a")
    gibbs = model.sample(4000, 300, chains=2, seed=1, method="gibbs").summary()
    reference = gibbs["mean"].to_numpy(), gibbs["sd"].to_numpy(), gibbs["ess_bulk"].to_numpy()
    summary = model.sample(seed=2).summary()
    assert_agrees(summary, *reference)
    assert summary["ess_bulk"].min() > 1500
    assert_agrees(model.approximate(seed=3).summary(), *reference)


def test_a_gaussian_from_the_tilted_bound_that_passes_its_check_is_close():
    model = simulated(8, 2000, "y ~ a")
    fit, exact = model.approximate(seed=1), model.sample(3000, seed=2).summary()
    assert fit.info["method"] == "gaussian"
    assert_close(fit.summary(), exact["mean"].to_numpy(), exact["sd"].to_numpy(), 0.05, 0.05)


def test_rows_that_many_classes_leave_uncertain_are_counted_without_cubature(monkeypatch):
    problem = simulated(10, 20_000).problem
    point = variational.optimise(problem, sites.rough, tolerance=0.1).point
    exact = methods.by_bound(problem, point)
    assert 0 < exact["uncertain_rows"] < problem.rows and point.sums.roughness / problem.size <= exact["skew"]
    monkeypatch.setattr(methods, "ROUGH", 0.0)
    assert methods._by_bound_for_classes(problem, point)["uncertain_rows"] == exact["uncertain_rows"]


@pytest.fixture
def passes(monkeypatch):
    """The site function of each variational pass so far. Cubature is refused."""
    made = []

    def evaluate(problem, site, state):
        made.append(site)
        return bound.evaluate(problem, site, state)

    monkeypatch.setattr(variational, "evaluate", evaluate)
    monkeypatch.setattr("polyaglm.families.softmax.cubature", None)
    return made


def test_a_hundred_classes_start_in_few_passes_and_little_memory_and_then_sample(passes):
    model = simulated(100, 2000)
    tracemalloc.start()
    try:
        with serial_blas():
            start = methods.rough_start(model.problem)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(passes) <= 15
    assert peak < 2000 * 99**2 * 8 / 2  # half of one (K, K, n) array
    chains = methods.run_chains(model.problem, start, 60, 40, 1, np.random.default_rng(1))
    assert chains.settings["acceptance"] > 0.6 and chains.settings["steps"] < 10
    assert np.median(chains.x[0].std(axis=0) / start.sd) == pytest.approx(1, abs=0.15)


def test_a_hopeless_approximation_goes_straight_to_the_sampler(passes):
    fit = simulated(20, 150, "y ~ a + b").approximate(seed=1)
    assert fit.info["method"] == "gaussian, corrected by sampling"
    assert fit.info["check"]["test"] == "third-derivative bound"


def test_the_start_and_the_approximation_show_progress(monkeypatch, capsys):
    monkeypatch.setattr("tqdm.tqdm", lambda *given, **options: tqdm(*given, **options | {"delay": 0}))
    model = simulated(8, 200)
    model.sample(10, 10, seed=1)
    assert "finding a start" in capsys.readouterr().err
    model.approximate(seed=1)
    assert "approximating" in capsys.readouterr().err

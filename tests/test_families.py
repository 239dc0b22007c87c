"""What must hold of every family and every kind of term. A new one needs a line in `CASES` or `FORMULAS`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from judges import assert_same
from scipy import stats
from scipy.special import expit, log_expit, softmax

import polyaglm as pg
from polyaglm.algebra.likelihood import log_likelihood
from polyaglm.algebra.problem import Block
from polyaglm.families.base import Feature
from polyaglm.families.known import FAMILIES
from polyaglm.fit import loo
from polyaglm.fit.predictor import Predictor
from polyaglm.terms.known import TERMS

ROWS, STEP = 12, 1e-5


def binomial(table, eta, own):
    return stats.binom.logpmf(table.events, table.patients, expit(eta[0]))


def poisson(table, eta, own):
    return stats.poisson.logpmf(table.claims, np.exp(eta[0]))


def negative_binomial(table, eta, own):
    return stats.nbinom.logpmf(table.claims, own[0], own[0] / (own[0] + np.exp(eta[0])))


def votes(table):
    """Counts of three classes, (n, 3)."""
    return np.column_stack([table.patients - table.events, table.events, table.claims])


def multinomial(table, eta, own):
    return stats.multinomial.logpmf(votes(table), votes(table).sum(axis=1), softmax([0 * eta[0], *eta], axis=0).T)


class Case(NamedTuple):
    response: str
    log_pmf: Callable  # of each row of a table, given η (K, n) and the family's own parameters
    trials: str | None = None


CASES = {
    "binomial": Case("events", binomial, "patients"),
    "poisson": Case("claims", poisson),
    "negative_binomial": Case("claims", negative_binomial),
    "multinomial": Case("party", multinomial),
    "one_vs_each": Case("party", multinomial),  # it is scored by the softmax
}
FORMULAS = {  # each with its kind of term
    "x": None,
    "x + (1 + x | centre)": "group",
    "s(x, k=6)": "smooth",
    "s(x, k=5, by=site)": "smooth",
    "s(x, k=6, period=3)": "smooth",
}

every_family = pytest.mark.parametrize("family", CASES)


def offers(family, feature):
    return feature not in FAMILIES[family].refused


@pytest.fixture
def table(trial, rng):
    return trial.assign(x=(trial.age - 50) / 10, copies=rng.integers(1, 4, len(trial)))


def from_arrays(family, table):
    """A model with weights, and with trials and an offset where they are offered; then its X and that offset."""
    case, X = CASES[family], np.column_stack([np.ones(len(table)), table.x])
    y = votes(table) if FAMILIES[family].reads_tables else table[case.response]
    offset = np.log(table.years.to_numpy()) if offers(family, Feature.OFFSET) else None
    model = pg.Model.from_arrays(X, y, family, case.trials and table[case.trials], offset, table.copies)
    return model, X, np.zeros(len(table)) if offset is None else offset


@pytest.fixture
def point(family, table, rng):
    """The likelihood of a few rows, the logs of its own parameters, and a mean and covariance of their predictors."""
    model, _, offset = from_arrays(family, table[:ROWS])
    learned = model.spec.family
    roots = rng.normal(0, 0.25, (learned.outputs, 3, ROWS))
    mean, cov = rng.normal(0, 1.5, (learned.outputs, ROWS)), np.einsum("kji,lji->kli", roots, roots)
    return learned.rows(model.training.outcome, offset), np.full(len(learned.parameters), 0.7), mean, cov


def differences(function, at):
    """The derivative in each entry of `at`, along the first axes."""
    steps = STEP * np.eye(at.size).reshape(-1, *at.shape)
    found = np.array([(function(at + step) - function(at - step)) / (2 * STEP) for step in steps])
    return found.reshape(at.shape + found.shape[1:])


def test_every_family_and_term_has_a_case():
    assert CASES.keys() == FAMILIES.keys()
    assert set(FORMULAS.values()) == {None, *TERMS}


@every_family
def test_the_slope_is_the_likelihoods_derivative(point):
    likelihood, own, eta, _ = point
    slope = differences(lambda at: log_likelihood(likelihood, own, at)[0], eta)
    assert_same(log_likelihood(likelihood, own, eta)[1], slope)
    assert_same(log_likelihood(likelihood, own, eta, valued=False)[1], slope)


@every_family
def test_the_likelihood_counts_weights_trials_and_offsets(family, table, point):
    """Its constants cancel in a difference."""
    (likelihood, own, eta, _), table = point, table[:ROWS]
    offset, log_pmf = from_arrays(family, table)[2], CASES[family].log_pmf
    gain = log_pmf(table, eta + offset, np.exp(own)) - log_pmf(table, 0 * eta + offset, np.exp(own))
    found = log_likelihood(likelihood, own, eta)[0] - log_likelihood(likelihood, own, 0 * eta)[0]
    assert_same(found, gain @ table.copies, 1e-10)


def test_one_vs_each_fits_a_sigmoid_for_each_rival(table, rng):
    model, X, _ = from_arrays("one_vs_each", table[:ROWS])
    outcome, beta = model.training.outcome, rng.normal(size=(2, 2))
    rows = model.spec.family.rows(outcome, np.zeros(ROWS))
    block = model.spec.family.fitted(Block(rows, np.ascontiguousarray(X.T), None))
    eta = np.vstack([np.zeros(ROWS), beta @ X.T])
    against_rivals = log_expit(eta[:, None] - eta).sum(axis=1) - log_expit(0)
    found = log_likelihood(block.likelihood, np.empty(0), (beta.ravel() @ block.columns)[None])[0]
    assert_same(found, (votes(table[:ROWS]).T * against_rivals).sum(axis=0) @ outcome.weights, 1e-10)


@every_family
def test_the_expected_slope_and_curvature_are_derivatives_in_the_mean(point):
    likelihood, own, mean, cov = point
    site = likelihood.expected(own, mean, cov)
    assert_same(site.slope, differences(lambda at: likelihood.expected(own, at, cov).value, mean))
    second = differences(lambda at: likelihood.expected(own, at, cov).slope, mean)
    assert_same(site.curvature, -np.einsum("kili->kli", second))


@every_family
def test_the_expectation_is_the_likelihoods_average(point):
    likelihood, own, mean, cov = point
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    roots, total = np.linalg.cholesky(cov.transpose(2, 0, 1)), 0.0
    for chosen in map(list, np.ndindex(*[len(nodes)] * len(mean))):
        eta = np.ascontiguousarray(mean + (roots @ nodes[chosen]).T)
        total += (weights[chosen] / weights.sum()).prod() * log_likelihood(likelihood, own, eta)[0]
    assert_same(likelihood.expected(own, mean, cov).value, total, 1e-5)


@every_family
def test_the_pointwise_likelihood_has_every_constant(family, table):
    """It is that of one copy of a row, whatever its weight."""
    model, X, offset = from_arrays(family, table)
    fit, outputs = model.sample(10, 50, 1, seed=0), model.spec.family.outputs
    expected = [
        CASES[family].log_pmf(table, draw[: 2 * outputs].reshape(outputs, 2) @ X.T + offset, draw[2 * outputs :])
        for draw in fit.draws().to_numpy()
    ]
    rows = fit.training.rows.take(slice(None))  # no longer centred
    found = loo.log_likelihood(Predictor(fit.stacked), rows, fit.training.outcome)
    assert_same(found.T, expected, 1e-9)


@every_family
@pytest.mark.parametrize("terms", FORMULAS)
def test_a_saved_fit_gives_the_same_answers(family, terms, table, tmp_path):
    formula = f"{CASES[family].response} ~ {terms}" + " + offset(log(years))" * offers(family, Feature.OFFSET)
    arguments = formula, table[:150], family, CASES[family].trials
    if FORMULAS[terms] == "group" and not offers(family, Feature.SPARSE):
        with pytest.raises(ValueError, match=f"not offered for {family} models"):
            pg.Model(*arguments)
        return
    fit = pg.Model(*arguments, weights="copies").sample(40, 50, 2, seed=0)
    assert {term.kind for term in fit.spec.encoder.random} == {FORMULAS[terms]} - {None}
    fit.save(path := tmp_path / "fit.nc")
    alone, beside = pg.load(path), pg.load(path, pg.Model(*arguments, weights="copies"))
    new = table[150:].assign(x=2 * table.x)  # some are beyond the knots
    assert alone.spec.family == fit.spec.family
    for first, second in [
        (alone.summary(), fit.summary()),
        (alone.group_effects(), fit.group_effects()),
        (alone.predict(new), fit.predict(new)),
        (beside.predict(), fit.predict()),
        (beside.loo().pointwise, fit.loo().pointwise),
    ]:
        pd.testing.assert_frame_equal(first, second, rtol=1e-9, atol=1e-9)

"""Comparisons in Monte Carlo standard errors, and posteriors by brute force."""

import numpy as np
from scipy.special import expit, logsumexp

import polyaglm as pg


def assert_agrees(summary, mean, sd, reference_ess=np.inf, errors=4.5):
    """A chain's summary against true means and sds. An sd's error allows for a kurtosis of up to 6."""
    ess = np.minimum(summary["ess_bulk"], summary["ess_tail"]).to_numpy()
    mean_error = np.sqrt(summary["mcse"].to_numpy() ** 2 + np.square(sd) / reference_ess)
    assert np.abs((summary["mean"].to_numpy() - mean) / mean_error).max() < errors
    assert np.abs((summary["sd"].to_numpy() / sd - 1) / np.sqrt(1.25 / ess + 1.25 / reference_ess)).max() < errors


def assert_close(summary, mean, sd, mean_error, sd_error):
    assert np.abs((summary["mean"].to_numpy() - mean) / sd).max() < mean_error
    assert np.abs(summary["sd"].to_numpy() / sd - 1).max() < sd_error


def on_grid(log_joint, *axes):
    """Means, sds and log evidence of a density, by summing it over evenly spaced axes."""
    points = np.array(np.meshgrid(*axes)).reshape(len(axes), -1)
    logs = log_joint(*points)
    mass = np.exp(logs - logsumexp(logs))
    mean = points @ mass
    cell = np.prod([each[1] - each[0] for each in axes])
    return mean, np.sqrt((points - mean[:, None]) ** 2 @ mass), logsumexp(logs) + np.log(cell)


def maximum_likelihood(X, y):
    """A logistic regression by Newton's method: the coefficients and their standard errors."""
    X, y, beta = np.asarray(X, float), np.asarray(y, float), np.zeros(np.shape(X)[1])
    for _ in range(25):
        p = expit(X @ beta)
        cov = np.linalg.inv((X.T * (p * (1 - p))) @ X)
        beta += cov @ X.T @ (y - p)
    return beta, np.sqrt(cov.diagonal())


def assert_same(first, second, tolerance=1e-6):
    np.testing.assert_allclose(np.asarray(first, float), np.asarray(second, float), atol=tolerance, rtol=tolerance)


def cavi(formula, data, **options):
    """A fit without Monte Carlo error, so that two spellings of one model can be compared to many digits."""
    return pg.Model(formula, data, **options).approximate("cavi", seed=0)

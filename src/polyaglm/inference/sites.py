"""The kinds of site from which a Gaussian approximation is built. Each asks the likelihood, which knows its own."""

from collections.abc import Callable
from typing import Any

from polyaglm.algebra.likelihood import Likelihood, Site
from polyaglm.runtime.jit import Floats

type Sites = Callable[[Likelihood, Floats, Floats, Floats], Site]  # from `own`, and η's mean and covariance


def gaussian(likelihood: Likelihood, own: Floats, mean: Floats, cov: Floats) -> Site:
    return likelihood.expected(own, mean, cov)


def rough(likelihood: Likelihood, own: Floats, mean: Floats, cov: Floats) -> Site:
    return likelihood.roughly_expected(own, mean, cov)


def cavi(likelihood: Likelihood, own: Floats, mean: Floats, cov: Floats) -> Site:
    return likelihood.bound(own, mean, cov)


def linear_response(likelihood: Likelihood, own: Floats, mean: Floats, cov: Floats) -> Site:
    return likelihood.linear_response(own, mean, cov)


def first_guess(likelihood: Likelihood, own: Floats, mean: Floats, cov: Floats) -> Site:
    return likelihood.first_guess(own, mean, cov)


def first_cavi(likelihood: Any, own: Floats, mean: Floats, cov: Floats) -> Site:
    """The textbook's start, for the likelihoods that the textbook treats."""
    textbook = likelihood.has_polya_gamma and not len(own)
    return likelihood.first_bound(own, mean, cov) if textbook else likelihood.first_guess(own, mean, cov)

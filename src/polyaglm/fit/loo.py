"""Leave-one-out cross-validation by Pareto-smoothed importance sampling."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from polyaglm.algebra.cubature import cubature, sigmoid_rule
from polyaglm.algebra.likelihood import Likelihood, pointwise
from polyaglm.algebra.problem import extra_covariance
from polyaglm.algebra.vector import exp_negative
from polyaglm.data.outcome import Outcome
from polyaglm.data.rows import Rows
from polyaglm.fit.parts import Training
from polyaglm.fit.predictor import Predictor
from polyaglm.runtime.jit import Floats, jit
from polyaglm.runtime.messages import notice

NO_VARIANCE = 1e-6  # left out by inducing points; less cannot change a score
FEWEST = 25  # draws; the Pareto tail is fitted to a fifth of them
SMOOTH_ALL, HEAVY = 5000, 10.0  # on more rows, only those with a weight of this many times their mean are smoothed


def _integrated(likelihood: Likelihood, own: Floats, eta: Floats, extra: Floats) -> Floats:
    """The log-likelihood averaged over the variance `extra` (n,) that a process's inducing points leave out of η."""
    if len(eta) == 1:  # many trials, or a large count, make the likelihood narrow and need a finer rule
        nodes, weights = sigmoid_rule((extra * np.maximum(likelihood.trials, likelihood.events[0]).clip(1)).max())
    else:
        nodes, weights = cubature(len(eta), 5)
    shifts = nodes.reshape(len(weights), -1) @ np.linalg.cholesky(extra_covariance(len(eta))).T
    total = np.full(eta.shape[1:], -np.inf)
    for shift, weight in zip(shifts, weights, strict=True):
        moved = eta + np.outer(shift, np.sqrt(extra))[..., None]
        total = np.logaddexp(total, pointwise(likelihood, own, moved) + np.log(weight))
    return total


def log_likelihood(predictor: Predictor, rows: Rows, outcome: Outcome) -> Floats:
    """Of one copy of each row, (n, S), with every constant. One-vs-each is scored by its softmax predictions."""
    family, own = predictor.family, predictor.draws.own
    likelihood = family.rows(outcome._replace(weights=np.ones(len(rows))), np.zeros(len(rows)))
    eta = predictor.link(replace(rows, extra=None))
    exact = rows.extra is None or rows.extra.max(initial=0) < NO_VARIANCE
    values = pointwise(likelihood, own, eta) if exact else _integrated(likelihood, own, eta, np.asarray(rows.extra))
    if (constants := family.log_constant(outcome)).any():
        values += constants[:, None]
    if (normaliser := family.log_normaliser(outcome, own)) is not None:
        values += normaliser
    return values


@dataclass(frozen=True)
class Loo:
    """`pointwise` has each row's `elpd`, `pareto_k` and `weight`.

    A row with a frequency leaves out one of its copies, and a row with a survey weight is left out whole.
    """

    pointwise: pd.DataFrame
    p_loo: float  # the effective number of parameters

    @property
    def elpd(self) -> float:
        return float(self.pointwise["elpd"] @ self.pointwise["weight"])

    @property
    def se(self) -> float:
        return standard_error(self.pointwise["elpd"].to_numpy(), self.pointwise["weight"].to_numpy())

    @property
    def unreliable(self) -> int:
        """The number of rows with Pareto k above 0.7."""
        return int((self.pointwise["pareto_k"] > 0.7).sum())

    def __repr__(self) -> str:
        return (
            f"elpd_loo {self.elpd:.1f} (se {self.se:.1f}), p_loo {self.p_loo:.1f}, {self.unreliable} rows with k > 0.7"
        )


def standard_error(values: Floats, weights: Floats) -> float:
    return float(np.sqrt(weights @ (values - np.average(values, weights=weights)) ** 2))


@jit(reorder=True)
def _unsmoothed(values: Floats, out: Floats) -> None:
    """For log-likelihoods (n, S), out (3, n) gets −log E[1/p], the largest weight 1/p over the mean, and log E[p].

    Its first and last rows must come in as each row's least and greatest value.
    """
    for i in range(len(values)):
        row, low, high = values[i], out[0, i], out[2, i]
        inside = weight = 0.0
        for s in range(row.size):
            inside += exp_negative(row[s] - high)
            weight += exp_negative(low - row[s])
        out[0, i], out[1, i] = low - math.log(weight / row.size), row.size / weight
        out[2, i] = high + math.log(inside / row.size)


def loo(predictor: Predictor, training: Training) -> Loo:
    if len(predictor.draws.x) < FEWEST:
        raise ValueError(f"LOO needs at least {FEWEST} draws, but the fit has {len(predictor.draws.x)}.")
    heavy = 1 + 1e-9 if len(training.rows) <= SMOOTH_ALL else HEAVY
    weights = training.outcome.weights
    left_out = weights if predictor.draws.spec.counting.survey else np.minimum(weights, 1)  # of each row's likelihood
    one_copy = bool((left_out == 1).all())
    rows, chosen, code = training.rows.distinct(
        *training.outcome.events, training.outcome.trials, *([] if one_copy else [left_out])
    )
    outcome, left_out = training.outcome.take(chosen), left_out[chosen]

    from arviz_stats.base import array_stats

    array_stats.psislw(np.linspace(0, 1, FEWEST))  # its first call may import JAX, which is not safe among threads

    def score(some: Rows, span: slice) -> Floats:
        values = log_likelihood(predictor, some, outcome.take(span))
        removed = values if one_copy else values * left_out[span, None]
        out = np.array([removed.min(axis=1), np.empty(len(some)), removed.max(axis=1)])
        _unsmoothed(removed, out)
        if not one_copy:
            out[0] += logsumexp(values - removed, axis=1) - np.log(values.shape[1])
            out[2] = logsumexp(values, axis=1) - np.log(values.shape[1])
        rough, suspect, out[1] = out[1] > heavy, out[1] > HEAVY, np.nan
        if rough.any():
            with np.errstate(all="ignore"):
                smoothed, out[1, rough] = array_stats.psislw(removed[rough])
                out[0, rough] = logsumexp(smoothed + values[rough], axis=1) - logsumexp(smoothed, axis=1)
        out[1, suspect & np.isnan(out[1])] = np.inf  # a tail too heavy to fit
        return out

    elpd, k, inside = np.hstack(list(predictor.blocks(score, rows)))[:, code]
    index = None if training.table is None else training.table.index
    result = Loo(
        pd.DataFrame({"elpd": elpd, "pareto_k": k, "weight": weights}, index), float((inside - elpd) @ weights)
    )
    if result.unreliable:
        notice(f"{result.unreliable} rows have Pareto k above 0.7: they sway the fit too much for LOO to be reliable.")
    return result

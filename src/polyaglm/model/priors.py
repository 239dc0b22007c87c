"""The default priors, with a user's laid over them."""

from collections import Counter
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from polyaglm.algebra.priors import DefaultDispersion, HalfStudentT, Normal, Positive
from polyaglm.algebra.scales import GroupPrior
from polyaglm.data.response import Response
from polyaglm.data.rows import Encoder
from polyaglm.fit.names import coefficient_names, correlation_names, sd_names
from polyaglm.model.tally import Spread
from polyaglm.runtime.jit import Floats, Indices
from polyaglm.runtime.messages import listing, unknown

type Prior = Normal | dict[str, Normal | Positive | float] | None


@dataclass(frozen=True)
class Priors:
    """The fixed effects' prior, each output's dense columns in turn and then the sparse ones; and the others."""

    mean: Floats
    precision: Floats  # a vector if diagonal
    fixed: Indices  # booleans: held at the mean
    centred: Indices  # for each output, whether the intercept's prior is at the mean of the predictors
    groups: list[GroupPrior]
    dispersion: Positive | float | None
    lines: dict[str, str]  # for printing


def _positive(name: str, prior: Any) -> Positive | float:
    if isinstance(prior, Positive):
        return prior
    if isinstance(prior, Real) and 0 < float(prior) < np.inf:
        return float(prior)
    raise ValueError(
        f"The prior of {name!r} must be a positive number, HalfNormal, HalfStudentT, Gamma, Exponential or LogNormal."
    )


def resolve(
    prior: Prior, encoder: Encoder, response: Response, sds: Floats, offset_mean: float, slopes: list[Spread]
) -> Priors:
    """`sds` are the default sds of the encoder's columns, and `slopes` describe each group term's columns."""
    if not (prior is None or isinstance(prior, (Normal, dict))):
        raise ValueError("prior must be a pg.Normal, or a dict from parameter names to priors.")
    names, own = coefficient_names(encoder, response), dict(prior) if isinstance(prior, dict) else {}
    scale_names = [name for term in encoder.groups for name in sd_names(term)] + ["dispersion"] * response.counts
    if repeated := [name for name, count in Counter(names + scale_names).items() if count > 1]:
        raise ValueError(
            f"More than one parameter is called {listing(repeated)}. Rename a column, or drop a repeated term."
        )
    short, outputs = (encoder.names + encoder.sparse_names) * response.outputs, response.outputs
    for name in own.keys() - {*names, *short, *scale_names}:
        if any(name in correlation_names(term) for term in encoder.groups):
            raise ValueError(f"The prior of {name!r} cannot be changed. For no correlation write (x || group).")
        raise unknown("prior name", name, names + scale_names)

    mean, precision, fixed = np.zeros(len(names)), np.tile(sds, outputs) ** -2.0, np.zeros(len(names), dtype=bool)
    centred = np.full(outputs, getattr(encoder, "intercept", False) and not isinstance(prior, Normal))
    width = len(names) // outputs
    if isinstance(prior, Normal):
        each = outputs > 1 and width in (prior.mean.size, *prior.precision.shape[:1]) and width > 1  # one class's prior
        mean, precision = prior.expand(width if each else len(names))
        if each:
            mean = np.tile(mean, outputs)
            precision = np.tile(precision, outputs) if precision.ndim == 1 else block_diag(*[precision] * outputs)
    elif centred.any():
        mean[::width] = 0.0 - offset_mean
    for j, name in enumerate(names if own else []):
        if (given := own.get(name, own.get(short[j]))) is None:
            continue
        if isinstance(given, Normal):
            mean[j : j + 1], precision[j : j + 1] = (each.ravel() for each in given.expand(1))
        elif isinstance(given, Real) and np.isfinite(float(given)) and outputs == 1 and j < len(encoder.names):
            mean[j], fixed[j] = given, True
        else:
            raise ValueError(
                f"The prior of {name!r} must be a pg.Normal, or a number if it is a dense column's of one output."
            )
        centred[j // width] &= j % width > 0

    lines = {"fixed effects": "a multivariate Normal"} if precision.ndim > 1 else {}
    for j, name in enumerate(names if precision.ndim == 1 else []):
        lines[name] = f"fixed at {mean[j]:g}" if fixed[j] else f"Normal({mean[j]:.4g}, {precision[j] ** -0.5:.4g})"
        lines[name] += " at the mean of the predictors" * bool(j % width == 0 and centred[j // width])

    def choose(name: str, default: Positive) -> Positive | float:
        chosen = _positive(name, own.get(name, default))
        lines[name] = f"fixed at {chosen:g}" if isinstance(chosen, float) else str(chosen)
        return chosen

    groups = []
    for term, spread in zip(encoder.groups, slopes, strict=True):
        scales = 2.5 / np.where(spread.constant, 1.0, spread.sd)
        chosen = [choose(name, HalfStudentT(3, scale)) for name, scale in zip(sd_names(term), scales, strict=True)]
        groups.append(GroupPrior(len(term.levels), chosen, scales.tolist()))
        lines |= dict.fromkeys(correlation_names(term), "Huang and Wand's, with 3 degrees of freedom")
    dispersion = choose("dispersion", DefaultDispersion()) if response.counts else None
    return Priors(mean, precision, fixed, centred, groups, dispersion, lines)

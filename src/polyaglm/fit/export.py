"""A fit as the tree of data sets that ArviZ takes."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from polyaglm.fit.loo import log_likelihood
from polyaglm.fit.predictor import Predictor, simulate
from polyaglm.runtime.jit import Floats
from polyaglm.runtime.limits import check_room

if TYPE_CHECKING:
    from polyaglm.fit.fit import Fit

MOST_CELLS = 5e7  # rows times draws, above which the pointwise groups must be asked for


def _safe(name: str) -> str:
    """A tree's names cannot hold a slash or be a dimension's."""
    return name + "_" if name in ("chain", "draw", "row") else name.replace("/", "∕")


def to_arviz(fit: "Fit", pointwise: bool | None) -> xr.DataTree:
    draws, shape, dims = fit.stacked, fit.x.shape[:2], ["chain", "draw"]
    coords: dict[str, Any] = {name: np.arange(size) for name, size in zip(dims, shape, strict=True)}
    names, values = draws.parameters()
    posterior = {_safe(name): (dims, values[:, j].reshape(shape)) for j, name in enumerate(names)}
    levels = {}
    for g, term in enumerate(fit.spec.encoder.groups):
        levels[level := _safe(f"{term.name}_level")] = term.levels
        for effect, effects in zip(term.effects, draws.effects(g).transpose(2, 0, 1), strict=True):
            posterior[_safe(f"{effect}|{term.name}")] = ([*dims, level], effects.reshape(*shape, -1))
    groups = {"posterior": xr.Dataset(posterior, coords | levels)}
    weights = None if fit.training is None else fit.training.outcome.weights
    if pointwise is None:
        pointwise = (
            weights is not None and _are_copies(fit, weights) and int(weights.sum()) * len(draws.x) <= MOST_CELLS
        )
    groups |= _pointwise(fit, coords) if pointwise else {}
    return xr.DataTree.from_dict(groups)


def _are_copies(fit: "Fit", weights: Floats) -> bool:
    return not fit.spec.counting.survey and not (weights % 1).any()


def _pointwise(fit: "Fit", coords: dict[str, Any]) -> dict[str, xr.Dataset]:
    """ArviZ knows no weights, so a row appears as often as its weight says."""
    (rows, outcome, _), predictor, name = fit.trained_on(), Predictor(fit.stacked), _safe(fit.spec.response.name)
    if not _are_copies(fit, outcome.weights):
        raise ValueError("ArviZ cannot take survey weights or fractional ones. Use fit.loo(), or pointwise=False.")
    check_room(
        3 * outcome.weights.sum() * len(fit.stacked.x), "The pointwise groups", "Use fit.loo(), which works in blocks."
    )
    if (outcome.weights != 1).any():
        copies = np.repeat(np.arange(len(rows)), outcome.weights.astype(int))
        rows, outcome = rows.take(copies), outcome.take(copies)
    parts = predictor.blocks(lambda some, span: log_likelihood(predictor, some, outcome.take(span)), rows)
    drawn, groups, place = {"log_likelihood": np.vstack(list(parts)).T}, {}, {"row": np.arange(len(rows))}
    if not fit.spec.response.classes or outcome.trials.max() == 1:
        drawn["posterior_predictive"] = simulate(predictor, rows, outcome.trials, 0)
        observed = np.arange(1, len(outcome.events) + 1) @ outcome.events
        groups["observed_data"] = xr.Dataset({name: ("row", observed.astype(np.int64))}, place)
    for group, array in drawn.items():
        groups[group] = xr.Dataset({name: ([*coords, "row"], array.reshape(*fit.x.shape[:2], -1))}, coords | place)
    return groups

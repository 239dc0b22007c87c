"""A fit as the tree of data sets that ArviZ takes."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from polyaglm.fit.loo import log_likelihood
from polyaglm.fit.predictor import Predictor, simulate
from polyaglm.runtime.limits import check_room

if TYPE_CHECKING:
    from polyaglm.fit.fit import Fit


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
    if pointwise is None:
        pointwise = fit.training is not None and fit.spec.rows * len(draws.x) <= 5e7
    if pointwise:
        (rows, outcome, _), predictor, name = fit.trained_on(), Predictor(draws), _safe(fit.spec.response.name)
        check_room(3 * len(rows) * len(draws.x), "The pointwise groups", "Use fit.loo(), which works in blocks.")
        parts = predictor.blocks(lambda some, span: log_likelihood(predictor, some, outcome.take(span)), rows)
        found = {"log_likelihood": np.vstack(list(parts)).T * outcome.weights}
        if not fit.spec.response.classes or outcome.trials.max() == 1:
            found["posterior_predictive"] = simulate(predictor, rows, outcome.trials, 0)
            observed = np.arange(1, len(outcome.events) + 1) @ outcome.events
            groups["observed_data"] = xr.Dataset(
                {name: ("row", observed.astype(np.int64))}, {"row": np.arange(len(rows))}
            )
        for group, array in found.items():
            groups[group] = xr.Dataset(
                {name: ([*dims, "row"], array.reshape(*shape, -1))}, coords | {"row": np.arange(len(rows))}
            )
    return xr.DataTree.from_dict(groups)

"""Regression models, from a formula or from arrays."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from polyaglm.algebra.priors import Normal
from polyaglm.data.arrays import ArrayEncoder, as_matrix, labels_of
from polyaglm.data.frames import is_lazy
from polyaglm.data.learning import learn_encoder
from polyaglm.data.observed import ArrayData, TableData
from polyaglm.data.response import CLASS_FAMILIES, Outcome, Response
from polyaglm.data.rows import Encoder, Rows
from polyaglm.fit.parts import Spec, Training
from polyaglm.fit.separation import PRIOR_DRIVES
from polyaglm.model.assemble import assemble
from polyaglm.model.base import BaseModel
from polyaglm.model.priors import Prior, Priors, resolve
from polyaglm.model.tally import Spread, Tally
from polyaglm.runtime.messages import listing, notice


def _notes(names: list[str], spread: Spread, tally: Tally, response: Response) -> list[str]:
    notes, constant = [], np.flatnonzero(spread.constant)
    if len(constant) and spread.values[constant[0], 0] != 0:
        constant = constant[1:]  # the intercept
    if len(constant):
        notes.append(
            f"Constant columns, whose coefficients only the prior decides: {listing(names[j] for j in constant)}."
        )
    if twins := [f"{names[a]} = {names[b]}" for a, b in spread.twins()]:
        notes.append(f"Equal columns, whose coefficients only the prior tells apart: {listing(twins)}.")
    rest = tally.dense.weight - tally.events.sum()
    if not tally.events.all() or (not response.counts and rest <= 1e-9 * tally.dense.weight):
        what = "Every trial is an event" if tally.events.all() else "There are no events"
        notes.append(f"{'A class is never seen' if response.classes else what}, so {PRIOR_DRIVES}.")
    return notes


class Model(BaseModel):
    """A regression of `formula` on the table `data`, which may be a Dask data frame.

    family: "binomial", "negative_binomial", "multinomial" or "one_vs_each".
    trials, weights: a column's name, a number, or a value for each row. Weights are frequencies.
    event: the label of the response that counts as an event.
    prior: a `Normal` on all fixed effects, or a dict from parameter names to priors or fixed values.
    missing: "raise", or "drop" to leave out rows with a missing value.
    """

    def __init__(
        self,
        formula: str,
        data: Any,
        family: str = "binomial",
        trials: Any = None,
        event: Any = None,
        weights: Any = None,
        prior: Prior = None,
        missing: str = "raise",
    ) -> None:
        source = TableData(formula, data, family, trials, event, weights, missing)
        if is_lazy(data):
            from polyaglm.model.cluster import build_from_frame

            build_from_frame(self, source, data, prior)
            return
        table, response, outcome, left_out = source.read(data)
        encoder = learn_encoder(source.formula, table, outcome.frequency, len(table))
        self._build(formula, encoder, response, encoder.rows(table), outcome, prior, left_out, table)

    @classmethod
    def from_arrays(
        cls,
        X: Any,
        y: Any,
        family: str = "binomial",
        trials: Any = None,
        offset: Any = None,
        weights: Any = None,
        prior: Prior = None,
        *,
        event: Any = None,
    ) -> "Model":
        """X (n, p) is taken as it is, dense, SciPy sparse or a Dask array, and no intercept is added.

        For classes, y holds labels, or is an (n, classes) matrix of counts.
        """
        model, source = cls.__new__(cls), ArrayData(family, event)
        if is_lazy(X):
            from polyaglm.model.cluster import build_from_array

            build_from_array(model, source, X, {"y": y, "trials": trials, "weights": weights, "offset": offset}, prior)
            return model
        matrix = as_matrix(X)
        n, p = matrix.shape
        # The sparse solvers need one output and independent priors, and do not pay on a small, narrow matrix.
        covariances = isinstance(prior, Normal) and prior.precision.ndim > 1
        dense = family in CLASS_FAMILIES or covariances or (p <= 64 and n * p < 1e7)
        encoder = ArrayEncoder(p, sparse.issparse(matrix) and not dense, offset is not None, labels_of(X))
        rows, response, outcome, left_out = source.read(encoder, X, y, trials, weights, offset)
        model._build(f"y ~ X, with {p:,} columns", encoder, response, rows, outcome, prior, left_out)
        return model

    def describe(
        self,
        title: str,
        encoder: Encoder,
        response: Response,
        tally: Tally,
        prior: Prior,
        left_out: dict[str, int],
        rows: Rows | None = None,
        outcome: Outcome | None = None,
    ) -> Priors:
        """Set `spec` and return the priors. `rows` and `outcome` are needed for group effects and sparse columns."""
        if response.classes and (encoder.groups or encoder.sparse_names):
            raise ValueError(
                f"Group effects and factors of over 200 levels are not offered for {response.family} models."
            )
        if encoder.sparse_names and isinstance(prior, Normal) and prior.precision.ndim > 1:
            raise ValueError("A prior with covariances is not offered with a factor of over 200 levels.")
        notes = _notes(encoder.names, tally.dense, tally, response)
        if single := [
            text.strip("`")
            for text, found in (encoder.coding.levels if hasattr(encoder, "coding") else {}).items()
            if len(found) == 1
        ]:
            notes.append(f"Constant factors, which have no effect to estimate: {listing(single)}.")
        notes += [
            f"{t.name!r} has one group, so only the prior decides its sd." for t in encoder.groups if len(t.levels) == 1
        ]
        if rows is not None and np.ptp(rows.offset) > 50:
            notes.append("The offset varies by over 50 on the log scale. An exposure goes in as offset(log(...)).")
        sds, slopes = tally.dense.default_sd(), []
        if rows is not None and outcome is not None:
            slopes = [Spread.of(term.values, outcome.frequency) for term in rows.groups]
            if rows.sparse is not None:
                spread = Spread.of_sparse(rows.sparse, outcome.frequency)
                sds = np.r_[sds, spread.default_sd()]
                notes = list(dict.fromkeys(notes + _notes(encoder.sparse_names, spread, tally, response)))
        priors = resolve(prior, encoder, response, sds, tally.offset_sum / tally.dense.weight, slopes)
        self.spec = Spec(title, encoder, response, tally.rows, left_out, priors.lines, notes)
        for note in notes:
            notice(note)
        return priors

    def _build(
        self,
        title: str,
        encoder: Encoder,
        response: Response,
        rows: Rows,
        outcome: Outcome,
        prior: Prior,
        left_out: dict[str, int],
        table: pd.DataFrame | None = None,
    ) -> None:
        tally = Tally.of(rows, outcome, response)
        priors = self.describe(title, encoder, response, tally, prior, left_out, rows, outcome)
        self.problem, self.coordinates = assemble(rows, outcome, response, priors, tally)
        self.training = Training(replace(rows, centre=self.coordinates.centre), outcome, table)

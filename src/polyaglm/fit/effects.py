"""Average effects on the scale of the outcome: predictions with one variable changed, averaged over rows."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from polyaglm.data import columns, frames, labels
from polyaglm.data.arrays import labels_of, vector
from polyaglm.data.rows import GroupRows, Rows
from polyaglm.data.tables import TableEncoder
from polyaglm.fit.parts import Training
from polyaglm.fit.predictor import Predictor
from polyaglm.fit.summary import summarise
from polyaglm.runtime.jit import Floats
from polyaglm.runtime.messages import check_known

MOST_ROWS = 20_000  # averages over more rows use a sample of this many
MOST_LEVELS = 30  # a factor with more is left out of the table of all effects


class Averager:
    def __init__(self, predictor: Predictor, table: pd.DataFrame, weights: Floats, offset: Floats | None) -> None:
        self.predictor, self.encoder = predictor, predictor.draws.spec.encoder
        self.variables = self.encoder.predictors() if isinstance(self.encoder, TableEncoder) else list(table.columns)
        if len(table) > MOST_ROWS:
            rows = np.random.default_rng(0).choice(len(table), MOST_ROWS, replace=False)
            table, weights, offset = table.iloc[rows], weights[rows], None if offset is None else offset[rows]
        self.table, self.weights, self.offset = table, weights / weights.sum(), offset

    def _encode(self, table: pd.DataFrame) -> Rows:
        return self.encoder.encode(table, self.offset, self.predictor.groups != "typical")

    @cached_property
    def _own_groups(self) -> list[GroupRows]:
        return self._encode(self.table).groups

    def _column(self, variable: str) -> pd.Series:
        check_known("predictor", variable, self.variables)
        return self.table[variable]

    def average(self, variable: str, values: Any) -> Any:
        """Draws (outputs, S) of the mean prediction with `variable` set to `values`."""
        self._column(variable)
        changed = self.table.copy(deep=False)
        changed[variable] = values
        rows = self._encode(changed)
        if rows.groups:  # a row keeps its groups, even if the variable also names them
            kept = zip(rows.groups, self._own_groups, strict=True)
            rows = replace(rows, groups=[own._replace(values=new.values) for new, own in kept])
        return sum(self.predictor.blocks(lambda some, span: self.weights[span] @ self.predictor.mean(some), rows))

    def levels(self, variable: str) -> list[Any] | None:
        """A factor's levels, the reference first, or a number's two values. None for other numbers."""
        column = self._column(variable)
        known = self.encoder.factor_levels(variable) if isinstance(self.encoder, TableEncoder) else None
        if known is None:
            if columns.is_labels(column):
                return labels.levels(column)
            return sorted(column.unique().tolist()) if column.nunique() == 2 else None
        own = {labels.label(each): each for each in column.unique().tolist()}
        return [own.get(each, each) for each in known]

    def grid(self, variable: str) -> list[Any]:
        values = self.levels(variable)
        if values is None:
            low, high = np.quantile(columns.numbers(self.table[variable]), [0.01, 0.99])
            values = np.linspace(low, high, 15).tolist()
            values = pd.to_datetime(values, unit="D").tolist() if self.table[variable].dtype.kind == "M" else values
        return values

    def effects(self, variable: str) -> dict[str, Floats]:
        """Each level against the reference, or the slope per unit by a central difference.

        A number that enters through a step has no slope, so its upper quartile is set against its lower.
        """
        if (levels := self.levels(variable)) is not None:
            base = self.average(variable, levels[0])
            names = [f"{variable}: {labels.label(each)} vs {labels.label(levels[0])}" for each in levels[1:]]
            return {name: self.average(variable, each) - base for name, each in zip(names, levels[1:], strict=True)}
        x = columns.numbers(self.table[variable])
        expressions = self.encoder.coding.expressions.values() if isinstance(self.encoder, TableEncoder) else []
        if any(each.steps and variable in each.variables for each in expressions):
            a, b = np.quantile(x, [0.25, 0.75], method="nearest")
            a, b = (a, b) if a < b else (x.min(), x.max())
            return {f"{variable}: {b:g} vs {a:g}": self.average(variable, b) - self.average(variable, a)}
        step = 1e-4 * (x.std() or 1.0)
        low = np.maximum(x - step, x.min())  # a transform may be undefined below the data
        change = self.average(variable, low + 2 * step) - self.average(variable, low)
        return {f"{variable}: per {'day' if self.table[variable].dtype.kind in 'mM' else 'unit'}": change / (2 * step)}

    def table_of(self, draws: dict[Any, Floats], level: float) -> pd.DataFrame:
        classes = self.predictor.response.classes
        index = pd.MultiIndex.from_product([list(draws), classes]) if classes else pd.Index(list(draws))
        values = np.vstack([np.empty((0, len(self.predictor.draws.x))), *draws.values()])
        return summarise(index, values.T, level)


def new_averager(predictor: Predictor, training: Training | None, data: Any, offset: Any) -> Averager:
    """Over the training rows if they are given, else over `data`. An array's columns are called x0, x1, ..."""
    encoder: Any = predictor.draws.spec.encoder
    if training is not None:
        data, offset = training.table, training.rows.offset
    if isinstance(encoder, TableEncoder):
        table, offset = frames.as_table(data), None
    elif encoder.sparse_names:
        raise ValueError("Average effects are not offered for sparse input.")
    else:
        labels = getattr(encoder, "inputs", encoder).labels
        data = training.rows.take(slice(None)).columns.T if training and data is None else data
        table = pd.DataFrame(frames.as_table(data, labels) if labels and labels_of(data) else np.asarray(data))
        table = table.set_axis(labels or [f"x{j}" for j in range(table.shape[1])], axis=1)
        offset = None if offset is None else vector(offset, "offset", len(table)).to_numpy()
    return Averager(predictor, table, training.outcome.frequency if training else np.ones(len(table)), offset)

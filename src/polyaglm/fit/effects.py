"""Average effects on the scale of the outcome: predictions with one variable changed, averaged over rows."""

from typing import Any

import numpy as np
import pandas as pd

from polyaglm.data import columns
from polyaglm.data.rows import Encoder
from polyaglm.data.tables import TableEncoder
from polyaglm.fit.predictor import Predictor
from polyaglm.fit.summary import summarise
from polyaglm.runtime.jit import Floats
from polyaglm.runtime.messages import unknown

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

    def _column(self, variable: str) -> pd.Series:
        if variable not in self.variables:
            raise unknown("predictor", variable, self.variables)
        return self.table[variable]

    def average(self, variable: str, values: Any) -> Any:
        """Draws (outputs, S) of the mean prediction with `variable` set to `values`."""
        self._column(variable)
        changed = self.table.copy(deep=False)
        changed[variable] = values
        rows = self.encoder.encode(changed, self.offset, self.predictor.groups != "typical")
        return sum(self.predictor.blocks(lambda some, span: self.weights[span] @ self.predictor.mean(some), rows))

    def levels(self, variable: str) -> list[Any] | None:
        """A factor's levels, the reference first, or a number's two values. None for other numbers."""
        column = self._column(variable)
        known = _factor_levels(self.encoder, variable)
        if known is None:
            return columns.levels(column) if columns.is_labels(column) or column.nunique() == 2 else None
        own = {columns.label(each): each for each in column.unique().tolist()}
        return [own.get(each, each) for each in known]

    def grid(self, variable: str) -> list[Any]:
        values = self.levels(variable)
        if values is None:
            low, high = np.quantile(columns.numbers(self.table[variable]), [0.01, 0.99])
            values = np.linspace(low, high, 15).tolist()
        return values

    def effects(self, variable: str) -> dict[str, Floats]:
        """Each level against the reference, or the slope per unit by a central difference."""
        if (levels := self.levels(variable)) is not None:
            base = self.average(variable, levels[0])
            return {f"{variable}: {each} vs {levels[0]}": self.average(variable, each) - base for each in levels[1:]}
        x = columns.numbers(self.table[variable])
        step = 1e-4 * (x.std() or 1.0)
        low = np.maximum(x - step, x.min())  # a transform may be undefined below the data
        change = self.average(variable, low + 2 * step) - self.average(variable, low)
        return {f"{variable}: per unit": change / (2 * step)}

    def table_of(self, draws: dict[Any, Floats], level: float) -> pd.DataFrame:
        classes = self.predictor.response.classes
        index = pd.MultiIndex.from_product([list(draws), classes]) if classes else pd.Index(list(draws))
        values = np.vstack([np.empty((0, len(self.predictor.draws.x))), *draws.values()])
        return summarise(index, values.T, level)


def _factor_levels(encoder: Encoder, variable: str) -> list[str] | None:
    for text, levels in encoder.levels.items() if isinstance(encoder, TableEncoder) else []:
        expression = encoder.expressions[text]  # type: ignore[attr-defined]
        if expression.bare and expression.name == variable:
            return levels
    return None

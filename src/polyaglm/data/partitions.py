"""Learning about a table that comes in partitions, each of which may see only some of a column's labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from polyaglm.data import columns
from polyaglm.data.expressions import Expression
from polyaglm.data.formula import Formula
from polyaglm.runtime.jit import Indices


def examples(formula: Formula, table: pd.DataFrame) -> Indices:
    """Which rows to keep, as booleans, so that every label and every factor's level is shown."""
    keep = np.arange(len(table)) < 2
    for _, column in table.items():
        if columns.is_labels(column):
            keep |= ~column.duplicated().to_numpy()
    for expression in map(Expression, formula.expressions()):
        if expression.forced and expression.learns:
            raise ValueError(f"With a Dask data frame, compute {expression.name} as a column first.")
        if expression.forced:
            keep |= ~expression.column(table).duplicated().to_numpy()
    return keep


def stack(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Converted partitions one under another. A column that any of them declares to be labels stays labels."""
    parts = [each for each in parts if len(each)] or parts
    shared = {name: _categories([each[name] for each in parts]) for name in parts[0].columns}
    declared = {name: dtype for name, dtype in shared.items() if dtype is not None}
    plain = pd.concat([each.astype(dict.fromkeys(declared, object)) for each in parts], ignore_index=True)
    return plain.astype(declared)


def _categories(pieces: list[pd.Series]) -> Any:
    """The dtype that serves all pieces of a Categorical: the fullest if it holds the others, or else a sorted one."""
    if not (dtypes := [each.dtype for each in pieces if columns.is_declared(each)]):
        return None
    fullest = max(dtypes, key=lambda each: len(each.categories))
    order = fullest.categories
    if len(dtypes) == len(pieces) and all(
        order[order.isin(each.categories)].equals(each.categories) for each in dtypes
    ):
        return fullest
    if fullest.ordered:
        raise ValueError(
            f"The partitions disagree on the order of {pieces[0].name!r}. "
            "Give them one, with .astype(pd.CategoricalDtype(categories, ordered=True))."
        )
    return pd.Categorical(pd.concat([each.astype(object) for each in pieces]).infer_objects()).dtype

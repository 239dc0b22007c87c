"""Comparisons inside a formula, such as I(risk >= 'medium') or I(day < '2020-05-01'), by the column's meaning."""

import re
from typing import Any

import numpy as np
import pandas as pd

from polyaglm.data import columns, labels
from polyaglm.runtime.messages import check_known


def _is_labels(side: Any) -> bool:
    return isinstance(side, pd.Series) and columns.is_labels(side)


def _is_word(side: Any) -> bool:
    """Whether a side is text that spells no date."""
    first = (side.iloc[0] if len(side) else "") if _is_labels(side) else side
    return isinstance(first, str) and not re.match(columns.ISO_DATE, first)


def _texts(side: Any) -> Any:
    if not isinstance(side, pd.Series):
        return labels.label(side)
    codes, values = pd.factorize(side)
    return np.array([labels.label(each) for each in values.tolist()], dtype=object)[codes]


def _ranks(side: Any, order: list[str], name: Any) -> Any:
    if isinstance(side, pd.Series):
        return labels.known_codes(side, order)
    check_known(f"level of {name!r}", labels.label(side), order)
    return order.index(labels.label(side))


def _numbers(side: Any, column: pd.Series) -> Any:
    """A side as numbers. Text is read as the `column` on the other side would hold it."""
    if isinstance(side, str):
        side = labels.meaning_of(column).read(pd.Series([side], name=f"the value set against {column.name}"))
    return columns.numbers(side) if isinstance(side, pd.Series) else side


def _by_value(ranked: pd.Series, sides: tuple[Any, Any]) -> bool:
    """Whether ordered labels are rising numbers, set against any number."""
    order = pd.to_numeric(ranked.cat.categories, errors="coerce")
    return not order.hasnans and order.is_monotonic_increasing and not any(isinstance(each, str) for each in sides)


def _by_day(side: Any, other: Any) -> Any:
    """Against a date without a time, a timestamp is its calendar day."""
    dated = isinstance(side, pd.Series) and columns.kind(side) == "date"
    return side.dt.normalize() if dated and isinstance(other, str) and re.fullmatch(columns.ISO_DATE, other) else side


def comparable(left: Any, right: Any, ordering: bool) -> tuple[Any, Any]:
    """Two sides, each a column, an array or a constant, as values that NumPy compares rightly.

    ordering: whether the comparison is <, <=, > or >=.
    """
    sides = left, right
    ranked = [each for each in sides if isinstance(each, pd.Series) and columns.kind(each) == "ordered label"]
    if ranked and ordering and not _by_value(ranked[0], sides):
        order = labels.meaning_of(ranked[0]).order or []
        return _ranks(left, order, ranked[0].name), _ranks(right, order, ranked[0].name)
    as_labels = any(map(_is_labels, sides)) and all(_is_labels(each) or np.ndim(each) == 0 for each in sides)
    if as_labels and (not ordering or all(map(_is_word, sides))):
        return _texts(left), _texts(right)
    column = next((each for each in sides if isinstance(each, pd.Series)), pd.Series([0.0], name="a number"))
    return _numbers(_by_day(left, right), column), _numbers(_by_day(right, left), column)


def check(left: Any, right: Any, ordering: bool) -> None:
    """Refuse a comparison of training data that cannot be what was meant: by the alphabet, or with a misspelt label."""
    for column, other in ((left, right), (right, left)):
        if not _is_labels(column) or not len(column):
            continue
        if ordering and _is_word(column) and _is_word(other):
            if not any(_is_labels(each) and columns.kind(each) == "ordered label" for each in (column, other)):
                raise ValueError(
                    f"The labels of {column.name!r} have no order to compare by. "
                    "Give them one with pd.Categorical(values, categories, ordered=True), or compare with == and |."
                )
        elif not ordering and np.ndim(other) == 0:
            known = column.cat.categories if columns.is_declared(column) else column.unique()
            check_known(f"level of {column.name!r}", labels.label(other), [labels.label(each) for each in known])

"""Checks and codings of a table's columns. Rows are named by their index labels."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from polyaglm.runtime.jit import Floats, Indices
from polyaglm.runtime.messages import listing, unknown

LARGEST = 1e100  # squares of anything larger overflow once summed and weighted


def as_table(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if hasattr(data, "to_pandas"):
        return data.to_pandas()
    if isinstance(data, pd.Series):
        return pd.DataFrame([data])
    if isinstance(data, dict) and not any(np.ndim(each) for each in data.values()):
        return pd.DataFrame([data])
    if isinstance(data, (dict, list)):
        return pd.DataFrame(data)
    raise ValueError(
        f"Expected a table such as a pandas DataFrame, not {type(data).__name__}. pg.read_table reads files."
    )


def select(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    for name in names:
        if name not in table.columns:
            raise unknown("column", name, table.columns, "The model needs it, and the data have only")
    chosen = table[list(dict.fromkeys(names))]
    if chosen.columns.has_duplicates:
        raise ValueError(f"More than one column is called {listing(set(chosen.columns[chosen.columns.duplicated()]))}.")
    return chosen


def complete_rows(table: pd.DataFrame, drop: bool, remedy: str = "") -> Indices | None:
    """Which rows have no missing value, or None if all. Unless `drop`, a missing value is an error."""
    holes = {name: column.isna().to_numpy() for name, column in table.items() if column.hasnans}
    if holes and not drop:
        counts = ", ".join(f"{name!r} ({hole.sum()})" for name, hole in holes.items())
        raise ValueError(f"Missing values in {counts}. {remedy}".strip())
    return ~np.any(list(holes.values()), axis=0) if holes else None


def refuse(bad: Indices, column: pd.Series, rule: str) -> None:
    if bad.any():
        at, others = int(bad.argmax()), int(bad.sum()) - 1
        more = f" ({others} more rows too)" if others else ""
        raise ValueError(
            f"{rule}, but row {column.index[at]} of {column.name!r} is {listing([column.iloc[at]])}{more}."
        )


def is_labels(column: pd.Series) -> bool:
    if column.dtype == object:
        return types.infer_dtype(column) not in (
            "integer",
            "floating",
            "mixed-integer-float",
            "boolean",
            "decimal",
            "date",
        )
    return not (types.is_numeric_dtype(column) or column.dtype.kind in "mM")


def numbers(column: pd.Series) -> Floats:
    """A column as finite floats. Dates are days since 1970."""
    if column.dtype.kind == "O" and column.iloc[:50].astype(str).str.match(r"\d{4}-\d\d-\d\d").all():
        column = pd.to_datetime(column, format="ISO8601", utc=True)
    if types.is_datetime64_any_dtype(column):
        column = (column.dt.tz_convert(None) if column.dt.tz else column) - pd.Timestamp(0).as_unit("s")
    if types.is_timedelta64_dtype(column):
        column = column / pd.Timedelta(days=1)
    if is_labels(column) or types.is_complex_dtype(column):
        words = pd.to_numeric(column.astype(str), errors="coerce").isna().to_numpy()
        refuse(words, column, "Numbers are needed")
    values = column.to_numpy(dtype=float, na_value=np.nan)
    if len(values) and not -LARGEST < values.min() <= values.max() < LARGEST:
        refuse(~(np.abs(values) < LARGEST), column, "Values must be finite and below 1e100")
    return values


def counts(column: pd.Series, what: str) -> Floats:
    values = numbers(column)
    refuse((values < 0) | (values != np.round(values)), column, f"{what} must be whole numbers, 0 or more")
    refuse(values > 2.0**53, column, f"{what} must be at most 2^53")
    return values


def label(value: Any) -> str:
    """The text by which a level is known, the same for 3 and 3.0."""
    return str(int(value)) if isinstance(value, (float, np.floating)) and value.is_integer() else str(value)


def folded(value: Any) -> str:
    """A label without its letter case and spaces."""
    return "".join(label(value).casefold().split())


def check_alignment(name: str, values: Any, data: Any) -> None:
    """Values are matched to rows by position. Refuse those whose labels say that they are in another order."""
    labelled = all(isinstance(each, (pd.Series, pd.DataFrame)) for each in (values, data)) and len(values) == len(data)
    if labelled and not values.index.equals(data.index) and values.index.isin(data.index).all():
        raise ValueError(f"{name} has the data's index in another order. Sort them alike, or pass its .to_numpy().")


def levels(column: pd.Series) -> list[Any]:
    """The values that occur: in a Categorical's order, or else sorted."""
    found = column.unique()
    if isinstance(column.dtype, pd.CategoricalDtype):
        found = found.sort_values()
    values = [each if isinstance(each, (str, int, float)) else str(each) for each in pd.Series(found).tolist()]
    if not isinstance(column.dtype, pd.CategoricalDtype):
        values.sort(key=lambda each: (isinstance(each, str), each))
    seen: dict[str, Any] = {}
    for value in values:
        other = seen.setdefault(folded(value), value)
        if other is not value:
            raise ValueError(
                f"Column {column.name!r} has the levels {other!r} and {value!r}, which differ only in letter case, "
                "spaces or type. Make them the same, or clearly different."
            )
    return values


def codes(column: pd.Series, known: list[str]) -> tuple[Indices, list[str]]:
    """Each row's place among the `known` labels, and the new labels, which are numbered on from those."""
    found, values = pd.factorize(column)
    labels = np.array([label(each) for each in values.tolist()], dtype=object)
    places = pd.Index(known, dtype=object).get_indexer(labels)
    new = places < 0
    alike = {folded(each): each for each in known} if new.any() else {}
    for each in labels[new]:
        if (other := alike.get(folded(each))) is not None:
            raise ValueError(f"Column {column.name!r} has {each!r}, which was not seen in training. Is it {other!r}?")
    places[new] = len(known) + np.arange(new.sum())
    return places[found], labels[new].tolist()


def known_codes(column: pd.Series, known: list[str]) -> Indices:
    places, new = codes(column, known)
    if new:
        raise ValueError(
            f"Column {column.name!r} has the level {listing(new)}, which was not seen in training. "
            f"Its levels are {listing(known)}."
        )
    return places

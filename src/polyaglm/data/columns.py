"""A converted column's kind, its checks, and its values as numbers. Rows are named by their index labels."""

from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from polyaglm.runtime.jit import Floats, Indices
from polyaglm.runtime.messages import listing

type Kind = Literal["number", "label", "ordered label", "date", "duration"]

LARGEST = 1e100  # squares of anything larger overflow once summed and weighted
ISO_DATE = r"\s*\d{4}-\d\d-\d\d"  # how a date starts in the one spelling that has a single reading
_KINDS: dict[str, Kind] = {**dict.fromkeys("fiub", "number"), "M": "date", "m": "duration"}


def kind(column: pd.Series) -> Kind:
    """Of a column that has passed through `frames.convert`."""
    return "ordered label" if getattr(column.dtype, "ordered", False) else _KINDS.get(column.dtype.kind, "label")


def is_labels(column: pd.Series) -> bool:
    return kind(column) in ("label", "ordered label")


def is_declared(column: pd.Series) -> bool:
    """Whether the user has said that these are labels, and listed them."""
    return isinstance(column.dtype, pd.CategoricalDtype)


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


def check_alignment(name: str, values: Any, data: Any) -> None:
    """Values are matched to rows by position. Refuse those whose labels say that they are in another order."""
    labelled = all(isinstance(each, (pd.Series, pd.DataFrame)) for each in (values, data)) and len(values) == len(data)
    if labelled and not values.index.equals(data.index) and values.index.isin(data.index).all():
        raise ValueError(f"{name} has the data's index in another order. Sort them alike, or pass its .to_numpy().")


def _dates(labels: pd.Series) -> pd.Series:
    text = labels.astype(str)
    refuse(~text.str.match(ISO_DATE).to_numpy(bool), labels, "Dates are needed, spelt like 2024-03-01")
    with suppress(ValueError):
        return pd.to_datetime(text, format="ISO8601")
    dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")  # several time zones, or a bad date
    refuse(dates.isna().to_numpy(), labels, "Dates are needed, spelt like 2024-03-01")
    return dates


def _durations(labels: pd.Series) -> pd.Series:
    text = labels.astype(str)
    durations = pd.to_timedelta(text.where(text.str.contains("[a-zA-Z:]")), errors="coerce")  # a unit is needed
    refuse(durations.isna().to_numpy(), labels, "Durations are needed, spelt like '2 days'")
    return durations


def _numerals(labels: pd.Series) -> pd.Series:
    values = pd.to_numeric(text := labels.astype(str), errors="coerce")
    refuse(values.isna().to_numpy(), labels, "Numbers are needed")
    pointed = text.str.contains(".", regex=False).to_numpy(bool)
    if text[pointed].str.fullmatch(r"\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*").all():
        refuse(pointed, labels, "Numbers are needed, not text whose point may mark decimals or thousands")
    return values


def numbers(column: pd.Series) -> Floats:
    """A column as finite floats. Dates are days since 1970 (UTC), and durations are days. Labels must spell these."""
    if is_labels(column):
        column = (_dates if column.iloc[:1].astype(str).str.match(ISO_DATE).any() else _numerals)(column)
    if kind(column) == "date":
        column = (column.dt.tz_convert(None) if column.dt.tz else column) - pd.Timestamp(0).as_unit("s")
    if kind(column) == "duration":
        column = column / pd.Timedelta(days=1)
    values = column.to_numpy(dtype=float, na_value=np.nan)
    if len(values) and not -LARGEST < values.min() <= values.max() < LARGEST:
        refuse(~(np.abs(values) < LARGEST), column, "Values must be finite and below 1e100")
    return values


def counts(column: pd.Series, what: str) -> Floats:
    values = numbers(column)
    refuse((values < 0) | (values != np.round(values)), column, f"{what} must be whole numbers, 0 or more")
    refuse(values > 2.0**53, column, f"{what} must be at most 2^53")
    return values


class Meaning(NamedTuple):
    """What a column held in training. New rows, and constants in a formula, are read in the same way."""

    kind: Kind
    order: list[str] | None = None  # of ordered labels
    zone: str | None = None  # of dates, if they have a time zone

    def read(self, column: pd.Series) -> pd.Series:
        """A column of numbers, dates or durations as this kind. Labels are matched later, by `labels.codes`."""
        if self.kind in ("label", "ordered label") or not len(column):
            return column
        if is_labels(column):
            column = {"number": _numerals, "date": _dates, "duration": _durations}[self.kind](column)
        if kind(column) != self.kind:
            raise ValueError(
                f"Column {column.name!r} held {self.kind}s in training, but now holds {kind(column)}s. Convert it."
            )
        if self.kind != "date" or (self.zone is None and column.dt.tz is None):
            return column
        if column.dt.tz is not None:
            return column.dt.tz_convert(self.zone)
        return column.dt.tz_localize(self.zone, ambiguous=True, nonexistent="shift_forward")


def zone_of(column: pd.Series) -> str | None:
    """The name of a column's time zone, or UTC if that has none that can be saved."""
    if kind(column) != "date" or column.dt.tz is None:
        return None
    with suppress(KeyError, ValueError):
        return str(pd.Timestamp(0, tz=str(column.dt.tz)).tz)
    return "UTC"

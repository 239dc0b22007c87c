"""The door for users' tables: any data frame, with any dtypes, becomes a pandas table of five kinds of column.

| Kind | Held as |
|---|---|
| number | float64, integers or booleans |
| label | text, other objects, or an unordered Categorical |
| ordered label | an ordered Categorical |
| date | NumPy's datetime64, with its time zone if it has one |
| duration | NumPy's timedelta64 |

Later code asks `columns.kind`, and never meets another dtype.
"""

from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from polyaglm.runtime.jit import Floats, jit
from polyaglm.runtime.messages import listing, unknown

_DECADES = 15  # below 1; the powers of ten that smaller floats would need are not exact
_POWERS = np.array([float(f"1e{k}") for k in range(-_DECADES, _DECADES + 8)])


def is_lazy(data: Any) -> bool:
    """Whether this is Dask's."""
    return hasattr(data, "__dask_graph__")


def _foreign(data: Any) -> Any:
    """A frame of polars, Arrow or another library, wrapped by narwhals. None for anything else."""
    frame = nw.from_native(pa.table(data) if isinstance(data, pa.RecordBatch) else data, pass_through=True)
    return frame if isinstance(frame, (nw.DataFrame, nw.LazyFrame)) else None


def is_frame(data: Any) -> bool:
    return isinstance(data, pd.DataFrame) or (not isinstance(data, np.ndarray) and _foreign(data) is not None)


def column_names(data: Any) -> list[Any]:
    if isinstance(data, dict):
        return list(data)
    if isinstance(data, pd.DataFrame) or is_lazy(data):
        return list(data.columns)
    frame = _foreign(data)
    return list(as_table(data).columns) if frame is None else frame.collect_schema().names()


def as_table(data: Any, names: list[str] | None = None) -> pd.DataFrame:
    """The columns with these `names`, or all, each converted to its kind."""
    table = _as_pandas(data, names)
    if names is not None and list(table.columns) != names:
        _check_present(names, table.columns)
        table = table[names]
    if names is not None and table.columns.has_duplicates:
        raise ValueError(f"More than one column is called {listing(set(table.columns[table.columns.duplicated()]))}.")
    table = table.copy(deep=False)
    for j, dtype in enumerate(table.dtypes):
        if not _is_plain(dtype):
            table.isetitem(j, convert(table.iloc[:, j]).array)
    return table


def as_stored(data: Any, names: list[str]) -> Any:
    """A pandas table with these columns as the numbers that they are stored as: float32's exact value, and the ticks of
    Arrow's timestamps and durations. A saved fit that holds no kinds of column was fitted to those."""
    stored = {}
    for name in names if isinstance(data, pd.DataFrame) else []:
        dtype: Any = getattr(data.get(name), "dtype", np.dtype(object))
        if isinstance(dtype, pd.ArrowDtype) and dtype.kind in "mM" and not pa.types.is_date(dtype.pyarrow_dtype):
            stored[name] = data[name].astype("int64[pyarrow]")
        elif dtype.kind == "f":
            stored[name] = data[name].astype(float)
    return data.assign(**stored) if stored else data


def as_column(values: Any, name: str) -> pd.Series:
    """Any one-dimensional values, converted to their kind and numbered from 0."""
    values = values.array if isinstance(values, pd.Series) else _unwrapped(values)
    return convert(pd.Series(values, name=name, copy=False))


def _check_present(names: list[str], present: Any) -> None:
    for name in names:
        if name not in present:
            raise unknown("column", name, present, "The model needs it, and the data have only")


def _as_pandas(data: Any, names: list[str] | None) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series) or (isinstance(data, dict) and not any(map(types.is_list_like, data.values()))):
        return pd.DataFrame([data])
    if isinstance(data, dict):
        return pd.DataFrame({name: _unwrapped(values) for name, values in data.items()})
    if isinstance(data, list):
        return pd.DataFrame(data)
    if (frame := _foreign(data)) is None or is_lazy(data):
        raise ValueError(
            f"Expected a table such as a pandas DataFrame, not {type(data).__name__}. pg.read_table reads files."
        )
    if names:
        _check_present(names, frame.collect_schema().names())
        frame = frame.select(nw.col(*names))
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    return pd.DataFrame({name: _unwrapped(frame[name].to_native()) for name in frame.columns})


def _unwrapped(values: Any) -> Any:
    """A column of polars or Arrow as a pandas array of the same type. Anything else as it is."""
    if isinstance(values, (pa.Array, pa.ChunkedArray)):
        return pd.arrays.ArrowExtensionArray(values)
    if isinstance(values, (np.ndarray, list, dict, pd.Series, pd.Index)):
        return values
    column = nw.from_native(values, series_only=True, pass_through=True)
    if not isinstance(column, nw.Series):
        return values
    if column.dtype == nw.Enum:
        return pd.Categorical(column.cast(nw.String).to_arrow().to_pandas(), column.dtype.categories, ordered=True)  # type: ignore[attr-defined]
    if column.dtype == nw.Categorical:  # polars gives these labels no order
        return pd.Categorical(column.cast(nw.String).to_arrow().to_pandas())
    return pd.arrays.ArrowExtensionArray(column.to_arrow())


def _is_plain(dtype: Any) -> bool:
    if isinstance(dtype, np.dtype):
        return dtype.kind in "iubmM" or dtype == np.float64
    return isinstance(dtype, (pd.StringDtype, pd.DatetimeTZDtype))


def convert(column: pd.Series) -> pd.Series:
    """The column in the dtype of its kind. Missing values stay missing."""
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if isinstance(column.dtype, pd.ArrowDtype):
        column = _from_arrow(column)
    if column.dtype == object:
        column = _from_objects(column)
    if _is_plain(column.dtype):
        return column
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = column.cat.categories
        plain = _is_plain(categories.dtype)
        return column if plain else column.cat.rename_categories(pd.Index(convert(pd.Series(categories))))
    if column.dtype.kind == "f":
        values = column.to_numpy(f"f{column.dtype.itemsize}", na_value=np.nan)
        return pd.Series(_as_written(values) if values.itemsize < 8 else values, column.index, float, column.name)
    if column.dtype.kind in "iub" and not column.hasnans:
        return column.astype(column.dtype.numpy_dtype)
    return column


def _from_arrow(column: pd.Series) -> pd.Series:
    values = pa.array(column.array)
    if pa.types.is_decimal(values.type):  # through text, which gives the nearest float
        values = values.cast(pa.string()).cast(pa.float64())
    exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}  # as floats, long codes would run together
    converted = values.to_pandas(date_as_object=False, types_mapper=exact.get if values.null_count else None)
    return converted.set_axis(column.index).rename(column.name)


def _from_objects(column: pd.Series) -> pd.Series:
    held = types.infer_dtype(column)
    if held in ("date", "datetime", "datetime64"):
        with suppress(ValueError):
            return pd.to_datetime(column)
        return pd.to_datetime(column, utc=True)  # several time zones
    if held in ("timedelta", "timedelta64"):
        return pd.to_timedelta(column)
    if held in ("integer", "boolean"):
        with suppress(OverflowError, TypeError):
            return column.astype("Int64" if held == "integer" else "boolean")
    if held in ("integer", "integer-na", "floating", "mixed-integer-float", "decimal"):
        return column.mask(column.isna(), np.nan).astype(float)
    return column


def _as_written(values: Any) -> Floats:
    """Short floats as the decimals that they print as, so that float32's 0.3 equals 0.3 and not 0.30000001."""
    if values.dtype == np.float16:
        return values.astype(str).astype(float)
    _shorten(out := values.astype(float))
    return out


@jit()
def _shorten(values: Floats) -> None:
    """Round each float32 to 6 digits, or else to 7, if it is the nearest float32 to that decimal."""
    for i in range(values.size):
        x = values[i]
        if 10.0**-_DECADES < abs(x) < 1e6:
            decade = _DECADES + (
                (((np.float64(abs(x)).view(np.int64) >> 52) - 1023) * 1233) >> 12
            )  # log10 2 ≈ 1233/2¹²
            decade += 1 if abs(x) >= _POWERS[decade + 1] else 0
            for digits in (7, 6):
                scale = _POWERS[2 * _DECADES - decade + digits - 1]
                rounded = np.rint(x * scale) / scale
                values[i] = rounded if np.float32(rounded) == x else values[i]

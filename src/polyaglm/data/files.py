"""Reading a user's table from a file."""

import csv
import io
import os
import zipfile
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from polyaglm.data import cells
from polyaglm.runtime.limits import check_room
from polyaglm.runtime.messages import check_known, listing


def read_table(path: str | os.PathLike[str], *, sheet: str | None = None, strict: bool = True) -> pd.DataFrame:
    """Read a CSV, TSV, Parquet or xlsx file. Text is UTF-8; the separator and the header row are found.

    A column of numbers or dates with a stray cell is an error. With `strict=False` it is left as text, and is
    refused only by a model that uses it.
    """
    file = Path(path).expanduser()
    suffix = file.suffix.lower()
    check_room(file.stat().st_size / 2, f"Reading {file.name}", "Read it with Dask instead.")
    try:
        if suffix in (".parquet", ".pq"):
            return pd.read_parquet(file)
        if suffix not in (".csv", ".tsv", ".tab", ".txt", ".dat", ".xlsx", ".xlsm"):
            raise ValueError("its name must end in .csv, .tsv, .txt, .parquet or .xlsx.")
        grid, separator = (_workbook(file, sheet), "") if suffix.startswith(".xls") else _text(file)
        return _table(grid, separator, strict)
    except UnicodeDecodeError:
        raise ValueError(f"Cannot read {file.name}: it is not UTF-8 text. Save it as CSV UTF-8.") from None
    except (ValueError, csv.Error, zipfile.BadZipFile) as error:
        raise ValueError(f"Cannot read {file.name}: {error}") from None


def _text(file: Path) -> tuple[pd.DataFrame, str]:
    import pyarrow as pa
    from pyarrow import csv as arrow

    text = file.read_text(encoding="utf-8-sig")
    if "\0" in text:
        raise ValueError("it is not UTF-8 text. Save it as CSV UTF-8.")
    lines = list(islice((line for line in io.StringIO(text[:20_000_000]) if line.strip(",;\t|\n ")), 200))
    if not lines:
        raise ValueError("it is empty.")

    def fit(separator: str) -> tuple[bool, int, int]:
        widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator))
        count, width = max((count, width) for width, count in widths.items())
        header = any(len(row) == width for row in csv.reader(lines[: max(1, len(lines) // 2)], delimiter=separator))
        return width > 1 and header, count, width

    separator = max("\t;|,", key=lambda each: (*fit(each)[:2], each != "|"))
    width = fit(separator)[2]
    separator = separator if width > 1 else ","
    reader, start = csv.reader(source := io.StringIO(text[:20_000_000]), delimiter=separator), 0
    above: list[str] = []
    while len(row := next(reader, [""] * width)) != width:  # a title
        start, above = source.tell(), row
    if len(above) == width - 1 > 1:
        raise ValueError(f"{listing(above)} is a title, or a header one name short. Delete it, or name every column.")
    ragged: list[str] = []

    def skip(line: Any) -> str:
        if line.text.strip(separator + " \t"):
            ragged.append(f"the line {line.text[:80]!r} has {line.actual_columns} cells where the others have {width}.")
        return "skip"

    names = [str(j) for j in range(width)]
    table = arrow.read_csv(
        io.BytesIO(text[start:].encode() + b"\n"),
        arrow.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
        arrow.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=skip),
        arrow.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    if ragged:
        raise ValueError(ragged[0])
    if text.count('"') % 2 and any("\n" in column[-1].as_py() for column in table.columns):
        raise ValueError("a quotation mark is never closed.")
    return table.to_pandas().astype("str"), separator


def _workbook(file: Path, sheet: str | None) -> pd.DataFrame:
    sheets = pd.read_excel(file, sheet_name=None, header=None, dtype=object, keep_default_na=False, engine="openpyxl")
    filled = [name for name, grid in sheets.items() if grid.size]
    if sheet is not None:
        check_known("sheet", sheet, sheets)
    if sheet is None and len(filled) != 1:
        raise ValueError(f"it has the sheets {listing(filled)}. Choose one with `sheet`." if filled else "it is empty.")
    return sheets[sheet or filled[0]].fillna("").astype("str")


def _table(grid: pd.DataFrame, separator: str, strict: bool) -> pd.DataFrame:
    """From a grid of text, with any title and empty rows, to typed columns."""
    filled = grid.apply(lambda column: column.str.strip() != "")
    keep = filled.any(axis=1), filled.any(axis=0)
    grid, counts = grid.loc[keep], filled.loc[keep].iloc[:200].sum(axis=1).to_numpy()
    # A header names every column, but perhaps for the first, which R and pandas fill with row numbers.
    full = counts >= max(counts.max(initial=0) - 1, min(2, grid.shape[1]))
    header = int(full.argmax()) if len(full) else 0
    if len(grid) < header + 2:
        raise ValueError("it needs a header and at least one row under it.")
    grid = grid.loc[:, filled.loc[keep].iloc[header:].any(axis=0)]
    names = [name.strip() or f"column_{j + 1}" for j, name in enumerate(grid.iloc[header])]
    if sum(pd.Series(names).str.fullmatch(cells.POINTED)) > len(names) / 2:
        raise ValueError(
            f"its first whole row, {listing(names)}, is numbers and not a header with a name for each column."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"its header names {listing(repeated)} more than once.")
    grid = grid.iloc[header + 1 :].set_axis(names, axis=1).reset_index(drop=True)
    if (again := (grid.iloc[:, -1] == names[-1]) & (grid.iloc[:, 0] == names[0])).any() and len(names) > 1:
        raise ValueError(f"its header is repeated in row {again.idxmax()}.")
    commas = separator not in ("", ",") and any(cells.has_decimal_commas(grid[name]) for name in names)
    table = pd.DataFrame({name: cells.convert(grid[name], commas) for name in names})
    if grid.iloc[-1].str.fullmatch(r"\s*(grand )?(totals?|sum|all)\W*", case=False).any():
        amounts = table.select_dtypes("number")
        if (np.isclose(amounts.iloc[-1], amounts.iloc[:-1].sum()) & (amounts.iloc[-1] != 0)).any():
            raise ValueError("its last row is a total of the others. Delete that row.")
    for name in names if strict else []:
        if pd.api.types.is_string_dtype(table[name]) and (problem := cells.disguise(table[name], 0.75, 5)):
            raise ValueError(problem)
    return table

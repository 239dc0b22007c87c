"""Reading a user's table from a file."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from polyaglm.data import cell_numbers, cells, file_labelled, file_layout, file_parquet, file_text, file_workbook
from polyaglm.data.file_layout import Grid
from polyaglm.data.file_options import Century, DateFormat, Doubt, Options
from polyaglm.runtime.messages import check_known

TEXT, WORKBOOK, PARQUET = (".csv", ".tsv", ".tab", ".txt", ".dat"), (".xlsx", ".xlsm"), (".parquet", ".pq")
CELL_OPTIONS = ("decimal", "thousands", "date_format", "century", "na_values")
OPTIONS = {
    **dict.fromkeys(TEXT, ("sep", "encoding", *CELL_OPTIONS)),
    **dict.fromkeys(WORKBOOK, ("sheet", *CELL_OPTIONS)),
    **dict.fromkeys(PARQUET, ()),
    **dict.fromkeys(file_labelled.READERS, ("encoding",)),
    ".por": (),
}


def read_table(
    path: str | os.PathLike[str],
    *,
    sheet: str | None = None,
    strict: bool = True,
    sep: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    date_format: DateFormat = None,
    century: Century = None,
    encoding: str | None = None,
    na_values: str | float | Sequence[str | float] | None = None,
) -> pd.DataFrame:
    r"""Read a table from a CSV, TSV, xlsx, Parquet, Stata, SAS or SPSS file.

    The separator, a title and the header are found. A cell with two readings, such as `01/02/2024`, or `1.250` in a
    file with semicolons, is a ValueError that names the cell and the option that settles it.

    Args:
        path: The file. Its suffix says what kind it is.
        sheet: The name of a workbook's sheet. It is needed if several have cells.
        strict: If False, a column with a doubtful or stray cell is left as text, for a model that uses it to refuse.
        sep: The character between cells, or r"\s+" for runs of spaces.
        decimal: The decimal mark, "." or ",".
        thousands: The mark that groups thousands: ".", ",", " " or "'".
        date_format: A format such as "%d/%m/%Y" for the columns of dates, or a mapping from column names to formats.
            A format with only a time, such as "%H:%M", gives durations.
        century: The first of the hundred years in which two-digit years lie: 1900 means 1900 to 1999, and 1950 means
            1950 to 2049. It may be a mapping from column names. A format with `%y` needs it.
        encoding: The encoding of a text file, by default UTF-8. For Stata, SAS and SPSS it replaces the file's own.
        na_values: What else marks a missing cell, in any column: one such as "." or -99, or a list of them.
    """
    file = Path(path).expanduser()
    suffix = file.suffix.lower()
    file.stat()  # a missing file is the same error for every kind
    try:
        options = Options(decimal, thousands, date_format, century)
        given = {"sheet": sheet, "sep": sep, "encoding": encoding, "na_values": na_values}
        _check_options_apply(suffix, given | vars(options))
        if suffix in PARQUET:
            return file_parquet.read(file)
        if suffix in file_labelled.READERS:
            table, doubts = file_labelled.read(file, encoding)
            _refuse_doubts(table, doubts, strict)
            return table
        grid = file_workbook.read(file, sheet) if suffix in WORKBOOK else file_text.read(file, sep, encoding)
        grid = file_layout.find_table(grid)
        return _typed(grid if na_values is None else _emptied(grid, na_values), options, strict)
    except ValueError as error:
        raise ValueError(f"Cannot read {file.name}. {error}") from None


def _check_options_apply(suffix: str, given: dict[str, object]) -> None:
    if suffix not in OPTIONS:
        raise ValueError(f"Its name must end in one of {', '.join(OPTIONS)}. Unpack it, or save it as one of these.")
    for name, value in given.items():
        if value is not None and name not in OPTIONS[suffix]:
            raise ValueError(f"`{name}` does not apply to a {suffix} file. Leave it out.")


def _emptied(grid: Grid, na_values: Any) -> Grid:
    marks = [str(each) for each in (na_values if pd.api.types.is_list_like(na_values) else [na_values])]
    marked = grid.text.apply(lambda column: column.str.strip().isin(marks))
    return Grid(
        grid.text.mask(marked, ""), grid.separator, None if grid.values is None else grid.values.mask(marked, None)
    )


def _typed(grid: Grid, options: Options, strict: bool) -> pd.DataFrame:
    """From named columns of cells to numbers, dates, durations, truth values and labels."""
    for name in options.named_columns():
        check_known("column", name, list(grid.text))

    @cache
    def file_mark() -> str | None:
        return cell_numbers.shown_mark((cells.tidy(raw) for _, raw in grid.text.items()), grid.separator)

    columns, doubts = {}, {}
    for name, raw in grid.text.items():
        try:
            if grid.values is None:
                columns[name] = cells.convert(raw, options.spelling(name), file_mark)
            else:
                columns[name] = file_workbook.convert(raw, grid.values[name], options.spelling(name))
        except Doubt as doubt:
            columns[name], doubts[name] = cells.tidy(raw), doubt
    table = pd.DataFrame(columns)
    file_layout.refuse_totals(grid.text, table)
    _refuse_doubts(table, doubts, strict)
    for name in table if strict else []:
        if table[name].dtype == "str" and (problem := cells.disguise(table[name], *cells.SPOILT_FOR_THE_READER)):
            raise ValueError(f"{problem} To keep the column as text, give strict=False.")
    return table


def _refuse_doubts(table: pd.DataFrame, doubts: dict[str, Doubt], strict: bool) -> None:
    """A doubt can wait only if a model would not take the column for a factor."""
    for name, doubt in doubts.items():
        if strict or not cells.disguise(table[name], *cells.SPOILT_FOR_A_MODEL):
            raise doubt

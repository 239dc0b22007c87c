"""A sheet of an xlsx workbook as a grid of cells, which keep their own types."""

import datetime
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd

from polyaglm.data import cells
from polyaglm.data.cell_dates import DAY_AND_MONTH_IN_DIGITS
from polyaglm.data.cell_numbers import all_match
from polyaglm.data.file_layout import Grid
from polyaglm.data.file_options import Doubt, Spelling
from polyaglm.runtime.limits import check_room
from polyaglm.runtime.messages import check_known, listing

GROWTH = 12  # bytes that openpyxl takes for each byte of a sheet's XML
LONGEST_DURATION = 3650  # days; a larger value that is shown as a time is a date whose day is hidden
KINDS = {int: "number", float: "number", bool: "truth value", datetime.datetime: "date", datetime.timedelta: "duration"}
DTYPE_KINDS = {"i": "number", "f": "number", "b": "truth value", "M": "date", "m": "duration"}

type Place = tuple[int, int]  # row and column, from 1


def read(file: Path, sheet: str | None) -> Grid:
    page = _choose(_open(file, formulas=True), sheet)
    formulas = [place for place, cell in _stored(page).items() if cell.data_type == "f"]
    if formulas:
        page = _open(file, formulas=False)[page.title]
        _check_results(page, formulas)
    found = {place: _value(cell) for place, cell in _stored(page).items() if cell.value is not None}
    across = [each for each in page.merged_cells.ranges if each.max_col > each.min_col]
    for merger in page.merged_cells.ranges:  # a cell that spans several rows holds for each of them
        if merger.max_col == merger.min_col and (top := (merger.min_row, merger.min_col)) in found:
            found.update(dict.fromkeys(merger.cells, found[top]))
    if not found:
        raise ValueError(f"Its sheet {page.title!r} is empty.")
    rows, columns = (sorted(set(each)) for each in zip(*found, strict=True))
    check_room(2 * len(rows) * len(columns), "Its sheet", "Delete the cells that lie outside the table.")
    values = pd.DataFrame([[found.get((row, column)) for column in columns] for row in rows], rows, dtype=object)
    text = values.apply(lambda column: pd.Series([_text(each) for each in column], rows, dtype="str"))
    typed = values.apply(lambda column: [type(each) in KINDS for each in column])
    return Grid(text, values=values.where(typed, None), merged=tuple((each.max_row, each.coord) for each in across))


def _open(file: Path, formulas: bool) -> Any:
    """The workbook, with either its formulas or their saved results."""
    import openpyxl

    try:
        with zipfile.ZipFile(file) as archive:
            size = sum(each.file_size for each in archive.infolist() if each.filename.endswith(".xml"))
        check_room(GROWTH * size / 8, "Its sheets", "Save the table as CSV.")
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles and extensions
            return openpyxl.load_workbook(file, data_only=not formulas, keep_links=False)
    except (zipfile.BadZipFile, KeyError, SyntaxError):
        raise ValueError("It is damaged, has a password, or is not an xlsx workbook. Save it again as xlsx.") from None


def _stored(page: Any) -> dict[Place, Any]:
    """The cells in the file. openpyxl's public iterators would create every cell up to the last formatted one."""
    return page._cells


def _choose(book: Any, sheet: str | None) -> Any:
    pages = {page.title: page for page in book.worksheets}
    if sheet is not None:
        check_known("sheet", sheet, pages)
        return pages[sheet]
    filled = [name for name, page in pages.items() if any(cell.value is not None for cell in _stored(page).values())]
    if len(filled) != 1:
        raise ValueError(f"It has the sheets {listing(filled)}. Choose one with `sheet`." if filled else "It is empty.")
    return pages[filled[0]]


def _check_results(page: Any, formulas: list[Place]) -> None:
    for cell in (page.cell(*place) for place in formulas):
        if cell.value is None and cell.data_type == "n":
            raise ValueError(
                f"The formula in cell {cell.coordinate} has no saved result. Save the file from a spreadsheet."
            )


def _value(cell: Any) -> Any:
    """A cell's value. A time of day is the time since midnight."""
    from openpyxl.utils.datetime import to_excel

    value = cell.value
    if isinstance(value, datetime.time):
        return datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.datetime):
        shows_date = re.search("[dy]", re.sub(r'\[.*?\]|".*?"', "", cell.number_format), re.IGNORECASE)
        days = to_excel(value, cell.parent.parent.epoch)
        is_duration = not shows_date and abs(days) < LONGEST_DURATION  # 30 hours in the format h:mm
        return datetime.timedelta(milliseconds=round(days * 86_400_000)) if is_duration else value
    if isinstance(value, datetime.date):
        return datetime.datetime.combine(value, datetime.time())
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _text(value: Any) -> str:
    return "" if value is None else str(value).removesuffix(" 00:00:00" if type(value) is datetime.datetime else "")


def convert(text: pd.Series, values: pd.Series, spelling: Spelling) -> pd.Series:
    """A column from its typed cells and its text cells. Only the text is interpreted."""
    typed = values.dropna()
    if typed.empty:
        return cells.convert(text, spelling, lambda: None)
    kinds = typed.map(type).map(KINDS)
    kind = kinds.mode()[0]
    written = cells.tidy(text[values.isna()]).dropna()
    parsed = cells.convert(written, spelling, lambda: None).dropna()
    if spelling.is_date and kind not in ("date", "duration"):
        raise Doubt(text, kinds == kind, f"which is a {kind} and not text. Leave this column out of `date_format`.")
    if len(parsed) and parsed.dtype.kind not in DTYPE_KINDS:
        return cells.as_text(text, cells.tidy(text))  # labels, or values with a stray word
    kinds = pd.concat([kinds, pd.Series(DTYPE_KINDS[parsed.dtype.kind], parsed.index)]).sort_index()
    if (kinds != kind).any():
        raise Doubt(text, kinds != kind, f"which is not a {kind} like the others. Correct that cell, or empty it.")
    if len(parsed):
        _check_text_among_values(written, typed, kind, spelling)
    column = pd.concat([typed, parsed.astype(object)]).infer_objects()
    if kind == "number" and column.dtype.kind != "i":
        column = column.astype(float)
    if kind == "truth value" and len(column) < len(text):
        column = column.astype("boolean")
    return column.reindex(text.index)


def _check_text_among_values(written: pd.Series, typed: pd.Series, kind: str, spelling: Spelling) -> None:
    """A spreadsheet leaves as text what its own country would not write, and may have misread the cells around it."""
    if kind == "number" and spelling.decimal is None and (marked := written.str.contains("[.,]")).any():
        raise Doubt(written, marked, "which is text among numbers. Check those numbers, then give `decimal`.")
    if kind != "date" or not all_match(written, DAY_AND_MONTH_IN_DIGITS):
        return
    has_late_day = written.str.contains(r"^(?:\d\d?\D+)?(?:1[3-9]|[23]\d)\D")
    if has_late_day.all() and all(day.day <= 12 for day in typed) and any(day.day != day.month for day in typed):
        raise Doubt(
            written,
            has_late_day,
            "which is text among dates whose day and month the spreadsheet may have swapped. "
            "Check those dates, and enter this one as a date.",
        )

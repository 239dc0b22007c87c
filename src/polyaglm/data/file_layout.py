"""Where the table lies in a grid of cells: its header and rows, without a title, empty rows or a total."""

import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from polyaglm.data.cell_dates import DATE, DURATION
from polyaglm.data.cell_numbers import NUMBER
from polyaglm.data.cells import MISSING
from polyaglm.runtime.messages import listing

TOP_ROWS = 200  # the separator and the header are found from these
VALUE = f"(?:{NUMBER}|{DATE}|{DURATION}|(?i:true|false))"
YEAR = r"(19|20)\d\d"
TOTAL = r"(?i:\s*((.* |sub-?)?total[es]?( .*)?|sum|summe|(ins)?gesamt|totaal|all|overall)\W*)"
MEAN = r"(?i)\s*(mean|average)\W*"
ROUNDING = 1e-3  # by which a printed total may differ from the sum of its printed parts


class Grid(NamedTuple):
    """A file's cells, before the header is known."""

    text: pd.DataFrame
    separator: str | None = None
    values: pd.DataFrame | None = None  # a workbook's cells that are not text; None elsewhere
    merged: tuple[tuple[int, str], ...] = ()  # the last row and the address of each merger across columns


def find_table(grid: Grid) -> Grid:
    """The rows under the header, numbered from 0, in columns that have the header's names."""
    filled = grid.text.apply(lambda column: column.str.strip() != "").to_numpy()
    rows = np.flatnonzero(filled.any(axis=1))
    rows = rows[_header_place(filled[rows[:TOP_ROWS]]) :]
    if len(rows) < 2:
        raise ValueError("It needs a header and at least one row under it.")
    for last_row, address in grid.merged:
        if last_row >= grid.text.index[rows[0]]:
            raise ValueError(f"The cells {address} are merged across columns. Unmerge them, and fill each one.")
    columns = np.flatnonzero(filled[rows[0] :].any(axis=0))
    top = grid.text.iloc[rows[:TOP_ROWS], columns]
    names = _names(top)
    unbroken = rows[-1] - rows[0] == len(rows) - 1
    body = slice(rows[1], rows[-1] + 1) if unbroken else rows[1:]  # a slice copies nothing

    def cut(cells: pd.DataFrame) -> pd.DataFrame:
        return cells.iloc[body].iloc[:, columns].set_axis(names, axis=1).reset_index(drop=True)

    text = cut(grid.text)
    _refuse_second_header(text, top.iloc[0])
    _refuse_footnote(text)
    return Grid(text, grid.separator, None if grid.values is None else cut(grid.values))


def _header_place(filled: np.ndarray) -> int:
    """A header names every column, but perhaps for the first, which R and pandas fill with row numbers."""
    counts = filled.sum(axis=1)
    most = counts.max(initial=0)
    if most != 2:
        return int(np.argmax(counts >= max(most - 1, 1))) if most else 0
    # Above two columns, a lone cell on the left is a title.
    return int(np.argmax(filled[:, np.flatnonzero(filled[counts.argmax()])[-1]]))


def _names(top: pd.DataFrame) -> list[str]:
    """The names in the first of the `top` rows, once it is clear that it is a header."""
    cells = pd.Series(top.to_numpy().ravel(), dtype="str").str.strip()
    text = cells.to_numpy(object).reshape(top.shape)
    values = cells.str.fullmatch(VALUE).to_numpy().reshape(top.shape)
    words = ~values & ~cells.isin(MISSING).to_numpy().reshape(top.shape)
    header = pd.Series(text[0], dtype="str")
    valued = values[1:].sum(axis=0) > words[1:].sum(axis=0)  # the columns of numbers or dates
    recurs = (text[1:] == text[0]).any(axis=0)
    named = words[0] | (header.str.fullmatch(YEAR).to_numpy() & ~recurs)
    is_data = values[0, valued].any() and not named[valued].any() if valued.any() else recurs.all()
    if is_data or values[0].mean() > 0.5:
        raise ValueError(
            f"Its first whole row, {listing(header)}, looks like data. Put a header above it that names every column."
        )
    only_values = values[2:].any(axis=0) & ~words[2:].any(axis=0)  # from the third row on
    like_a_title = (header.iloc[1:] == "").any() or (only_values.any() and not named.all())
    if words[1].all() and (like_a_title or only_values.sum() > 1):
        raise ValueError(
            f"Either {listing(header)} or {listing(text[1])} could be its header. "
            "Keep one row above the data, with a name for every column."
        )
    names = [name or f"column_{j + 1}" for j, name in enumerate(header)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"Its header names {listing(repeated)} more than once. Give each column its own name.")
    return names


def _refuse_second_header(text: pd.DataFrame, header: pd.Series) -> None:
    again = (text.iloc[:, 0] == header.iloc[0]) & (text.iloc[:, -1] == header.iloc[-1])
    if len(header) > 1 and again.any():
        raise ValueError(f"Its header is repeated in row {again.idxmax()}. Delete that row.")


def _refuse_footnote(text: pd.DataFrame) -> None:
    """A last row that holds only a phrase, where the first column otherwise has none of that length."""
    first, *others = (cell.strip() for cell in text.iloc[-1])
    if not others or any(others) or " " not in first:
        return
    above = text.iloc[:-1, 0][text.iloc[:-1, 1:].ne("").any(axis=1)]
    if len(first) > above.str.len().max():
        raise ValueError(f"Its last row holds only {first[:80]!r}, like a footnote. Delete that row, or complete it.")


def refuse_totals(text: pd.DataFrame, table: pd.DataFrame) -> None:
    """A row that sums or averages those above it, and is labelled so or not at all, is not an observation."""
    amounts = [name for name, kind in table.dtypes.items() if kind.kind in "if"]
    labels = [name for name, kind in table.dtypes.items() if kind == "str"]
    if not amounts or len(table) < 2:
        return
    numbers, last = table[amounts].to_numpy(float), len(table) - 1
    rows = _subtotal_rows(text[labels[0]]) if labels else []
    # "total" may be an ordinary label, which matches a sum now and then; a subtotal does so wherever it stands.
    blocks = [(numbers[before + 1 : row], numbers[row]) for before, row in pairwise([-1, *rows]) if row - before > 2]
    if 2 * len(blocks) > len(rows) and np.all([_sums(*block) for block in blocks], axis=0).any():
        raise ValueError(f"Row {rows[0]} is a total of the rows above it. Delete every such row.")
    above, closing = numbers[:last], [cell.strip() for cell in text.iloc[last]]
    if any(re.fullmatch(TOTAL, cell) for cell in closing):
        is_summary = _sums(above, numbers[last]).any()
    elif any(re.fullmatch(MEAN, cell) for cell in closing):
        is_summary = np.isclose(table[amounts].iloc[:last].mean(), numbers[last], rtol=ROUNDING).any()
    else:
        unlabelled = not closing[0] and not table.iloc[:last, 0].hasnans
        is_summary = (unlabelled & _sums(above, numbers[last]) & (np.count_nonzero(above, axis=0) > 2)).any()
    if is_summary:
        raise ValueError("Its last row is a total or a mean of the others. Delete that row.")


def _subtotal_rows(labels: pd.Series) -> list[int]:
    distinct = pd.Series(labels.unique())
    totals = distinct[distinct.str.fullmatch(TOTAL)]
    return np.flatnonzero(labels.isin(totals))[:TOP_ROWS].tolist() if len(totals) else []


def _sums(above: np.ndarray, row: np.ndarray) -> np.ndarray:
    """The columns in which the row is the sum of those above."""
    return np.isclose(row, np.nansum(above, axis=0), rtol=ROUNDING) & (row != 0)

"""A delimited text file as a grid of cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from polyaglm.data.file_layout import TOP_ROWS, Grid
from polyaglm.data.file_options import WHITESPACE
from polyaglm.runtime.limits import check_room
from polyaglm.runtime.messages import listing

SEPARATORS = "\t;,|"  # of those that fit equally well, the first is taken
BLOCK = 1 << 24  # characters in which the top rows are sought, and bytes that Arrow parses at a time
GROWTH = 4  # the file is held as text, as bytes, as cells and as columns
NAME_THE_ENCODING = "Give `encoding`, such as 'cp1252' or 'utf-16', or save it as CSV UTF-8."


class Shape(NamedTuple):
    """How a separator splits the top lines."""

    is_table: bool  # there are several columns, and they begin in the upper half
    rows: int  # with the commonest width
    width: int


def read(file: Path, sep: str | None, encoding: str | None) -> Grid:
    check_room(GROWTH * file.stat().st_size / 8, "Its table", "Read it with Dask instead.")
    text = _decode(file, encoding or "UTF-8")
    if declared := re.match(r'"?sep=(.)"?\n', text):  # a first line that is meant for Excel
        sep, text = sep or declared[1], text[declared.end() :]
    if sep == WHITESPACE:
        sep, text = "\t", _spaces_to_tabs(text)
    if sep is not None and not (isinstance(sep, str) and len(sep) == 1 and sep.isascii() and sep not in '"\r\n'):
        raise ValueError(f"`sep` must be one character, or r'\\s+' for runs of spaces, not {sep!r}.")
    lines = _top_lines(text)
    if not lines:
        raise ValueError("It is empty.")
    with _cells_of_any_length():
        separator = sep or _find_separator(lines)
        if any(f'{separator} "' in line for line in lines):
            text = _without_spaces_before_quotes(text, separator)
            lines = _top_lines(text)
        width = _shape(lines, separator).width
        cells = _split(text[_start(text, separator, width) :], separator, width)
    return Grid(cells, separator=separator if sep or width > 1 else None)


def _decode(file: Path, encoding: str) -> str:
    try:
        text = file.read_text(encoding=encoding)
    except UnicodeError:
        raise ValueError(f"It is not {encoding} text. {NAME_THE_ENCODING}") from None
    except LookupError:
        raise ValueError(f"The encoding {encoding!r} is unknown. {NAME_THE_ENCODING}") from None
    if "\0" in text:
        raise ValueError(f"It is not {encoding} text. {NAME_THE_ENCODING}")
    return text.removeprefix("\ufeff")


@contextmanager
def _cells_of_any_length() -> Iterator[None]:
    before = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _spaces_to_tabs(text: str) -> str:
    trimmed = re.sub(r"(?m)^[ \t]+|[ \t]+$", "", text)
    return re.sub(r'("[^"]*")|[ \t]+', lambda found: found[1] or "\t", trimmed)


def _without_spaces_before_quotes(text: str, separator: str) -> str:
    """Arrow takes a quotation mark for an ordinary character unless it directly follows the separator."""
    return re.sub(f'(?<![^{re.escape(separator)}\\n]) *("(?:[^"]|"")*+")', r"\1", text)


def _top_lines(text: str) -> list[str]:
    return list(islice((line for line in io.StringIO(text[:BLOCK]) if line.strip(SEPARATORS + "\n ")), TOP_ROWS))


def _shape(lines: list[str], separator: str) -> Shape:
    widths = [len(row) for row in csv.reader(lines, delimiter=separator)]
    rows, width = max((rows, width) for width, rows in Counter(widths).items())
    return Shape(width > 1 and widths.index(width) < max(1, len(widths) // 2), rows, width)


def _find_separator(lines: list[str]) -> str:
    shapes = {each: _shape(lines, each) for each in SEPARATORS}
    best = max(shapes, key=lambda each: (shapes[each].is_table, shapes[each].width > 1, shapes[each].rows))
    if shapes[best].width > 1:
        return best
    spaced = _shape([_spaces_to_tabs(line) for line in lines], "\t")
    if spaced.is_table and (
        spaced.rows == len(lines) or (spaced.rows == len(lines) - 1 > 1 and " " in lines[0].strip())
    ):
        raise ValueError("Its columns may be separated by spaces. If so, give sep=r'\\s+'; if it has one, sep=','.")
    return ","


def _start(text: str, separator: str, width: int) -> int:
    """Where the first row of the table's width begins. What stands above it is a title."""
    source, start = io.StringIO(text[:BLOCK]), 0
    above: list[str] = []
    for row in csv.reader(source, delimiter=separator):
        if len(row) == width:
            break
        start, above = source.tell(), row
    if len(above) == width - 1 > 1:
        raise ValueError(f"{listing(above)} is a title, or a header one name short. Delete it, or name every column.")
    return start


def _split(text: str, separator: str, width: int) -> pd.DataFrame:
    import pyarrow as pa
    from pyarrow import csv as arrow

    ragged: list[Any] = []

    def skip(line: Any) -> str:
        if line.text.strip(separator + " \t"):
            ragged.append(line)
        return "skip"

    names = [str(j) for j in range(width)]
    cells = arrow.read_csv(
        io.BytesIO(text.encode() + b"\n"),
        arrow.ReadOptions(column_names=names, use_threads=False, block_size=BLOCK),
        arrow.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=skip),
        arrow.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    ).to_pandas()
    if '"' in text and (ragged or any(cells[name].str.contains("\n", regex=False).any() for name in names)):
        _check_quotes(text, separator)
    if ragged:
        raise ValueError(
            f"The line {ragged[0].text[:80]!r} has {ragged[0].actual_columns} cells where the others have {width}. "
            f"Correct it, or give `sep` if the separator is not {separator!r}."
        )
    return cells.astype("str")


def _check_quotes(text: str, separator: str) -> None:
    """A stray quotation mark would join the rows that follow it into one cell."""
    source, start = io.StringIO(text), 0
    try:
        for _ in csv.reader(source, delimiter=separator, strict=True):
            start = source.tell()
    except csv.Error:
        line = text[start : start + 80].partition("\n")[0]
        raise ValueError(
            f"A quotation mark in the line {line!r} is never closed at the end of a cell. Close it, or delete it."
        ) from None

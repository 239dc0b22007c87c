"""Numbers from text, with a decimal point or a decimal comma."""

import re
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from polyaglm.data.file_options import OTHER_MARK, Doubt, Spelling

GLANCE = 200  # cells that are tried first, since they nearly always show that a column does not match
_SPACERS = " '’\u00a0\u202f\u2009"  # marks that can only group thousands
_GROUPED = r"[1-9]\d{{0,2}}([{group}" + _SPACERS + r"]\d{{3}})+({point}\d*)?"
_NUMBER = r"[-+−]?((\d+({point}\d*)?|{point}\d+)([eE][-+−]?\d+)?|[iI]nf|" + _GROUPED + ")"
_LAKHS = r"[-+−]?[1-9]\d?(,\d\d)+,\d{3}(\.\d*)?"  # 12,34,567, as in India
PATTERNS = {
    ".": _NUMBER.format(group=",", point=r"\.") + "|" + _LAKHS,
    ",": _NUMBER.format(group=".", point=","),
}
_PLAIN = r"(?i:[-+]?([\d.]+(e[-+]?\d+)?|inf|infinity|nan))"
NUMBER = "|".join(PATTERNS.values())
TWO_READINGS = r"[-+−]?[1-9]\d{0,2}[.,]\d{3}"
ASK_FOR_MARKS = (
    "Give `decimal` and `thousands`, such as decimal=',' with thousands='.', or decimal='.' with thousands=','."
)


def all_match(cells: pd.Series, pattern: str) -> bool:
    """Whether every cell that is not missing matches the whole pattern."""
    return top_matches(cells, pattern) and (
        len(cells) <= GLANCE or bool(cells.str.fullmatch(f"(?:{pattern})", na=True).all())
    )


def top_matches(cells: pd.Series, pattern: str) -> bool:
    """`all_match` for the first cells. Python keeps its compiled patterns, which Arrow compiles at every call."""
    match = re.compile(pattern, re.ASCII).fullmatch
    return all(match(cell) for cell in cells.array[:GLANCE].to_numpy() if isinstance(cell, str))


def read(cells: pd.Series, spelling: Spelling, file_mark: Callable[[], str | None]) -> pd.Series | None:
    """The numbers, or None if some cell is not one. `file_mark` gives the decimal mark that the whole file shows."""
    plain = _plain(cells) if spelling.decimal != "," else None
    if plain is not None and (plain.dtype.kind == "i" or not all_match(cells, PATTERNS[","])):
        return plain
    possible = _possible_marks(cells)
    if not possible:
        return None
    decimal = _decimal_mark(cells, possible, spelling, file_mark)
    group = OTHER_MARK[decimal]
    grouped = cells.str.contains(group, regex=False)
    # Only a cell such as 1.234,5 or 1.234.567 proves that the other mark groups thousands.
    if spelling.thousands != group and grouped.any() and not cells.str.contains(f"[{group}].*[.,]").any():
        raise _two_readings(cells, grouped)
    return _plain(cells.str.replace(f"[{group}{_SPACERS}]", "", regex=True).str.replace(",", ".").str.replace("−", "-"))


def shown_mark(columns: Iterable[pd.Series], separator: str | None) -> str | None:
    """The decimal mark on which a file's separator and its other columns agree, if they do."""
    shown = {marks[0] for cells in columns if len(marks := _possible_marks(cells)) == 1}
    if separator == ",":
        return "." if shown <= {"."} else None
    expected = "," if separator == ";" else "."
    return expected if separator is not None and shown == {expected} else None


def _plain(cells: pd.Series) -> pd.Series | None:
    """The numbers, if all are written as a program would write them."""
    if not cells.hasnans and all_match(cells, r"-?\d{1,18}"):
        return cells.astype("int64[pyarrow]").astype(np.int64)
    if not top_matches(cells, _PLAIN):  # a cast that fails is slow
        return None
    try:
        return cells.astype("float64[pyarrow]").astype(np.float64)
    except ValueError:
        return None


def _possible_marks(cells: pd.Series) -> list[str]:
    return [mark for mark, pattern in PATTERNS.items() if all_match(cells, pattern)]


def _decimal_mark(
    cells: pd.Series, possible: list[str], spelling: Spelling, file_mark: Callable[[], str | None]
) -> str:
    if spelling.decimal is not None:
        if spelling.decimal not in possible:
            wrong = ~cells.str.fullmatch(f"(?:{PATTERNS[spelling.decimal]})", na=True)
            reason = f"which is not a number with the decimal mark {spelling.decimal!r}. Correct it, or `decimal`."
            raise Doubt(cells, wrong, reason)
        return spelling.decimal
    marked = cells.str.contains("[.,]")
    if len(possible) == 1 or not marked.any():
        return possible[0]
    mark = file_mark()
    if mark is None:
        raise _two_readings(cells, marked)
    return mark


def _two_readings(cells: pd.Series, culprits: pd.Series) -> Doubt:
    return Doubt(cells, culprits, f"in which the mark may stand for decimals or thousands. {ASK_FOR_MARKS}")

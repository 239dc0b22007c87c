"""Dates and durations from text. A time with a zone becomes UTC, and a time of day is the time since midnight."""

import pandas as pd

from polyaglm.data.cell_numbers import all_match
from polyaglm.data.file_options import Doubt, Spelling, is_clock

_ZONE = r" ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)"
_TIME = rf"(?P<time>(?:T|,? +)\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?(?:{_ZONE})?)?"
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
_MONTH = r"(?P<month>[A-Za-zÀ-ÿ]{3,9})\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_YEAR_FIRST = r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)"
_EITHER_ORDER = rf"(?P<day>\d\d?)(?P<mark>[-/.]) ?(?P<month>\d\d?)[-/.] ?{_YEAR}"
_LAYOUTS = [
    _YEAR_FIRST,
    _EITHER_ORDER,
    rf"{_WEEKDAY}(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]{_MONTH}[-/ ]{_YEAR}",
    r"(?P<day>\d\d)(?P<month>[A-Za-z]{3})(?P<year>(?:1[89]|20)\d\d)",  # 15mar2024, from Stata and SAS
    rf"{_WEEKDAY}{_MONTH} (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{{4}})",
]
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:n]: str(j) for j, name in enumerate(_MONTH_NAMES.split(), 1) for n in (3, 4, len(name))}
_STRPTIME_DAY = pd.Timestamp("1900-01-01")  # the date that is given to a time without one


def _unnamed(pattern: str) -> str:
    for part in ("year", "month", "day", "mark", "time"):
        pattern = pattern.replace(f"?P<{part}>", "?:")
    return pattern


DATE = _unnamed(f"(?:{'|'.join(_LAYOUTS)}){_TIME}")
DAY_AND_MONTH_IN_DIGITS = _unnamed(_EITHER_ORDER + _TIME)
_SHORT_MONTH = f"(?i:{'|'.join(name[:3] for name in _MONTH_NAMES.split())})"
PART_OF_A_DATE = rf"{_SHORT_MONTH}-\d\d|\d\d?-{_SHORT_MONTH}"  # Mar-24 and 24-Mar, as Excel shows them
DURATION = r"-?(?:\d+ days?,? \+?)?\d{1,6}:[0-5]\d:[0-5]\d(?:\.\d+)?"
CLOCK = r"-?\d+:[0-5]\d(?::[0-5]\d)?(?:\.\d+)?(?: ?[AaPp][Mm])?"
ASK_FOR_FORMAT = "Give `date_format`, such as '%d/%m/%Y' or '%m/%d/%Y'."
ASK_FOR_CENTURY = "Give `date_format` and `century`, such as date_format='%d/%m/%y' with century=1900."


def read(cells: pd.Series, spelling: Spelling) -> pd.Series | None:
    """The dates or durations, or None if the column holds something else."""
    if spelling.date_format is None and not all_match(cells, f"{DATE}|{DURATION}"):
        return None
    distinct = cells.dropna().drop_duplicates()  # each keeps the row where it first stands
    found = _as_told(distinct, spelling) if spelling.date_format else None
    if found is None and all_match(distinct, DURATION):
        found = pd.to_timedelta(distinct, errors="coerce").dt.as_unit("us")
    if found is None and all_match(distinct, DATE):
        found = _as_written(distinct)
    if found is None:
        return None
    if found.hasnans:
        raise Doubt(distinct, found.isna(), "which is not a date that can be read. Correct it, or give `date_format`.")
    return pd.Series(found.array.take(pd.Index(distinct).get_indexer(cells), allow_fill=True), cells.index)


def _as_told(cells: pd.Series, spelling: Spelling) -> pd.Series | None:
    """By the user's format, or None if the format is not meant for this column."""
    date_format = str(spelling.date_format)
    found = _parse(cells.where(cells.str.contains(r"\d")), date_format)  # pandas would read "today" as a date
    wrong = found.isna()
    against_the_format = not is_clock(date_format) and all_match(cells, DAY_AND_MONTH_IN_DIGITS)
    if not (spelling.is_date or against_the_format or wrong.mean() < 0.5):
        return None
    if wrong.any():
        remedy = "Correct it, or give each column its own format, as in date_format={'day': '%d/%m/%Y'}."
        raise Doubt(cells, wrong, f"which does not match the format {date_format!r}. {remedy}")
    if is_clock(date_format):
        return found - _STRPTIME_DAY
    if "%y" not in date_format:
        return found
    if spelling.century is None:
        raise Doubt(cells, ~wrong, f"whose year has two digits. {ASK_FOR_CENTURY}")
    return _in_century(found, spelling.century)


def _parse(cells: pd.Series, date_format: str) -> pd.Series:
    return pd.to_datetime(cells, format=date_format, errors="coerce", utc=True).dt.tz_localize(None).dt.as_unit("us")


def _in_century(dates: pd.Series, first_year: int) -> pd.Series:
    """Each date moved by whole centuries into the hundred years from `first_year`."""
    years = first_year + (dates.dt.year - first_year) % 100
    return _parse(years.astype("str") + dates.dt.strftime("-%m-%d %H:%M:%S.%f"), "ISO8601")


def _as_written(cells: pd.Series) -> pd.Series | None:
    """Without a format: each cell must have one reading, given the others. None if no month is a month."""
    zoned = cells.str.contains(rf":\d\d(?:\.\d+)?(?: ?[AaPp][Mm])?{_ZONE}$")
    if zoned.any() and not zoned.all():
        raise Doubt(cells, ~zoned, "which has no time zone, though other rows have one. Give one to all, or to none.")
    if all_match(cells, r"\d{4}-.*") and not (found := _parse(cells, "ISO8601")).hasnans:
        return found
    parts = pd.concat(cells.str.extract(f"^{layout}{_TIME}$").dropna(subset="day") for layout in _LAYOUTS)
    parts = parts.reindex(cells.index)
    month = parts["month"].str.lower().replace(_MONTHS)
    if not month.str.isdigit().any():
        return None
    if (short := parts["year"].str.len() == 2).any():
        raise Doubt(cells, short, f"whose year has two digits. {ASK_FOR_CENTURY}")
    swapped = _month_first(cells, parts)
    day, month = parts["day"].mask(swapped, month), month.mask(swapped, parts["day"])
    days = _parse(parts["year"] + "-" + month + "-" + day, "%Y-%m-%d")
    if parts["time"].isna().all():
        return days
    return _parse(days.dt.strftime("%Y-%m-%d ") + parts["time"].fillna("00:00").str.lstrip("T, "), "mixed")


def _month_first(cells: pd.Series, parts: pd.DataFrame) -> pd.Series:
    """The rows whose first number is the month. A day above 12 shows the order for all cells with the same mark."""
    swapped = pd.Series(False, cells.index)
    for _, alike in parts.groupby("mark"):
        first, second = alike["day"].astype(int), alike["month"].astype(int)
        day_first, month_first = (first > 12).any(), (second > 12).any()
        if day_first and month_first:
            other = cells[(first > 12).idxmax()]
            raise Doubt(cells, second > 12, f"but {other!r} has the day first. Write day and month in one order.")
        if not (day_first or month_first) and (first != second).any():
            raise Doubt(cells, first != second, f"in which day and month could be swapped. {ASK_FOR_FORMAT}")
        swapped[alike.index] = month_first
    return swapped

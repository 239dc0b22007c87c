"""What a user says about how a file is written, and the error for a cell that cannot be read without it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

OTHER_MARK = {".": ",", ",": "."}
WHITESPACE = r"\s+"  # pandas' name for columns aligned with spaces
CENTURIES = range(1000, 9901)  # four digits, so that `century=20` cannot be taken for either 1900 or 2000

type DateFormat = str | Mapping[str, str] | None
type Century = int | Mapping[str, int] | None


class Doubt(ValueError):
    """A column has two readings, or none."""

    def __init__(self, cells: pd.Series, culprits: pd.Series, reason: str) -> None:
        """`culprits` is true at the rows in doubt. `reason` ends the sentence that names the first of them."""
        row = culprits.idxmax()
        super().__init__(f"In column {cells.name!r}, row {row} holds {cells[row]!r}, {reason}")


@dataclass(frozen=True)
class Spelling:
    """How the cells of one column are written. None means that the user did not say."""

    decimal: str | None = None
    thousands: str | None = None
    date_format: str | None = None
    century: int | None = None
    is_date: bool = False  # the format was given for this column by name


@dataclass(frozen=True)
class Options:
    """The arguments of `read_table` that concern cells."""

    decimal: str | None
    thousands: str | None
    date_format: DateFormat
    century: Century

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"`decimal` must be '.' or ',', not {self.decimal!r}.")
        if self.thousands not in (None, ".", ",", " ", "'"):
            raise ValueError(f"`thousands` must be a point, a comma, a space or an apostrophe, not {self.thousands!r}.")
        if self.decimal is not None and self.decimal == self.thousands:
            raise ValueError("`decimal` and `thousands` must be different marks.")
        for century in self.century.values() if isinstance(self.century, Mapping) else [self.century]:
            if century is not None and century not in CENTURIES:
                raise ValueError(f"`century` is the first of a hundred years, such as 1900 or 1950, not {century!r}.")
        if isinstance(self.date_format, Mapping):
            for name in self.date_format:
                _check_date_format(self.date_format[name], self.spelling(name).century)
        elif self.date_format is not None:
            _check_date_format(self.date_format, self.century)
            if re.fullmatch(r"(%[YymdjHMS])+", self.date_format):
                raise ValueError(
                    f"Dates in the format {self.date_format!r} look like numbers. Say which column holds them, as in "
                    f"date_format={{'day': {self.date_format!r}}}."
                )

    def named_columns(self) -> list[str]:
        return [name for option in (self.date_format, self.century) if isinstance(option, Mapping) for name in option]

    def spelling(self, name: str) -> Spelling:
        return Spelling(
            decimal=self.decimal or OTHER_MARK.get(self.thousands or ""),
            thousands=self.thousands,
            date_format=self.date_format.get(name) if isinstance(self.date_format, Mapping) else self.date_format,
            century=self.century.get(name) if isinstance(self.century, Mapping) else self.century,
            is_date=isinstance(self.date_format, Mapping) and name in self.date_format,
        )


def is_clock(date_format: str) -> bool:
    """Whether the format has a time and no date."""
    return bool(re.fullmatch(r"[^%]*(%[HIMSfp][^%]*)+", date_format))


def _check_date_format(date_format: object, century: Century) -> None:
    if not isinstance(date_format, str) or not (re.search("%[YyG]|^ISO8601$", date_format) or is_clock(date_format)):
        raise ValueError(
            f"`date_format` must spell a date with its year, such as '%d/%m/%Y', or a time, such as '%H:%M', "
            f"not {date_format!r}."
        )
    try:
        pd.to_datetime(["1"], format=date_format, errors="coerce")
    except (ValueError, re.error):
        raise ValueError(f"The format {date_format!r} has an unknown or repeated % code. Correct it.") from None
    if "%y" in date_format and century is None:
        raise ValueError(
            f"The format {date_format!r} has a two-digit year. Give `century` too: 1900 for the years 1900 to 1999, "
            "2000 for 2000 to 2099, or 1950 for 1950 to 2049."
        )

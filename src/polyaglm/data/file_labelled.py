"""Stata, SAS and SPSS files, with their value labels and dates."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from polyaglm.data.file_options import Doubt
from polyaglm.runtime.limits import check_room
from polyaglm.runtime.messages import listing, notice

# By suffix: the program, and pyreadstat's reader.
READERS = {
    ".dta": ("Stata", "read_dta"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".por": ("SPSS", "read_por"),
}
EPOCHS = {"Stata": "1960-01-01", "SAS": "1960-01-01", "SPSS": "1582-10-14"}
# What a number counts, by its display format; the first match holds. pyreadstat's own conversion knows only some of
# these formats, and reduces a duration of 30 hours to 6.
UNITS = {
    "Stata": {
        r"%-?t?d.*": "days",
        r"%-?t[cC].*": "milliseconds",
        r"%-?tw.*": "weeks",
        r"%-?tm.*": "months",
        r"%-?tq.*": "quarters",
        r"%-?th.*": "half years",
    },
    "SAS": {
        r"(DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM[A-Z]*|(B|E|IS)8601(D[NTXZ]|LX))": "seconds",
        r"(TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|(B|E|IS)8601(T[MXZ]|LZ))": "duration",
        r"(DATE|DAY|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|MONNAME|MONTH|DOWNAME|QTRR?|YEAR"
        r"|JULDAY|JULIAN|WEEKDAY|(WEEK|WORD)DAT[EX]|NLDATE[A-Z]*|(B|E|IS)8601DA)": "days",
    },
    "SPSS": {"([AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR)": "seconds", "[DM]?TIME": "duration"},
}
WIDTH = r"\d*\.?\d*"  # ends a format's name, as in DATE9.
SECONDS = {"milliseconds": 1e-3, "seconds": 1, "duration": 1, "days": 86_400}
MONTHS = {"months": 1, "quarters": 3, "half years": 6}
XPORT_RECORD = 80  # bytes; a transport file is a whole number of records, and does not say how many rows it has
NONRESPONSE = r"9+[6-9]"  # 98, 99, 997 and the like, which surveys use for "refused" and "does not know"


def read(file: Path, encoding: str | None) -> tuple[pd.DataFrame, dict[str, Doubt]]:
    """The table, and the doubts about those columns that are left as text."""
    program = READERS[file.suffix.lower()][0]
    table, meta = _load(file, encoding)
    columns, doubts, partly = {}, {}, []
    for name, column in table.items():
        column = _plain(column, meta.readstat_variable_types[name])
        labels = meta.variable_value_labels.get(name, {})
        labelled = column.isin(list(labels))
        if labelled.any() and (column.dtype.kind == "O" or labelled.sum() == column.count()):
            column = _categories(column, labels, ordered=meta.variable_measure.get(name) == "ordinal")
        elif (nonresponse := _nonresponse(column, labelled)).any():
            column = _with_labels(column, labels)
            reason = "a labelled code among plain numbers. Declare it missing in the file, or remove its label."
            doubts[name] = Doubt(column, nonresponse, reason)
        elif column.dtype.kind != "O":
            partly += [name] if labelled.any() else []
            column = _dated(column, program, meta.original_variable_types.get(name) or "")
        columns[name] = column
    if partly:
        notice(f"In {file.name}, only some values of {listing(partly)} have labels. All are read as numbers.")
    return pd.DataFrame(columns), doubts


def _load(file: Path, encoding: str | None) -> tuple[pd.DataFrame, Any]:
    """Values that the file declares missing come as NaN."""
    import pyreadstat

    suffix = file.suffix.lower()
    program, name = READERS[suffix]
    reader, options = getattr(pyreadstat, name), {"encoding": encoding} if encoding else {}
    if suffix == ".xpt" and file.stat().st_size % XPORT_RECORD:
        raise ValueError("It is cut short, or is not a SAS transport file. Copy or export it again.")
    try:
        meta = reader(file, metadataonly=True, **options)[1]
        numbers = max((meta.number_rows or 0) * meta.number_columns, file.stat().st_size / 8)
        check_room(2 * numbers, "Its table", "Export fewer rows or columns.")
        table, meta = reader(file, disable_datetime_conversion=True, **options)
        if suffix == ".sas7bdat" and (catalog := file.with_suffix(".sas7bcat")).exists():
            formats = pyreadstat.read_sas7bcat(catalog, encoding)[1].value_labels
            meta.variable_value_labels = {name: formats.get(key, {}) for name, key in meta.variable_to_label.items()}
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise ValueError(
            f"It is not a readable {program} file ({error}). Export it again, or give its `encoding`."
        ) from None
    return table, meta


def _plain(column: pd.Series, stored_as: str) -> pd.Series:
    """These programs write missing text as an empty string. Stata's floats stay single, so that 0.3 equals 0.3."""
    if stored_as == "string":
        return column.astype("str").mask(column == "")
    return column.astype(np.float32) if stored_as == "float" else pd.to_numeric(column)


def _spelt(code: Any) -> str:
    return str(code).removesuffix(".0") if not isinstance(code, str) else code


def _categories(column: pd.Series, labels: dict[Any, str], ordered: bool) -> pd.Series:
    """The labels that occur, in the order of their codes. Codes that share a label stay apart."""
    places, codes = pd.factorize(column, sort=True)
    names = [labels.get(code) or _spelt(code) for code in codes]
    uses = Counter(names)
    names = [name if uses[name] == 1 else f"{name} ({_spelt(code)})" for name, code in zip(names, codes, strict=True)]
    return pd.Series(pd.Categorical.from_codes(places, names, ordered=ordered), column.index)


def _nonresponse(column: pd.Series, labelled: pd.Series) -> pd.Series:
    """The labelled cells that lie beyond all others and look like a survey's codes for no answer."""
    if not labelled.any():
        return labelled
    others = column[~labelled]
    high = [
        code for code in column[labelled].unique() if code > others.max() and re.fullmatch(NONRESPONSE, _spelt(code))
    ]
    return column.isin(high) | (labelled & (column < 0) & (others.min() >= 0))


def _with_labels(column: pd.Series, labels: dict[Any, str]) -> pd.Series:
    """Text such as "42" and "99 [Refused]"."""
    codes = column.dropna().unique()
    texts = {code: f"{_spelt(code)} [{labels[code]}]" if code in labels else _spelt(code) for code in codes}
    return column.map(texts).astype("str")


def _dated(column: pd.Series, program: str, display: str) -> pd.Series:
    """Dates or durations if the display format says so; otherwise the numbers."""
    units = (unit for pattern, unit in UNITS[program].items() if re.fullmatch(pattern + WIDTH, display, re.IGNORECASE))
    unit = next(units, None)
    if unit is None:
        return column
    counts, epoch = column.to_numpy(float), np.datetime64(EPOCHS[program])
    if unit in SECONDS:
        elapsed = np.round(counts * SECONDS[unit] * 1e3).astype("timedelta64[ms]")
        found = elapsed if unit == "duration" else epoch + elapsed
    elif unit in MONTHS:
        found = epoch.astype("datetime64[M]") + (counts * MONTHS[unit]).astype("timedelta64[M]")
    else:  # Stata's years have 52 weeks, which start again on each 1 January
        years, weeks = np.divmod(counts, 52)
        found = epoch.astype("datetime64[Y]") + years.astype("timedelta64[Y]") + (7 * weeks).astype("timedelta64[D]")
    return pd.Series(found.astype("timedelta64[us]" if unit == "duration" else "datetime64[us]"), column.index)

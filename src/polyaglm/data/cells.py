"""What a column of text cells holds: numbers, dates, true and false, or labels."""

import numpy as np
import pandas as pd

MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan"]
_NUMBER = r"[+-]?((\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)({point}\d*)?|{point}\d+)([eE][+-]?\d+)?|[+-]?[iI]nf"
POINTED, COMMA = _NUMBER.format(group="[, ]", point=r"\."), _NUMBER.format(group="[. ]", point=",")
_TIME = r"([ T]\d{1,2}:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?( ?(Z|UTC|[+-]\d\d(:?\d\d)?))?)?"
DATE = rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{{4}}|\d\d)|\d\d?[- ][A-Za-z]{{3,9}}[- ]\d{{2,4}}|[A-Za-z]{{3,9}} \d\d?,? \d{{4}}){_TIME}"  # noqa: E501


def _floats(cells: pd.Series) -> pd.Series:
    whole = cells.notna().all() and cells.iloc[:50].str.fullmatch(r"-?\d+").all()
    if whole and cells.str.fullmatch(r"-?\d{1,18}").all():
        return cells.astype("int64[pyarrow]").astype(np.int64)
    return cells.astype("float64[pyarrow]").astype(np.float64)


def _numbers(cells: pd.Series, decimal_commas: bool) -> pd.Series | None:
    """Numbers, if every cell is one and they can be read in only one way."""
    if not decimal_commas:
        try:
            return _floats(cells)
        except ValueError:
            pass
    cells = cells.mask(cells.str.upper().isin(["NA", "N/A", "NAN"])).str.replace("−", "-").str.replace("\xa0", " ")
    pointed, comma = (cells.dropna().str.fullmatch(pattern).all() for pattern in (POINTED, COMMA))
    if comma and (decimal_commas or not pointed):
        if cells.str.contains(".", regex=False).any() and not cells.str.contains(r"\..*[.,]").any():
            return None  # no cell shows that the points mark thousands
        return _floats(cells.str.replace(r"[. ]", "", regex=True).str.replace(",", "."))
    if pointed and not (comma and cells.str.contains(",").any()):
        return _floats(cells.str.replace(r"[, ]", "", regex=True))
    return None


def _dates(cells: pd.Series) -> pd.Series | None:
    """Dates, if every cell is one and day and month cannot be swapped."""
    distinct = cells.dropna().drop_duplicates()
    parts = distinct.str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.]").astype(float)
    day_first, month_first = (parts[0] > 12).any(), (parts[1] > 12).any()
    if day_first == month_first and (parts[0] != parts[1])[parts[0].notna()].any():
        return None
    dates = pd.Series(pd.NaT, distinct.index, "datetime64[us]")
    for which, first in ((parts[0].notna(), day_first), (parts[0].isna(), False)):
        found = pd.to_datetime(distinct[which], format="mixed", dayfirst=first, errors="coerce", utc=True)
        dates[which] = found.dt.tz_localize(None).dt.as_unit("us")
    return None if dates.isna().any() else cells.map(pd.Series(dates.array, distinct))


def has_decimal_commas(cells: pd.Series) -> bool:
    """Whether the column is numbers that can only be read with a decimal comma."""
    some = cells.iloc[:1000].str.strip()
    some = some[~some.isin(MISSING)]
    return bool(some.str.fullmatch(COMMA).all() and not some.str.fullmatch(POINTED).all())


def convert(raw: pd.Series, decimal_commas: bool) -> pd.Series:
    cells = raw.str.strip()
    cells = cells.mask(cells.isin(MISSING))
    some = cells.dropna().iloc[:200]
    if some.str.contains(r"^[-+−.,]?\d").any() or some.empty:
        found = _numbers(cells, decimal_commas)
        if found is not None:
            codes = some.str.fullmatch(r"\d+").all() and cells.str.contains(r"^0\d|^\d{16}").any()
            return cells.astype("category") if codes and found.nunique() < cells.nunique() else found  # 01 is not 1
    if some.str.fullmatch(DATE).all() and cells.dropna().str.fullmatch(DATE).all():
        found = _dates(cells)
        if found is not None:
            return found
    if some.str.lower().isin(["true", "false"]).all() and cells.dropna().str.lower().isin(["true", "false"]).all():
        truth = cells.str.lower() == "true"
        return truth.astype("boolean").mask(cells.isna()) if cells.hasnans else truth
    raw = raw.mask(cells.isna())
    return cells if cells.nunique() == raw.nunique() else raw  # labels that differ in spaces are for a model to refuse


def disguise(cells: pd.Series, share: float, distinct: int) -> str | None:
    """Why a text column looks like spoilt numbers or dates: over `share` of its cells are, with `distinct` values;
    or it has many such values, and only a few words."""
    counts = cells.value_counts()
    labels = counts.index.astype(str).str.strip()
    for kind, pattern in (("dates", DATE), ("numbers", rf"[$€£]? ?({POINTED}|{COMMA}) ?[%$€£]?")):
        alike = np.asarray(labels.str.fullmatch(pattern))
        mostly = alike.sum() >= distinct and counts[alike].sum() > share * counts.sum()
        if not (mostly or (alike.sum() >= 10 and (~alike).sum() <= 3)):
            continue
        plain = alike if kind == "dates" else np.asarray(labels.str.fullmatch(rf"{POINTED}|{COMMA}"))
        marked = np.asarray(labels.str.contains(r"[,/-]" if kind == "dates" else ","))
        culprits = counts.index[~plain if not plain.all() else marked if marked.any() else plain]
        at = int(np.argmax(cells.isin(culprits)))
        where = f"row {cells.index[at]} holds {cells.iloc[at]!r}"
        if not plain.all():
            return f"Column {cells.name!r} holds {kind}, but {where}. Correct that cell, or empty it."
        found = f"Column {cells.name!r} holds {kind} as text ({where})."
        if kind == "dates":
            return f"{found} Convert it with pd.to_datetime; in a file, spell day and month as in 2024-03-01."
        doubt = " It is not clear whether its commas and points mark decimals or thousands."
        return f"{found}{doubt * bool(marked.any())} Convert it first."
    return None

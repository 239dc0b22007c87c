"""A generated table, saved in a generated way, is read right or refused; given its format, it is read right."""

import csv
import datetime

import openpyxl
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

import polyaglm as pg

VALUES = {
    "count": st.sampled_from([0, 7, 980, 1250, 58_830, -12_000, 1_234_567]),
    "dose": st.sampled_from([0.5, 1.25, 5.91, -58.83, 980.0, 1250.125]) | st.none(),
    "day": st.dates(datetime.date(1950, 1, 1), datetime.date(2049, 12, 31)),
    "arm": st.sampled_from(["a", "b, c", "d;e", 'the "f"', "é", "two\nlines"]),
}
DATES = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d/%m/%y", "%m/%d/%y", "%y-%m-%d", "%d-%b-%y", "%b %d, %Y"]


@st.composite
def tables(draw):
    names, rows = draw(st.permutations(list(VALUES)))[: draw(st.integers(2, 4))], draw(st.integers(1, 5))
    return {name: draw(st.lists(VALUES[name], min_size=rows, max_size=rows)) for name in names}


@st.composite
def styles(draw):
    sep, decimal = draw(st.sampled_from([",", ";", "\t", "|", "xlsx"])), draw(st.sampled_from(".,"))
    # In a comma-separated file 1.250 is a decimal number, so points do not group thousands there.
    groups = ["", " ", ","] if decimal == "." else ["", " "] + ([] if sep == "," else ["."])
    return {
        "sep": sep,
        "decimal": decimal,
        "thousands": draw(st.sampled_from(groups)),
        "date_format": draw(st.sampled_from(DATES)),
        "places": draw(st.sampled_from(["", ".3f"])),
        "title": draw(st.sampled_from([[], [["A trial"], []]])),
        "quoting": draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        "typed_rows": draw(st.sets(st.integers(0, 4))) if sep == "xlsx" else set(),
    }


def spelt(value, style):
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, datetime.date):
        return value.strftime(style["date_format"])
    text = format(value, "," + (style["places"] if isinstance(value, float) else ""))
    return text.translate({ord(","): style["thousands"], ord("."): style["decimal"]})


def save(table, style, folder):
    rows = [*style["title"], list(table)]
    for j, row in enumerate(zip(*table.values(), strict=True)):
        rows.append(list(row) if j in style["typed_rows"] else [spelt(value, style) for value in row])
    if style["sep"] == "xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(folder / "t.xlsx")
        return folder / "t.xlsx"
    with open(folder / "t.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=style["sep"], quoting=style["quoting"]).writerows(rows)
    return folder / "t.csv"


def contents(table):
    def plain(value):
        return None if pd.isna(value) else value.date() if isinstance(value, pd.Timestamp) else value

    return {name: [plain(value) for value in column] for name, column in table.items()}


@settings(max_examples=150)
@given(tables(), styles())
def test_a_table_is_read_right_or_refused(tmp_path_factory, table, style):
    file = save(table, style, tmp_path_factory.getbasetemp())
    told = {key: style[key] or None for key in ("decimal", "thousands", "date_format")} | {"century": 1950}
    for options in ({}, told):
        try:
            found = pg.read_table(file, **options)
        except ValueError as error:
            assert not options or "spreadsheet may have swapped" in str(error)
        else:
            assert contents(found) == table

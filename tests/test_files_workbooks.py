import zipfile
from datetime import datetime, time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest

import polyaglm as pg


def save(tmp_path, rows, merge=(), formats=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merge:
        book.active.merge_cells(cells)
    for cell, number_format in (formats or {}).items():
        book.active[cell].number_format = number_format
    book.save(tmp_path / "t.xlsx")
    return tmp_path / "t.xlsx"


def column(tmp_path, cells, **layout):
    return save(tmp_path, [["x", "y"], *([cell, j % 2] for j, cell in enumerate(cells))], **layout)


@pytest.mark.parametrize(
    ("cells", "options", "right"),
    [
        ([1.125, 980], {}, [1.125, 980]),
        ([1.125, "1.250"], {"thousands": "."}, [1.125, 1250]),
        ([1, "2", 3.0], {}, [1, 2, 3]),
        ([1.5, "inf"], {}, [1.5, np.inf]),
        ([1, "NA", "#N/A", None], {}, [1, np.nan, np.nan, np.nan]),
        ([timedelta(hours=36), timedelta(days=70), None], {}, pd.to_timedelta(["36h", "70D", None]).as_unit("us")),
        ([time(6), time(18, 30)], {}, pd.to_timedelta(["6h", "18.5h"]).as_unit("us")),
        ([datetime(1965, 3, 15), "2024-01-02", None], {}, pd.to_datetime(["1965-03-15", "2024-01-02", None])),
        ([True, "FALSE"], {}, [True, False]),
        ([True, None], {}, pd.array([True, None], "boolean")),
        (["a", 1, "b"], {}, ["a", "1", "b"]),
    ],
)
def test_cells_keep_their_types(cells, options, right, tmp_path):
    found = pg.read_table(column(tmp_path, cells), **options)["x"]
    pd.testing.assert_series_equal(found, pd.Series(right, name="x"))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["58.830", "980"], "row 0 holds '58.830'.*`thousands`"),
        ([0.5, "1.250"], "row 1 holds '1.250'.*`decimal`"),
        ([1250, "5,91"], "row 1 holds '5,91'.*`decimal`"),
        ([1.5, 2.25, datetime(2024, 5, 1)], "row 2 holds '2024-05-01', which is not a number"),
        ([0, 2, True], "row 2 holds 'True'"),
        ([1, "#DIV/0!"], "row 1 holds '#DIV/0!'"),
        ([datetime(2024, 1, 2), "25/02/2024"], "row 1 holds '25/02/2024'.*swapped"),
    ],
)
def test_a_doubtful_column_is_refused_by_the_reader_or_by_a_model(cells, message, tmp_path):
    file = column(tmp_path, cells)
    with pytest.raises(ValueError, match=message):
        pg.read_table(file)
    with pytest.raises(ValueError, match=r"'x'.*row \d holds"):
        pg.Model("y ~ x", pg.read_table(file, strict=False))


def test_text_beside_a_column_with_decimal_commas(tmp_path):
    file = save(tmp_path, [["x", "z", "w"], ["58.830", "5,91", 58.831], ["980", "6", 1.125]])
    with pytest.raises(ValueError, match=r"'x', row 0 holds '58\.830'"):
        pg.read_table(file)
    assert pg.read_table(file, decimal=",", thousands=".").iloc[0].tolist() == [58830, 5.91, 58.831]


def test_a_duration_enters_a_model_as_a_number(tmp_path):
    table = pg.read_table(column(tmp_path, [0.25, 1.25, 70], formats=dict.fromkeys(["A2", "A3", "A4"], "h:mm")))
    assert (table["x"] / pd.Timedelta(days=1)).tolist() == [0.25, 1.25, 70]
    assert pg.Model("y ~ x", table).spec.encoder.names == ["Intercept", "x"]


def test_merged_cells(tmp_path):
    rows = [["Trial"], ["site", "x", "y"], ["a", 1, 0], [None, 2, 1], ["b", 3, 1]]
    file = save(tmp_path, rows, merge=["A1:C1", "A3:A4"], formats={"XFD1048576": "0.0"})
    assert pg.read_table(file)["site"].tolist() == ["a", "a", "b"]
    with pytest.raises(ValueError, match="B3:C3 are merged"):
        pg.read_table(save(tmp_path, rows, merge=["B3:C3"]))


def test_a_formula_gives_its_saved_result(tmp_path):
    file = column(tmp_path, [1, "=A2+1"])
    with pytest.raises(ValueError, match="A3 has no saved result"):
        pg.read_table(file)
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"</f>", b"</f><v>2</v>"))
    assert pg.read_table(tmp_path / "saved.xlsx")["x"].tolist() == [1, 2]

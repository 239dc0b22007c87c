import numpy as np
import pandas as pd
import pytest

import polyaglm as pg

CLEAN = pd.DataFrame(
    {
        "y": [0, 1, 1, 0, 1, 0, 1, 1],
        "dose": [0.5, 1.25, -2.0, np.nan, 10.75, 3.5, 4.125, 6.0],
        "arm": ["None", "a, b", "é", "None", "é", "x", "x", "x"],
        "day": pd.to_datetime([f"2024-03-{d}" for d in range(10, 18)]),
        "ok": [True, False] * 4,
    }
)
TEXT = CLEAN.to_csv(index=False)
SPELLINGS = {
    "clean": TEXT,
    "semicolons": CLEAN.to_csv(index=False, sep=";"),
    "decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "byte-order mark and CRLF": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "empty rows": "\n" + TEXT.replace("\n", "\n\n,,,,\n  \n"),
    "title": "Trial of 2024, final\nexported on Monday\n\n" + TEXT,
    "padded title": "Trial,,,,\n,,,,\n" + TEXT,
    "empty columns": TEXT.replace("\n", ",,\n"),
    "spaces": CLEAN.to_csv(index=False, sep=";").replace(";", " ; "),
    "missing words": CLEAN.to_csv(index=False, na_rep="N/A"),
    "day first": CLEAN.to_csv(index=False, date_format="%d.%m.%Y"),
    "month first": CLEAN.to_csv(index=False, date_format="%m/%d/%Y"),
    "month names": CLEAN.to_csv(index=False, date_format="%d %b %Y"),
    "capitals": TEXT.replace("True", "TRUE").replace("False", "false"),
}


def read(tmp_path, text, name="table.csv", **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return pg.read_table(tmp_path / name, **options)


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_file_as_people_save_it(name, tmp_path):
    pd.testing.assert_frame_equal(read(tmp_path, SPELLINGS[name]), CLEAN)


def test_workbooks_and_parquet(tmp_path):
    CLEAN.to_parquet(tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(pg.read_table(tmp_path / "t.parquet"), CLEAN)
    with pd.ExcelWriter(tmp_path / "t.XLSX", engine="openpyxl") as book:
        pd.DataFrame({"Trial": []}).to_excel(book, sheet_name="data", index=False)
        CLEAN.to_excel(book, sheet_name="data", index=False, startrow=3, startcol=1)
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="notes")
    pd.testing.assert_frame_equal(pg.read_table(tmp_path / "t.XLSX", sheet="data"), CLEAN)
    with pytest.raises(ValueError, match="'data', 'notes'"):
        pg.read_table(tmp_path / "t.XLSX")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace("10.75", "lost"), "'dose'.*row 4 holds 'lost'"),
        (TEXT.replace("10.75", '"10,75"'), "'dose'.*row 4 holds '10,75'"),
        ("x,y\n" + "".join(f'"{j},250",1\n' for j in range(1, 7)), "digits"),
        ("x,y\n" + "".join(f"0{j}/02/2024,1\n" for j in range(1, 7)), "day and month"),
        (TEXT + "1,2\n", "2 cells"),
        (TEXT + TEXT, "header is repeated"),
        ("a,a\n1,2\n", "'a' more than once"),
        ("1,2\n3,4\n", "header"),
        ('a,b\n1,"x\n2,y\n3,z\n', "never closed"),
        ("a,b\n", "at least one row"),
        ("", "empty"),
        (TEXT.encode("utf-16"), "UTF-8"),
        (TEXT.encode("latin-1"), "UTF-8"),
    ],
)
def test_a_doubtful_file_gets_a_message(text, message, tmp_path):
    with pytest.raises(ValueError, match=f"table.csv.*{message}"):
        read(tmp_path, text)


def test_a_spoilt_column_can_wait_until_a_model_uses_it(tmp_path):
    table = read(tmp_path, TEXT.replace("10.75", "lost"), strict=False)
    assert pg.Model("y ~ arm", table).spec.encoder.names[1] == "arm[T.a, b]"
    with pytest.raises(ValueError, match="row 4 holds 'lost'"):
        pg.Model("y ~ dose", table, missing="drop")


def test_levels_that_differ_in_spaces_reach_the_model(tmp_path):
    with pytest.raises(ValueError, match="'a' and 'a '"):
        pg.Model("y ~ g", read(tmp_path, "y,g\n1,a\n0,a \n1,b\n"))

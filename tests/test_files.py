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
    "time zones": CLEAN.to_csv(index=False, date_format="%Y-%m-%dT02:00:00+02:00"),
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
        ("x,y\n" + "".join(f'"{j},250",1\n' for j in range(1, 7)), "decimals or thousands"),
        ("x,y\n" + "".join(f"0{j}/02/2024,1\n" for j in range(1, 7)), "day and month"),
        (TEXT + "1,2\n", "2 cells"),
        ("site,events\na,2\nb,5\nTotal,7\n", "total"),
        ("y,height\n" + "1,1.752\n0,1.803\n1,1.611\n0,1.904\n" + '0,"1,65"\n', "decimals or thousands"),
        ("y\tsite\tarm\n1\t0\ta\tu\n2\t1\tb\tv\n3\t1\tb\tv\n", "one name short"),
        ("x\n" + "ND\n" * 30 + "".join(f"0.{j}\n" for j in range(11, 23)), "row 0 holds 'ND'"),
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


def test_codes_and_lists_are_not_taken_for_numbers(tmp_path):
    lines = ["height drugs id zip", "1.752 none 9900000000000000001 01", "1.803 1,2 9900000000000000002 1"]
    table = read(tmp_path, "\n".join(lines).replace(" ", "\t"))
    assert table["height"].tolist() == [1.752, 1.803] and table.nunique().tolist() == [2] * 4
    assert read(tmp_path, "x;y\n1.234,5;1\n2.000;0\n")["x"].tolist() == [1234.5, 2000]


def test_levels_that_differ_in_spaces_reach_the_model(tmp_path):
    with pytest.raises(ValueError, match="'a' and 'a '"):
        pg.Model("y ~ g", read(tmp_path, "y,g\n1,a\n0,a \n1,b\n"))

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import polyaglm as pg

WRITERS = {
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "zsav": lambda *given, **options: pyreadstat.write_sav(*given, compress=True, **options),
    "por": pyreadstat.write_por,
    "xpt": pyreadstat.write_xport,
}


def saved(tmp_path, suffix, columns, **options):
    WRITERS[suffix](pd.DataFrame(columns), tmp_path / f"t.{suffix}", **options)
    return tmp_path / f"t.{suffix}"


@pytest.mark.parametrize("suffix", WRITERS)
def test_numbers_text_and_dates(suffix, tmp_path):
    when = pd.to_datetime(["1955-03-15 10:30", None, "2024-02-29 00:00"])
    table = pd.DataFrame({"X": [1.25, np.nan, -3], "ARM": ["a", "b", None], "AT": when})
    file = saved(tmp_path, suffix, table.fillna({"ARM": ""}).assign(DAY=when.date))
    pd.testing.assert_frame_equal(pg.read_table(file), table.assign(DAY=when.normalize()))


@pytest.mark.parametrize(
    ("suffix", "display", "number", "right"),
    [
        ("dta", "%tdDD/NN/CCYY", -1, pd.Timestamp("1959-12-31")),
        ("dta", "%tw", 53, pd.Timestamp("1961-01-08")),
        ("dta", "%tm", 722, pd.Timestamp("2020-03-01")),
        ("dta", "%tq", -1, pd.Timestamp("1959-10-01")),
        ("dta", "%th", 3, pd.Timestamp("1961-07-01")),
        ("dta", "%ty", 2020, 2020),
        ("xpt", "MONYY7.", 31, pd.Timestamp("1960-02-01")),
        ("xpt", "TIME8.", 108_000, pd.Timedelta(hours=30)),
        ("sav", "MOYR8", 13_797_216_000, pd.Timestamp("2020-01-01")),
        ("sav", "TIME8", 108_000, pd.Timedelta(hours=30)),
    ],
)
def test_a_display_format_says_what_a_number_counts(suffix, display, number, right, tmp_path):
    found = pg.read_table(saved(tmp_path, suffix, {"x": [number, np.nan]}, variable_format={"x": display}))["x"]
    assert found[0] == right and pd.isna(found[1])


@pytest.mark.parametrize(
    ("suffix", "code", "missing"),
    [("sav", 9, {"missing_ranges": {"x": [9]}}), ("dta", "a", {"missing_user_values": {"x": ["a"]}})],
)
def test_labels_are_categories_in_the_order_of_their_codes(suffix, code, missing, tmp_path):
    labels = {"x": {3: "high", 1: "low", 2: "mid", 4: "mid", code: "refused"}}
    file = saved(tmp_path, suffix, {"x": [3, 1, code, 2, 4]}, variable_value_labels=labels, **missing)
    right = pd.Categorical(["high", "low", None, "mid (2)", "mid (4)"], ["low", "mid (2)", "high", "mid (4)"])
    pd.testing.assert_series_equal(pg.read_table(file)["x"], pd.Series(right, name="x"))


def test_a_scale_with_labelled_ends_stays_numbers(tmp_path, capsys):
    file = saved(tmp_path, "sav", {"x": [1, 3, 5]}, variable_value_labels={"x": {1: "never", 5: "always"}})
    assert pg.read_table(file)["x"].tolist() == [1, 3, 5]
    assert "only some values of 'x'" in capsys.readouterr().err


@pytest.mark.parametrize("code", [99, -1])
def test_a_code_for_no_answer_is_not_taken_for_a_number(code, tmp_path):
    columns = {"age": [34, code, code, code], "y": [0, 1, 0, 1]}
    file = saved(tmp_path, "dta", columns, variable_value_labels={"age": {code: "Refused"}})
    with pytest.raises(ValueError, match=rf"'age', row 1 holds '{code} \[Refused\]'"):
        pg.read_table(file)
    for formula in ("y ~ age", "y ~ log(age)"):
        with pytest.raises(ValueError, match="Refused"):
            pg.Model(formula, pg.read_table(file, strict=False))


def test_single_precision_is_kept(tmp_path):
    pd.DataFrame({"dose": np.float32([0.3])}).to_stata(tmp_path / "t.dta", write_index=False)
    assert pg.read_table(tmp_path / "t.dta")["dose"].dtype == np.float32


@pytest.mark.parametrize("suffix", [*WRITERS, "sas7bdat", "xlsx", "parquet"])
def test_a_file_of_another_kind_gets_a_message(suffix, tmp_path):
    (tmp_path / f"t.{suffix}").write_text("x,y\n1,2\n" * 100)
    with pytest.raises(ValueError, match=f"Cannot read t.{suffix}.* again"):
        pg.read_table(tmp_path / f"t.{suffix}")


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_file_that_is_cut_short_is_refused(suffix, tmp_path):
    file = saved(tmp_path, suffix, {"X": np.arange(1000) + 0.5})
    file.write_bytes(file.read_bytes()[:-1003])
    with pytest.raises(ValueError, match="again"):
        pg.read_table(file)

"""A column means the same in any frame and dtype, in fitting, in prediction and inside a formula."""

from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from judges import assert_same, cavi

import polyaglm as pg
from polyaglm.data.frames import as_column
from polyaglm.model import cluster

RISKS = ["low", "medium", "high"]


@pytest.fixture
def table(trial):
    n = np.arange(300)
    day, risk = pd.Timestamp("2020-01-01") + pd.to_timedelta(n % 5, "D"), pd.Categorical.from_codes(n % 3, RISKS, True)
    return trial.assign(day=day, risk=risk, dose=n % 7 / 10, wait=pd.to_timedelta(n % 11 * 12, "h"))


def assert_is_indicator(condition, table, expected):
    fit = cavi(f"y ~ I({condition})", table)
    assert_same(fit.predict(table), cavi("y ~ it", {"y": np.array(table["y"]), "it": np.array(expected)}).predict())
    return fit


def test_ordered_labels_compare_by_their_order_in_new_rows_too(table, tmp_path):
    assert_is_indicator("risk >= 'medium'", table, table.risk != "low").save(tmp_path / "fit.nc")
    for new in (RISKS, pd.Categorical(RISKS, ordered=True)):  # the second is ordered by the alphabet
        low, medium, high = pg.load(tmp_path / "fit.nc").predict({"risk": new})["mean"]
        assert low != medium == high
    enum = pl.from_pandas(table).with_columns(pl.col("risk").cast(pl.String).cast(pl.Enum(RISKS)))
    assert_is_indicator("'medium' > risk", enum, table.risk == "low")


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]", "float16", Decimal])
def test_short_floats_and_decimals_are_what_they_print_as(dtype, table):
    short = table.assign(
        dose=table.dose.map(lambda x: Decimal(str(x))) if dtype is Decimal else table.dose.astype(dtype)
    )
    assert_is_indicator("dose > 0.3", short, table.dose > 0.35)
    fit = cavi("y ~ C(dose, reference=0.3)", short)
    assert "dose[T.0.1]" in fit.summary().index
    for new in (table, table.assign(dose=table.dose.astype("float32").astype(float))):
        assert_same(fit.predict(new), fit.predict())


def test_dates_and_durations_compare_with_text(table):
    assert_is_indicator("day == '2020-01-02'", table, table.day == "2020-01-02")
    assert_is_indicator("day >= '2020-01-03'", table, table.day >= "2020-01-03")
    assert_is_indicator("day >= '2020-01-03'", table.astype({"day": str}), table.day >= "2020-01-03")
    assert_is_indicator("wait > '2 days'", table, table.wait > pd.Timedelta(days=2))
    local = table.assign(day=table.day.dt.tz_localize("Asia/Tokyo"))
    fit = assert_is_indicator("day == '2020-01-02'", local, table.day == "2020-01-02")
    assert_same(fit.predict(table.astype({"day": str})), fit.predict())
    with pytest.raises(ValueError, match="spelt like 2024-03-01"):
        pg.Model("y ~ I(day > '01/02/2020')", table)


@pytest.mark.parametrize(
    ("day", "wait"),
    [
        ("timestamp[us][pyarrow]", "duration[us][pyarrow]"),
        ("timestamp[s][pyarrow]", "duration[ns][pyarrow]"),
        ("date32[pyarrow]", "timedelta64[s]"),
        (object, object),
    ],
)
def test_dates_and_durations_are_days_in_every_dtype(day, wait, table):
    changed, days = table.astype({"day": day, "wait": wait}), np.arange(300) % 5 + 18262
    expected = cavi("y ~ day + wait", table.assign(day=days, wait=table.wait / pd.Timedelta(days=1)))
    fit = cavi("y ~ day + wait", changed)
    assert_same(fit.summary(), expected.summary())
    assert_same(fit.effects(), expected.effects())
    assert_same(pg.Model.from_arrays(changed[["wait"]], table.y).approximate("cavi").predict([[1.0]]),
                cavi("y ~ 0 + wait", table).predict({"wait": "24h"}))  # fmt: skip


def test_parquet_dates(table, tmp_path):
    table.astype({"day": "date32[pyarrow]"}).to_parquet(tmp_path / "t.parquet")
    pl.read_parquet(tmp_path / "t.parquet").write_parquet(tmp_path / "bare.parquet")
    for name in ("t.parquet", "bare.parquet"):
        for read in (pg.read_table, dd.read_parquet, pl.scan_parquet):
            assert_same(cavi("y ~ day", read(tmp_path / name)).summary(), cavi("y ~ day", table).summary())


def test_a_column_cannot_change_its_kind(table):
    with pytest.raises(ValueError, match="held dates in training, but now holds numbers"):
        cavi("y ~ day", table).predict({"day": 2020})
    with pytest.raises(ValueError, match="held numbers in training, but now holds dates"):
        cavi("y ~ age", table).predict(table.assign(age=table.day))


@pytest.mark.parametrize("group", ["g", "site:g"])
def test_a_group_in_another_spelling_is_matched_or_refused(group, table, capsys):
    def fit(values):
        return cavi(f"y ~ (1 | {group})", table.assign(g=values))

    for trained, new in (
        (table.day, table.day.astype(str)),
        (table.day.astype(str), table.day.dt.date),
        ((table.dose + 1).astype("float32"), (table.dose + 1).round(1)),
        (table.patients, table.patients.astype(str)),
        (table.patients * 1.0, table.patients),
    ):
        assert_same(fit(trained).predict(table.assign(g=new)), fit(trained).predict())
    assert "not seen" not in capsys.readouterr().err
    for trained, new in ((table.patients + 10, "012"), (table.patients.map("{:03}".format), 2), (table.y > 0, 1)):
        with pytest.raises(ValueError, match="Is it"):
            fit(trained).predict(table.assign(g=new))


def test_rows_with_unseen_groups_are_counted(table, capsys, monkeypatch):
    fit, new = cavi("y ~ (1 | centre)", table), table.assign(centre=table.centre.mask(table.index % 10 == 0, "far"))
    monkeypatch.setattr("polyaglm.fit.pieces.CELLS", 900)
    fit.predict(new), fit.predict(new, groups="new")
    assert capsys.readouterr().err.count("30 rows have a level of 'centre' that was not seen in training: 'far'") == 1


@pytest.mark.parametrize("frame", [pl.from_pandas, pa.Table.from_pandas, lambda table: table.to_dict("list")])
def test_matrices_of_any_library_are_matched_by_name(frame, trial):
    X = trial[["age", "years"]]
    for build in (pg.Model.from_arrays, lambda X, y: pg.GaussianProcess(X, y, inducing=5)):
        fit = build(pl.from_pandas(X), pl.from_pandas(trial.y)).approximate("cavi", seed=0)
        assert_same(fit.predict(frame(trial[["years", "site", "age"]])), fit.predict(X.to_numpy()))
        assert_same(fit.effects(frame(trial[["years", "age"]])), fit.effects())


def test_missing_values_and_long_codes_of_other_libraries(trial):
    code = [None if j == 5 else 2**60 + j % 3 for j in range(300)]
    holes = pl.from_pandas(trial).with_columns(age=trial.age.mask(trial.index < 4).to_numpy(), code=pl.Series(code))
    model = pg.Model("y ~ age + C(code)", holes, missing="drop")
    assert model.spec.rows == 295 and model.spec.encoder.names[2:] == [f"code[T.{2**60 + j}]" for j in (1, 2)]


def assert_as_in_memory(formula, table, lazy):
    found, expected = cavi(formula, lazy), cavi(formula, table)
    pd.testing.assert_frame_equal(found.summary(), expected.summary(), atol=1e-6)


def test_dask_categories_that_differ_between_partitions(trial):
    table = trial.sort_values("patients", ignore_index=True)
    lazy = dd.from_pandas(table, npartitions=4).astype({"patients": "category"})
    assert_as_in_memory("y ~ patients", table.astype({"patients": "category"}), lazy)


def test_dask_text_with_many_levels(trial):
    table = pd.concat([trial] * 3, ignore_index=True).assign(shop=[f"s{j // 6}" for j in range(900)])
    assert_as_in_memory("y ~ shop", table, dd.from_pandas(table, npartitions=3))


def test_dask_transforms_see_every_row(rng, monkeypatch):
    monkeypatch.setattr(cluster, "MOST_VALUES", 3000)
    table = pd.DataFrame({"t": np.resize([0, 10], 6000) + rng.random(6000), "y": rng.random(6000) < 0.3})
    assert_as_in_memory("y ~ scale(t) + I(scale(center(t) ** 2))", table, dd.from_pandas(table, npartitions=3))


@pytest.mark.parametrize("dtype", ["Int64", "float32", "int8[pyarrow]", object])
def test_categories_of_any_dtype_keep_their_labels(dtype, trial):
    arm = pd.Categorical(trial.treated.astype(dtype), pd.Index([1, 0], dtype=dtype))
    assert_same(
        cavi("y ~ arm", trial.assign(arm=arm)).predict({"arm": trial.treated}), cavi("y ~ treated", trial).predict()
    )


@given(st.integers(1, 999_999), st.integers(-12, 0), st.sampled_from([1, -1]))
def test_a_float32_of_six_digits_is_its_decimal(digits, exponent, sign):
    value = float(f"{sign * digits}e{exponent}")
    assert as_column(np.float32([value]), "x").item() == value


def test_a_day_holds_all_its_timestamps(table):
    timed = table.assign(day=table.day + pd.to_timedelta(table.patients, "h"))
    assert_is_indicator("day == '2020-01-02'", timed, table.day == "2020-01-02")
    assert_is_indicator("day <= '2020-01-02'", timed, table.day <= "2020-01-02")
    assert_is_indicator("day > '2020-01-02 03:00'", timed, timed.day > "2020-01-02 03:00")


def test_ordered_numbers_compare_with_any_number(trial):
    assert_is_indicator("n > 2.5", trial.assign(n=pd.Categorical(trial.patients, ordered=True)), trial.patients > 2)


def test_a_new_group_is_not_taken_for_a_near_one(trial, capsys):
    cavi("y ~ (1 | g)", trial.assign(g=trial.patients * 10 + 20240103.1)).predict({"g": 20240113.2})
    assert "not seen" in capsys.readouterr().err

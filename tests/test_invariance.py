"""Generated formulas and tables: predictions and effects do not depend on how the same data are presented."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from judges import assert_same, cavi
from scipy import sparse
from scipy.special import expit

import polyaglm as pg

# Each brings its lower-order terms, so a shift of x, z or flag keeps the column space, and so does a rescale of any.
TERMS = [
    "x", "z", "f", "h", "flag", "day", "log(amount)", "f * x", "x * z", "f * h", "flag * x", "flag * f", "f * day",
    "x + I(x ** 2)", "I(z ** 3) + z + I(z ** 2)", "h * (x + square(x))", "x * z * h", "f / z", "x * log(amount)",
    "log(amount) + I(log(amount) ** 2)", "poly(z, 2)", "bs(x, df=4)", "cr(z, df=3) * h", "poly(x, 2, raw=True) * h",
    "scale(x) * flag", "sin(z) + cos(z)", "I(x / 10) + I(x ** 2 / 100) + I((x / 10) ** 3)",
    "x + z + I(0.1 * x * z)",
]  # fmt: skip
GROUPS = ["", "", "", " + (1 | g)", " + (1 + x | g)", " + (flag | g)", " + (0 + h | g)"]
RESPONSES = {"binomial": "y", "negative_binomial": "count", "multinomial": "vote"}
few = settings(max_examples=25)


class Case(NamedTuple):
    right: str
    family: str
    table: pd.DataFrame

    def fit(self, table=None, right=None, **options):
        formula = f"{RESPONSES[self.family]} ~ {right or self.right}"
        return cavi(formula, self.table if table is None else table, family=self.family, **options)


def new_table(seed, n=240):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"x": rng.integers(-40, 40, n) / 8, "z": rng.integers(0, 99, n) / 32, "w": rng.integers(1, 4, n)}
    )
    table["amount"], table["flag"] = np.ceil(rng.lognormal(3, 1.5, n)), rng.integers(0, 2, n)
    table["f"], table["h"] = rng.choice(list("abc"), n, p=[0.5, 0.4, 0.1]), rng.choice(["u", "v"], n)
    table["g"], table["day"] = (
        rng.integers(0, 8, n),
        pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 90, n), "D"),
    )
    eta = table.x / 4 - (table.f == "b") + rng.normal(0, 0.5, 8)[table.g]
    table["y"], table["count"] = rng.binomial(1, expit(eta)), rng.negative_binomial(2, 2 / (2 + np.exp(eta)))
    return table.assign(vote=np.where(table.y, rng.choice(["q", "r"], n), "p"))


@st.composite
def cases(draw, groups=True, families=tuple(RESPONSES)):
    family = draw(st.sampled_from(families))
    right = " + ".join(draw(st.lists(st.sampled_from(TERMS), min_size=1, max_size=2, unique=True)))
    if family != "multinomial":
        right += draw(st.sampled_from(["", " + offset(log(w))"])) + draw(st.sampled_from(GROUPS if groups else [""]))
    return Case(right, family, new_table(draw(st.integers(0, 999))))


def is_regular(fit):
    """Whether no two terms span the same column, which the prior alone would then part."""
    columns = fit.training.rows.take(slice(None)).columns
    return np.linalg.matrix_rank(columns / np.abs(columns).max(axis=1)[:, None], 1e-8) == len(columns)


def assert_same_answers(first, second, tables=(None, None), tolerance=2e-4):
    """Means that need no draws to many digits. Effects come from draws, so they get a share of their sd."""
    assert_same(
        *(fit.predict(new, kind="link")["mean"] for fit, new in zip((first, second), tables, strict=True)), tolerance
    )
    for variable in {"f", "h"} & set(first.predictors):
        found, expected = (fit.effect(variable, data=new) for fit, new in zip((first, second), tables, strict=True))
        assert ((found["mean"] - expected["mean"]).abs() < 0.15 * expected["sd"]).all()
        np.testing.assert_allclose(found["sd"], expected["sd"], rtol=0.25)


@settings(max_examples=80)
@given(cases(), st.sampled_from([0, -7, 2000, 2.0**30]), st.sampled_from([1, -1, 2.0**-20, 86_400]))
def test_shifts_and_rescales(case, shift, scale):
    assert_ignores_units(case, shift, scale)


@pytest.mark.parametrize("term", TERMS)
def test_every_term_on_so_few_rows_that_the_prior_matters(term):
    assert_ignores_units(Case(term, "binomial", new_table(0, 60)), 2000, -3)


def assert_ignores_units(case, shift, scale):
    table = case.table
    moved = table.assign(
        x=(table.x + shift) * scale, flag=(table.flag + shift) * scale, amount=table.amount * abs(scale)
    )
    moved = moved.assign(
        z=(table.z + shift) * (1 if "sin" in case.right else scale), day=table.day - pd.Timedelta(days=9999)
    )
    if is_regular(plain := case.fit()):
        assert_same_answers(case.fit(moved), plain)


@few
@given(cases(), st.sampled_from(["f", "h", "f:h", "cr(amount, df=3)"]))
def test_a_factor_in_place_of_the_intercept(case, factor):
    usual, bare = (case.fit(right=f"{start} + {factor} + {case.right}") for start in "10")
    assert "Intercept" not in "".join(bare.summary().index)
    if is_regular(usual):
        assert_same_answers(bare, usual)


FORMS = {
    "polars": pl.from_pandas,
    "lazy polars": lambda table: pl.from_pandas(table).lazy(),
    "Arrow": lambda table: pa.Table.from_pandas(table),
    "dict": lambda table: table.to_dict("list"),
    "records": lambda table: table.to_dict("records"),
    "nullable": lambda table: table.convert_dtypes(),
    "Arrow-backed": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda table: table.astype(object),
    "narrow": lambda table: table.astype({"x": "float32", "flag": bool, "g": "uint8", "f": "category", "day": "M8[s]"}),
    "categories of other dtypes": lambda table: table.convert_dtypes().astype({"g": "category", "h": "category"}),
    "columns reversed": lambda table: table.iloc[:, ::-1],
}


@settings(max_examples=40)
@given(cases(), st.sampled_from(list(FORMS)), st.sampled_from(list(FORMS)))
def test_frame_libraries_and_dtypes(case, trained, asked):
    fit, expected, new = case.fit(FORMS[trained](case.table)), case.fit(), FORMS[asked](case.table)
    assert list(fit.summary().index) == list(expected.summary().index)
    assert_same(fit.predict(new), expected.predict())
    assert_same(fit.effects(new), expected.effects())


@few
@given(cases(), st.integers(0, 99))
def test_the_order_of_rows_and_terms(case, seed):
    shuffled = case.table.sample(frac=1, random_state=seed)
    turned = (
        " + ".join(reversed(case.right.split(" + "))) if "(x +" not in case.right and "|" not in case.right else None
    )
    if is_regular(plain := case.fit()):
        assert_same_answers(case.fit(shuffled, turned), plain, (case.table, case.table))


@few
@given(cases())
def test_rows_against_weights_and_counts(case):
    table = case.table
    single, weighted = case.fit(table.loc[table.index.repeat(table.w)]), case.fit(weights="w")
    assert_same(weighted.effects(), single.effects(), 1e-3)
    assert_same(weighted.predict(table), single.predict(table), 1e-3)
    if case.family == "binomial":
        counted = case.fit(table.assign(y=table.y * table.w), trials="w")
        assert_same(counted.effects(table), single.effects(), 1e-3)


@few
@given(st.integers(0, 999), st.sampled_from([3, 80]), st.sampled_from([0, 2000]), st.booleans())
def test_dense_against_sparse(seed, levels, shift, ones):
    """Columns that stay sparse are not centred in the intercept's prior, which moves a prediction by O(1 / n)."""
    table = new_table(seed, 1600)
    dummies = np.eye(levels)[np.arange(1600) % levels]
    dummies[:, 0] += ones * (1 - dummies[:, 0])
    X = np.column_stack([table.x + shift, dummies, table.flag * table.z])
    dense, thin = (pg.Model.from_arrays(each, table.y).approximate("cavi", seed=0) for each in (X, sparse.coo_array(X)))
    assert_same(thin.predict(X, kind="link")["mean"], dense.predict(sparse.csr_array(X), kind="link")["mean"], 1e-3)


@settings(max_examples=12)
@given(cases(groups=False), st.integers(2, 5), st.sampled_from(["f", "x", "vote"]))
def test_dask_partitions(case, count, order):
    table = case.table.sort_values(order, ignore_index=True)
    lazy, eager = case.fit(dd.from_pandas(table, npartitions=count), weights="w"), case.fit(table, weights="w")
    if is_regular(eager):
        assert_same_answers(lazy, eager, (table, table))
        assert_same(lazy.summary().iloc[0], eager.summary().iloc[0], 1e-3)


@few
@given(cases())
def test_saving_and_loading(case):
    fit, new = case.fit(weights="w"), case.table.assign(g=case.table.g * 2, x=case.table.x + 1)
    with tempfile.TemporaryDirectory() as folder:
        fit.save(path := Path(folder) / "fit.nc")
        loaded = pg.load(path)
    assert loaded.predict(new).equals(fit.predict(new)) and repr(loaded) == repr(fit)
    assert_same(loaded.effects(case.table), fit.effects(), 1e-9)
    assert_same(loaded.group_effects(), fit.group_effects())

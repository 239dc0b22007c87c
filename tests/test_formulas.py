"""Every piece of a formula is honoured, or refused with the right spelling."""

import formulaic
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from judges import assert_same, cavi

import polyaglm as pg
from polyaglm.data import transforms
from polyaglm.data.formula import parse


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ log(age)^2", r"I\(log\(age\) \*\* 2\)"),
        ("y ~ (age - 5)**2", r"I\(\(age - 5\) \*\* 2\)"),
        ("y ~ (age - 1)**2", r"I\(\(age - 1\) \*\* 2\)"),
        ("y ~ (age + 1)**2", r"I\(\(age \+ 1\) \*\* 2\)"),
        ("y ~ (age * years)^2", r"I\(\(age \* years\) \*\* 2\)"),
        ("y ~ age^2*site", r"I\(age \*\* 2\)"),
        ("y ~ (age + age^2 | centre)", r"I\(age \*\* 2\)"),
        ("y ~ age * age", r"I\(age \* age\)"),
        ("y ~ age:age", r"I\(age \* age\)"),
        ("y ~ age^0.5", r"I\(age \*\* 0.5\)"),
        ("y ~ age - offset(years)", r"offset\(-\(years\)\)"),
        ("y ~ age:offset(years)", "offset on its own"),
        ("y ~ (age + offset(years))", "offset on its own"),
        ("y ~ 2.5:age", r"I\(2.5 \* age\)"),
        ("y ~ age / 10", r"I\(age / 10\)"),
        ("y ~ age + 5", "number 5"),
        ("y ~ . - Aeg", "Did you mean 'age'"),
        ("y ~ age - years", "not among the terms"),
        ("y ~ age - (1 | centre)", "group term on its own"),
        ("y ~ age:(1 | centre)", "group term on its own"),
        ("y ~ (1 | 1)", "needs a column"),
        ("y ~ (1 | site | centre)", "more than one bar"),
        ("y ~ age +", "missing"),
        ("y ~ as.factor(patients)", r"Write C\(x\)"),
        ("y ~ poly(age, 2, raw=TRUE)", "True or False"),
        ("C(y, reference=1) ~ age", "`event`"),
        ("y ~ age years", "backticks"),
        ("y ~ I(age, years)", "one argument"),
        ("y ~ C(site, reference='b', levels=['c'])", "not offered"),
        ("y ~ scale(age, years)", "only the first argument"),
        ("y ~ bs(age, dof=4)", "Did you mean 'df'"),
        ("y ~ poly(treated, 2)", "needs 3 distinct values"),
        ("y ~ I(age > 50 & treated)", "in brackets"),
        ("y ~ I(age > 50 and treated)", "Write &"),
        ("y ~ I(site >= 'b')", "no order"),
        ("y ~ I(site == 'B')", "Did you mean 'b'"),
        ("I(party == 'rde') ~ age", "Did you mean 'red'"),
        ("y ~ I(age == 'old')", "Numbers are needed"),
        ("y ~ cc(patients, df=4)", "period=8"),
        ("cbind(events, patients - events) ~ age", "'events ~ ...' and pass trials="),
        ("events | trials(patients) ~ age", "trials='patients'"),
    ],
)
def test_a_piece_that_would_be_lost_is_refused(formula, message, trial):
    with pytest.raises(ValueError, match=message):
        pg.Model(formula, trial)


def combined(parts):
    joined = st.builds("({} {} {})".format, parts, st.sampled_from(["+", "*", ":", "/", "%in%"]), parts)
    return joined | st.builds("({} + {} + f) ** 2".format, parts, parts)


@given(st.recursive(st.sampled_from(["a", "b", "c", "log(d)", "`e e`"]), combined, max_leaves=6), st.booleans())
def test_accepted_formulas_have_formulaics_terms(right, bare):
    right = right[1:-1] if bare and right.endswith("))") else right
    try:
        found = parse(f"y ~ {right}", [], [], {}).fixed
    except ValueError as error:
        assume("itself" not in str(error))
        raise
    expected = [[factor.expr for factor in term.factors] for term in formulaic.Formula(right)][1:]
    assert [[text.strip("`") for text in term] for term in found[1:]] == expected


def test_awkward_names_and_constants_work(trial):
    table = trial.rename(columns={"site": "class", "years": "µg", "age": "lambda"})
    found = cavi("y ~ C(`class`) + log(µg) + I(lambda / 2) + sin(2 * np.pi * µg)", table)
    expected = cavi(f"y ~ site + log(years) + I(age / 2) + sin(2 * {np.pi} * years)", trial)
    assert_same(found.summary(), expected.summary())
    assert list(found.summary().index[2:4]) == ["class[T.c]", "log(µg)"]


def test_a_dot_may_leave_out_what_it_never_held(trial):
    table = trial[["events", "age", "site", "patients"]]
    assert list(cavi("events ~ . - site - patients", table, trials="patients").summary().index) == ["Intercept", "age"]


def test_uncorrelated_effects_of_a_factor_have_an_sd_each(trial):
    fit = cavi("y ~ (site || centre)", trial)
    assert list(fit.summary().index[1:]) == ["sd(1|centre)", "sd(site[T.b]|centre)", "sd(site[T.c]|centre)"]
    dummies = trial.assign(b=trial.site == "b", c=trial.site == "c")
    assert_same(fit.summary(), cavi("y ~ (1 | centre) + (0 + b | centre) + (0 + c | centre)", dummies).summary())


@pytest.mark.parametrize("spline", ["cr(age, df=4)", "cc(age, df=6)", "bs(age, df=5, include_intercept=True)"])
def test_splines_that_sum_to_one_are_identified_beside_an_intercept(spline, trial):
    fit, design = cavi(f"y ~ {spline}", trial), formulaic.model_matrix(f"0 + {spline}", trial, context={})
    assert len(fit.summary()) == design.shape[1] and not fit.notes
    link = fit.predict(kind="link")["mean"]
    assert_same(design.to_numpy() @ np.linalg.lstsq(design, link)[0], link)
    assert_same(cavi(f"y ~ 0 + {spline}", trial).predict(), fit.predict())


def test_a_period_parts_january_from_december(trial):
    table = trial.assign(month=trial.index % 12 + 1, y=trial.y | (trial.index % 12 == 0))
    fit = cavi("y ~ cc(month, df=6, period=12)", table)
    january, december, again = fit.predict({"month": [1, 12, 13]})["mean"]
    assert january == pytest.approx(again) and january > december + 0.02
    assert_same(fit.summary(), cavi("y ~ cc(month, df=6, lower_bound=1, upper_bound=13)", table).summary())


@pytest.mark.parametrize("term", ["poly(age, 2)", "scale(age)", "bs(age, df=5)", "cr(age, df=3, constraints='center')"])
def test_transforms_move_smoothly_with_the_weights(term, trial):
    expected = cavi(f"y ~ {term}", trial).summary()
    assert_same(cavi(f"y ~ {term}", trial, weights=1.0000001, weight_kind="frequency").summary(), expected, 1e-4)
    repeated = trial.loc[trial.index.repeat(trial.patients)]
    assert_same(cavi(f"y ~ {term}", trial, weights="patients").summary(), cavi(f"y ~ {term}", repeated).summary())


@given(st.integers(0, 999), st.integers(100, 600))
def test_condensed_values_keep_their_moments_and_range(seed, most):
    rng = np.random.default_rng(seed)
    values, weights = rng.lognormal(0, 2, 500), rng.random(500)
    few, mass = transforms.condensed(values, weights, most)
    assert len(few) <= most and (few.min(), few.max()) == (values.min(), values.max())
    assert_same([mass @ few**k for k in range(3)], [weights @ values**k for k in range(3)], 1e-9)


def test_a_reference_on_the_left_chooses_the_first_class(trial):
    fit = cavi("C(party, reference='red') ~ 0 + age", trial, family="multinomial")
    assert list(fit.summary().index) == ["blue~age", "green~age"]

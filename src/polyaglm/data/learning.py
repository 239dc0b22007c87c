"""Learning from the training rows how a formula's terms are to be encoded."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polyaglm.data import cells, columns, labels
from polyaglm.data.basis import working_columns
from polyaglm.data.expressions import Expression, Survey, learn_transforms
from polyaglm.data.formula import Formula, Term, Varying, full_rank
from polyaglm.data.products import Coding, Product
from polyaglm.data.rows import Basis
from polyaglm.data.tables import GroupCoding, TableEncoder
from polyaglm.runtime.jit import Floats
from polyaglm.runtime.limits import MOST_COLUMNS
from polyaglm.runtime.messages import check_known

MOST_PLAIN_LEVELS, MOST_DISTINCT = 100, 0.8  # text with more levels, and in more of its rows, is an identifier


class Given(NamedTuple):
    """The parameters that have the user's own priors. Those stay in the user's units."""

    names: Collection[str] = ()
    all_fixed: bool = False


def learn_encoder(
    formula: Formula, table: pd.DataFrame, frequency: Floats, given: Given, rows: int, survey: Survey | None = None
) -> TableEncoder:
    """table, frequency: the training rows, and the observations that each stands for.

    Of data too large to hold, `table` has only rows that show every label. Then `rows` counts all, and `survey` reads
    them for the transforms.
    """
    expressions = {text: Expression(text) for text in formula.expressions()}
    learn_transforms(list(expressions.values()), survey or (lambda each: [(get(table), frequency) for get in each]))
    for expression in expressions.values():
        expression.check(table)
    coding = _coding(formula, expressions, table, rows)
    fixed = _products(formula.fixed, coding)
    varying = [each for term in formula.groups for each in _group_codings(term, coding, table)]
    varying = [_centred(each, coding, table, frequency, given) for each in varying]
    working = None if given.all_fixed else working_columns(fixed, coding, table, frequency, given.names, "Intercept")
    changed: dict[str, Any] = working._asdict() if working else {}
    fixed = changed.pop("products", fixed)
    varying.sort(key=lambda term: -len(term.levels))  # eliminating the largest factor first fills in least
    states = {text: expression.state for text, expression in expressions.items()}
    meanings = {name: labels.meaning_of(table[name]) for name in coding.variables(expressions)}
    return TableEncoder(states, coding.levels, coding.parts, fixed, varying, formula.offsets, meanings, **changed)


def _coding(formula: Formula, expressions: dict[str, Expression], table: pd.DataFrame, rows: int) -> Coding:
    coding = Coding(expressions, {}, {})
    terms = [*formula.fixed, *(term for each in formula.groups for term in each.effects)]
    for text in dict.fromkeys(text for term in terms for text in term):
        expression = expressions[text]
        value = expression(table if expression.forced or expression.bare else table.iloc[:2])
        if isinstance(value, dict) and not expression.forced:
            coding.parts[text] = [f"[{key}]" for key in value]
        elif expression.forced or columns.is_labels(value):  # type: ignore[arg-type]
            found = _levels(expression, expression.column(table), rows)
            chosen = (each.reference for each in expressions.values() if each.name == expression.name)
            reference = expression.reference or next(filter(None, chosen), None)  # it holds throughout the formula
            if reference is not None:
                check_known(f"level of {expression.name!r}", reference, found)
            coding.levels[text] = sorted(found, key=lambda each: each != reference)
        else:
            coding.parts[text] = [""]
    return coding


def _levels(expression: Expression, column: pd.Series, rows: int) -> list[str]:
    """Text that looks like spoilt numbers or like an identifier is a factor only if the user says so."""
    declared, remedy = expression.forced or columns.is_declared(column), f"write C({expression.text})."
    if not declared and (problem := cells.disguise(column, 0.5, 2)):
        raise ValueError(f"{problem} If it is a factor, {remedy}")
    found = [labels.label(each) for each in labels.levels(column)]
    if not declared and len(found) > max(MOST_PLAIN_LEVELS, MOST_DISTINCT * rows):
        raise ValueError(f"{expression.name!r} is text that differs in nearly every row. For a factor {remedy}")
    return found


def _products(terms: list[Term], coding: Coding) -> list[Product]:
    products = full_rank(terms, {text for term in terms for text in term if coding.sums_to_one(text)})
    if (width := coding.width(products)) > MOST_COLUMNS:
        raise ValueError(f"The formula makes {width:,} columns, and the limit is {MOST_COLUMNS:,}.")
    return products


def _group_codings(term: Varying, coding: Coding, table: pd.DataFrame) -> list[GroupCoding]:
    """The term as it is; or, if it is uncorrelated, a term for each of its columns."""
    factors = [coding.expressions[text].column(table) for text in term.by]
    found = [labels.levels(each) for each in factors]  # which also refuses labels that are all but the same
    levels = [labels.label(each) for each in found[0]] if len(found) == 1 else sorted(labels.crossed(factors).unique())
    effects = _products(term.effects, coding)
    if term.correlated:
        return [GroupCoding(effects, term.by, levels)]
    return [GroupCoding([each], term.by, levels, j) for each in effects for j in range(coding.width([each]))]


def _centred(group: GroupCoding, coding: Coding, table: pd.DataFrame, frequency: Floats, given: Given) -> GroupCoding:
    """A correlated term in working columns, with its intercept at their mean. One with no intercept stays as it is."""
    names = coding.names(group.effects, "1")
    if group.only is not None or len(names) == 1 or any(map(coding.is_sparse, group.effects)):
        return group
    by = ":".join(coding.expressions[text].name for text in group.by)
    held = [name for name in names if f"sd({name}|{by})" in given.names]
    working = working_columns(group.effects, coding, table, frequency, held, "1")
    products, centres = (working.products, working.centres) if working else (group.effects, {})
    if products[0] or "1" in held:
        return group
    means = np.average(coding.dense(products, centres, table), axis=1, weights=frequency) * (np.arange(len(names)) > 0)
    matrix = np.eye(len(names))
    matrix[0] -= means
    basis = Basis.of(names, working.basis.matrix() @ matrix if working else matrix)
    return group._replace(effects=products, centres=centres, means=means, names=working and working.names, basis=basis)

"""Encoding a table by a formula."""

import math
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from polyaglm.data import cells, columns
from polyaglm.data.expressions import Expression
from polyaglm.data.formula import Formula, full_rank
from polyaglm.data.rows import GroupRows, GroupTerm, Rows
from polyaglm.runtime.jit import Floats
from polyaglm.runtime.limits import MOST_COLUMNS, check_room
from polyaglm.runtime.messages import check_known

type Product = list[tuple[str, bool]]
MOST_DUMMIES = 200  # a term with more columns from its factors is kept sparse
MOST_REPEATS = 2_000_000


def _by_frequency(table: pd.DataFrame, frequency: Floats) -> pd.DataFrame:
    """One row for each trial, so that knots and moments are the same for grouped and for row-level data."""
    if (frequency == 1).all():
        return table
    if frequency.sum() > MOST_REPEATS or (frequency % 1).any():
        frequency = np.ceil(frequency * MOST_REPEATS / frequency.sum())
    return table.iloc[np.repeat(np.arange(len(table)), frequency.astype(int))]


def _times(values: Floats | float, factor: Any) -> Floats:
    """Without a copy while `values` is still the empty product, 1."""
    return values * factor if np.ndim(values) else np.asarray(factor, dtype=float)


def _one(value: Any, expression: Expression) -> pd.Series:
    if isinstance(value, dict):
        raise ValueError(f"{expression.name} gives several columns where one is needed.")
    return value


class TableEncoder:
    def __init__(
        self,
        states: dict[str, Any],
        levels: dict[str, list[str]],
        parts: dict[str, list[str]],
        fixed: list[Product],
        varying: list[tuple[list[Product], list[str], list[str]]],
        offsets: list[str],
    ) -> None:
        """By expression: what it has learned, a factor's levels, and the suffixes of a number's columns.
        Then the products of the fixed effects, and of each group term with its factors and their levels."""
        self._state = {"states": states, "levels": levels, "parts": parts}
        self._state |= {"fixed": fixed, "varying": varying, "offsets": offsets}  # type: ignore[dict-item]
        self.expressions = {text: Expression(text, state) for text, state in states.items()}
        self.levels, self._parts, self._varying, self._offsets = levels, parts, varying, offsets
        if (width := sum(self._dummies(each) for each in fixed)) > MOST_COLUMNS:
            raise ValueError(f"The formula makes {width:,} columns, and the limit is {MOST_COLUMNS:,}.")
        self._dense = [each for each in fixed if self._dummies(each) <= MOST_DUMMIES]
        self._sparse = [each for each in fixed if self._dummies(each) > MOST_DUMMIES]
        self.names, self.sparse_names = self._names(self._dense, "Intercept"), self._names(self._sparse, "")
        self.intercept = bool(fixed) and not fixed[0]
        self.groups = [
            GroupTerm(":".join(self.expressions[text].name for text in by), self._names(effects, "1"), found)
            for effects, by, found in varying
        ]

    def state(self) -> dict[str, Any]:
        return self._state

    @classmethod
    def learn(cls, formula: Formula, table: pd.DataFrame, frequency: Floats) -> "TableEncoder":
        expressions = {text: Expression(text) for text in formula.expressions()}
        levels, parts = {}, {}
        varied = [term for effects, _ in formula.groups for term in effects]
        for expression in expressions.values():
            if expression.learns:
                expression(_by_frequency(table[expression.variables], frequency))
        for text in dict.fromkeys(text for term in formula.fixed + varied for text in term):
            expression = expressions[text]
            value = expression(table.iloc[:2] if expression.learns and not expression.forced else table)
            if isinstance(value, dict) or not (expression.forced or columns.is_labels(value)):
                parts[text] = [f"[{key}]" for key in value] if isinstance(value, dict) else [""]
                continue
            declared = expression.forced or isinstance(value.dtype, pd.CategoricalDtype)
            if not declared and (problem := cells.disguise(value, 0.5, 2)):
                raise ValueError(f"{problem} If it is a factor, write C({text}).")
            found = [columns.label(each) for each in columns.levels(value)]
            if not declared and len(found) > max(100, 0.8 * len(table)):
                raise ValueError(
                    f"{expression.name!r} is text that differs in nearly every row. For a factor write C({text})."
                )
            chosen = (
                each.reference for each in expressions.values() if each.name == expression.name and each.reference
            )
            reference = expression.reference or next(chosen, None)  # once chosen, it holds throughout the formula
            if reference is not None:
                check_known(f"level of {expression.name!r}", reference, found)
            levels[text] = sorted(found, key=lambda each: each != reference)
        varying = [
            (
                full_rank(effects, set(levels)),
                by,
                _group_levels([_one(expressions[t](table), expressions[t]) for t in by]),
            )
            for effects, by in formula.groups
        ]
        varying.sort(key=lambda term: -len(term[2]))  # eliminating the largest factor first fills in least
        states = {text: expression.state for text, expression in expressions.items()}
        return cls(states, levels, parts, full_rank(formula.fixed, set(levels)), varying, formula.offsets)

    def variables(self, grouped: bool = True) -> list[str]:
        texts = [text for each in self._dense + self._sparse for text, _ in each] + self._offsets
        texts = list(self.expressions) if grouped else texts
        return list(dict.fromkeys(name for text in texts for name in self.expressions[text].variables))

    def grouping(self) -> list[str]:
        """The columns that only name groups."""
        names = {name for _, by, _ in self._varying for text in by for name in self.expressions[text].variables}
        return sorted(names - set(self.variables(grouped=False)))

    def predictors(self) -> list[str]:
        """The columns behind the fixed effects."""
        texts = (text for each in self._dense + self._sparse for text, _ in each)
        return list(dict.fromkeys(name for text in texts for name in self.expressions[text].variables))

    def _dummies(self, factors: Product) -> int:
        return math.prod(len(self.levels[text]) - reduced for text, reduced in factors if text in self.levels)

    def _suffixes(self, text: str, reduced: bool) -> list[str]:
        if text not in self.levels:
            return self._parts[text]
        return [f"[{'T.' * reduced}{level}]" for level in self.levels[text][reduced:]]

    def _names(self, products: list[Product], intercept: str) -> list[str]:
        names = []
        for factors in products:  # the first factor varies fastest
            parts = [[self.expressions[t].name + end for end in self._suffixes(t, r)] for t, r in reversed(factors)]
            names += [":".join(reversed(each)) or intercept for each in product(*parts)]
        return names

    def _value(self, text: str, table: pd.DataFrame) -> Any:
        """A factor's codes, or a list of columns of numbers."""
        expression = self.expressions[text]
        value = expression(table)
        if text in self.levels:
            return columns.known_codes(_one(value, expression), self.levels[text])
        each = value.values() if isinstance(value, dict) else [value]
        return [
            columns.numbers(
                pd.Series(np.asarray(v), table.index, name=expression.name) if isinstance(value, dict) else v
            )
            for v in each
        ]

    def _entries(self, products: list[Product], table: pd.DataFrame) -> Any:
        """Yields (column or each row's column, values), which between them hold all the nonzero entries."""
        cache = {text: self._value(text, table) for text in self.levels if any(text in dict(p) for p in products)}
        first = 0
        for factors in products:
            entries: list[tuple[Any, Any]] = [(first, 1.0)]
            stride = 1
            for text, reduced in factors:
                if text in self.levels:
                    place, present = np.maximum(cache[text] - reduced, 0), cache[text] >= reduced
                    entries = [(at + stride * place, _times(values, present)) for at, values in entries]
                else:
                    parts = list(enumerate(self._value(text, table)))
                    entries = [(at + stride * j, _times(values, part)) for at, values in entries for j, part in parts]
                stride *= len(self._suffixes(text, reduced))
            first += stride
            yield from entries if stride else []

    def _fill(self, products: list[Product], width: int, table: pd.DataFrame) -> Floats:
        check_room(width * len(table), f"{len(table):,} rows by {width:,} columns", "Use fewer columns, or Dask.")
        out = np.zeros((width, len(table)))
        for at, values in self._entries(products, table):
            out[at, slice(None) if np.ndim(at) == 0 else np.arange(len(table))] = values
        return out

    def encode(self, new: Any, offset: Any = None, grouped: bool = True) -> Rows:
        if offset is not None:
            raise ValueError("A formula's offset is taken from the new rows; do not pass one.")
        table = columns.select(columns.as_table(new), self.variables(grouped))
        columns.complete_rows(table, drop=False)
        n, sparse, groups = len(table), None, []
        if self._sparse:
            from scipy.sparse import csr_array

            at, values = (np.concatenate(each) for each in zip(*self._entries(self._sparse, table), strict=True))
            sparse = csr_array((values, (np.arange(len(at)) % max(n, 1), at)), (n, len(self.sparse_names)))
            sparse.eliminate_zeros()
        for (effects, by, found), term in zip(self._varying if grouped else [], self.groups, strict=False):
            codes, unseen = columns.codes(
                _crossed([_one(self.expressions[t](table), self.expressions[t]) for t in by]), found
            )
            groups.append(GroupRows(codes, self._fill(effects, len(term.effects), table), unseen))
        total = np.zeros(n)
        for expression in (self.expressions[text] for text in self._offsets):
            value = _one(expression(table), expression)
            if not expression.bare and len(expression.variables) == 1:
                rule = f"The offset {expression.name} must be finite"
                columns.refuse(~np.isfinite(value.to_numpy(float)), table[expression.variables[0]], rule)
            total += columns.numbers(value)
        return Rows(self._fill(self._dense, len(self.names), table), total, sparse, groups)


def _crossed(factors: list[pd.Series]) -> pd.Series:
    """One label for each combination, such as "school:class"; a colon inside a level is escaped."""
    if len(factors) == 1:
        return factors[0]
    codes, combinations = pd.MultiIndex.from_arrays(factors).factorize()
    escaped = ([columns.label(v).replace("\\", "\\\\").replace(":", "\\:") for v in each] for each in combinations)
    return pd.Series(np.array([":".join(each) for each in escaped], dtype=object)[codes], name="group")


def _group_levels(factors: list[pd.Series]) -> list[str]:
    found = [columns.levels(each) for each in factors]
    return [columns.label(each) for each in found[0]] if len(found) == 1 else sorted(_crossed(factors).unique())

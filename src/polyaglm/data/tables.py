"""Encoding a table by a formula, with what `learning.learn_encoder` found in the training rows."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polyaglm.data import columns, frames, labels
from polyaglm.data.columns import Meaning
from polyaglm.data.expressions import Expression
from polyaglm.data.products import Centres, Coding, Product
from polyaglm.data.rows import Basis, FixedTerm, GroupRows, GroupTerm, Rows, after_summing
from polyaglm.runtime.jit import Floats, Indices


class GroupCoding(NamedTuple):
    """How a group term's columns and groups are made."""

    effects: list[Product]
    by: list[str]  # the expressions whose crossing names a group
    levels: list[str]
    only: int | None = None  # in an uncorrelated term, the one column of `effects` that it takes
    centres: Centres | None = None
    means: Floats | None = None  # taken from the columns, so that the term's intercept is at their mean
    names: list[str] | None = None  # of the working columns, where they are not the user's own
    basis: Basis | None = None


class TableEncoder:
    def __init__(
        self,
        states: dict[str, Any],
        levels: dict[str, list[str]],
        parts: dict[str, list[str]],
        fixed: list[Product],
        varying: list[Any],
        offsets: list[str],
        meanings: dict[str, Any] | None = None,
        centres: Centres | None = None,
        names: list[str] | None = None,
        basis: Any = None,
        ones: list[int] | None = None,
    ) -> None:
        """The arguments are plain data, so that they can be saved.

        states, levels, parts: by expression, what it has learned, and the fields of `Coding`.
        fixed, varying, offsets: the fixed effects' products, each group term's `GroupCoding`, and the offsets.
        meanings: each column's `Meaning` in training.
        centres, names, basis: the fields of `basis.Working`, if `fixed` are working products and not the user's own.
        ones: dense columns that add up to 1. The first is replaced by their sum, which serves as the intercept.
        """
        self._state = {name: value for name, value in locals().items() if name != "self"}
        self.coding = coding = Coding({text: Expression(text, state) for text, state in states.items()}, levels, parts)
        self.meanings = {name: Meaning(*each) for name, each in (meanings or {}).items()}
        self._varying, self._offsets = [GroupCoding(*each) for each in varying], offsets
        self._dense = [each for each in fixed if not coding.is_sparse(each)]
        self._sparse = [each for each in fixed if coding.is_sparse(each)]
        names, width = names or coding.names(self._dense + self._sparse, "Intercept"), coding.width(self._dense)
        self.names, self.sparse_names, self._centres, self._ones = names[:width], names[width:], centres or {}, ones
        self.basis: Basis | None = basis and Basis(*basis)
        self.basis = after_summing(self.basis, names, ones) if ones else self.basis
        self.terms = self._fixed_terms()
        self.groups = [self._group_term(each) for each in self._varying]

    def state(self) -> dict[str, Any]:
        return self._state

    def _fixed_terms(self) -> list[FixedTerm]:
        products, coding = self._dense + self._sparse, self.coding
        edges = np.cumsum([0, *(coding.width([each]) for each in products)]).tolist()
        alone = {each[0][0]: at for each, at in zip(products, edges, strict=False) if len(each) == 1}
        terms = []
        for product, span in zip(products, pairwise(edges), strict=True):
            numeric = [text for text, _ in product if text not in coding.levels]
            known = product and all(text in alone and coding.parts[text] == [""] for text in numeric)
            variables = frozenset(coding.variables(text for text, _ in product))
            terms.append(FixedTerm(range(*span), variables, [alone[text] for text in numeric] if known else None))
        return terms

    def _group_term(self, group: GroupCoding) -> GroupTerm:
        name = ":".join(self.coding.expressions[text].name for text in group.by)
        names = group.names or self.coding.names(group.effects, "1")
        names = names if group.only is None else [names[group.only]]
        if group.basis is None:
            return GroupTerm(name, names, group.levels, names, np.eye(len(names)))
        basis = Basis(*group.basis)
        return GroupTerm(name, basis.names, group.levels, names, basis.matrix().toarray())

    def predictors(self) -> list[str]:
        """The columns behind the fixed effects."""
        return self.coding.variables(text for product in self._state["fixed"] for text, _ in product)

    def variables(self, grouped: bool = True) -> list[str]:
        """The columns that are needed, with or without the group terms."""
        rest = self.coding.variables(self.coding.expressions if grouped else self._offsets)
        return list(dict.fromkeys(self.predictors() + rest))

    def group_variables(self) -> list[str]:
        """The columns from which groups are named."""
        return self.coding.variables(text for group in self._varying for text in group.by)

    def grouping(self) -> list[str]:
        """The columns that only name groups."""
        by = [text for group in self._varying for text in group.by if self.coding.expressions[text].bare]
        used = [text for group in self._varying for product in group.effects for text, _ in product]
        used += [text for group in self._varying for text in group.by if text not in by]
        return sorted({*self.coding.variables(by)} - {*self.variables(grouped=False), *self.coding.variables(used)})

    def factor_levels(self, variable: str) -> list[str] | None:
        """The levels of a column that is itself a factor, the reference first."""
        factors = ((self.coding.expressions[text], found) for text, found in self.coding.levels.items())
        return next((found for each, found in factors if each.bare and each.name == variable), None)

    def read(self, column: pd.Series) -> pd.Series:
        """A converted column without missing values, given the meaning that its name had in training."""
        meaning = self.meanings.get(str(column.name), Meaning("label"))
        if meaning.order is not None:
            ranked = pd.Categorical.from_codes(labels.known_codes(column, meaning.order), meaning.order, ordered=True)
            return pd.Series(ranked, column.index, name=column.name)
        return meaning.read(column.cat.as_unordered() if columns.kind(column) == "ordered label" else column)

    def table(self, new: Any, names: list[str] | None = None) -> pd.DataFrame:
        """The model's columns of any table, or some, as they were meant in training. Any label can name a group."""
        if self._state["meanings"] is None:
            new = frames.as_stored(new, self.coding.variables([*self.coding.parts, *self._offsets]))
        table = frames.as_table(new, self.variables() if names is None else names)
        columns.complete_rows(table, drop=False)
        for name in table.columns.difference(self.grouping(), sort=False) if self._varying else table.columns:
            if (read := self.read(column := table[name])) is not column:
                table[name] = read
        return table

    def encode(self, new: Any, offset: Any = None, grouped: bool = True) -> Rows:
        if offset is not None:
            raise ValueError("A formula's offset is taken from the new rows; do not pass one.")
        return self.rows(self.table(new, self.variables(grouped)), grouped)

    def rows(self, table: pd.DataFrame, grouped: bool = True, naming: pd.DataFrame | None = None) -> Rows:
        """Encode training rows, or those that have passed through `table`. Another table may be `naming` the groups."""
        naming = table if naming is None else naming
        sparse = self.coding.sparse(self._sparse, self._centres, table) if self._sparse else None
        groups = [self._group_rows(each, table, naming) for each in self._varying] if grouped else []
        dense = self.coding.dense(self._dense, self._centres, table)
        if self._ones:
            dense[self._ones[0]] = dense[self._ones].sum(axis=0)
        return Rows(dense, self._offset(table), sparse, groups)

    def _group_codes(self, group: GroupCoding, table: pd.DataFrame) -> tuple[Indices, list[str]]:
        factors = [self.coding.expressions[text].column(table) for text in group.by]
        return labels.codes(labels.crossed(factors, group.levels), group.levels)

    def unseen(self, new: Any) -> dict[str, tuple[int, list[str]]]:
        """For each grouping with labels that training did not have: how many of the `new` rows have them, and which."""
        table = self.table(new, self.group_variables())
        found: dict[str, tuple[int, list[str]]] = {}
        for name, group in {term.name: each for term, each in zip(self.groups, self._varying, strict=True)}.items():
            codes, unseen = self._group_codes(group, table)
            found |= {name: (int((codes >= len(group.levels)).sum()), unseen)} if unseen else {}
        return found

    def _group_rows(self, group: GroupCoding, table: pd.DataFrame, naming: pd.DataFrame) -> GroupRows:
        codes, unseen = self._group_codes(group, naming)
        values = self.coding.dense(group.effects, group.centres or {}, table)
        values -= 0 if group.means is None else group.means[:, None]
        return GroupRows(codes, values if group.only is None else values[[group.only]], unseen)

    def _offset(self, table: pd.DataFrame) -> Floats:
        total = np.zeros(len(table))
        for expression in (self.coding.expressions[text] for text in self._offsets):
            value = expression.column(table)
            if not expression.bare and len(expression.variables) == 1:
                rule = f"The offset {expression.name} must be finite"
                columns.refuse(~np.isfinite(value.to_numpy(float)), table[expression.variables[0]], rule)
            total += columns.numbers(value)
        return total

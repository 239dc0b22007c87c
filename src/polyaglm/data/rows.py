"""Rows of predictors, encoded: what fitting and prediction both start from."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from polyaglm.algebra.repeats import repeats
from polyaglm.runtime.jit import Floats, Indices


class GroupTerm(NamedTuple):
    name: str
    effects: list[str]  # "1" for the intercept
    levels: list[str]


class GroupRows(NamedTuple):
    codes: Indices  # (n,); from len(levels) on they stand for the labels in `new`
    values: Floats  # (k, n)
    new: list[str]


@dataclass(frozen=True)
class Rows:
    columns: Floats  # the dense columns less `centre`, (p, n)
    offset: Floats
    sparse: Any = None  # the other fixed effects, as a CSR array
    groups: list[GroupRows] = field(default_factory=list)
    extra: Floats | None = None  # variance of the predictor that the columns do not carry
    centre: Floats | None = None

    def __len__(self) -> int:
        return len(self.offset)

    def take(self, rows: Any) -> "Rows":
        """Some rows, in the user's units."""
        return Rows(
            np.add(self.columns[:, rows], 0.0 if self.centre is None else self.centre[:, None], order="C"),
            self.offset[rows],
            None if self.sparse is None else self.sparse[rows],
            [GroupRows(each.codes[rows], each.values[:, rows], each.new) for each in self.groups],
            None if self.extra is None else self.extra[rows],
        )

    def distinct(self, *others: Floats) -> tuple["Rows", Any, Any]:
        """Each distinct row once; the index that picks those; and the one that spreads their results over all rows.

        Equal rows agree in the `others` (n,) too. If few repeat, all rows count as distinct.
        """
        groups = (column for each in self.groups for column in (each.codes, *each.values))
        extra = [] if self.extra is None else [self.extra]
        found = repeats([self.offset, *self.columns, *groups, *extra, *others], self.sparse)
        return (self.take(found[0]), *found) if found else (self, slice(None), slice(None))


class Encoder(Protocol):
    """Turns a user's new data into `Rows`, just as it did the training data."""

    names: list[str]  # of the dense columns
    sparse_names: list[str]
    groups: list[GroupTerm]

    def encode(self, new: Any, offset: Any = None, grouped: bool = True) -> Rows: ...

    def state(self) -> dict[str, Any]:
        """The keyword arguments that rebuild it."""
        ...

"""The one account of where each named parameter lies in a fit's draws.

x holds the dense coefficients of each output in turn, then each group term level by level, then the sparse fixed
effects. θ holds each random term's log sds and correlations, and then the logs of the family's own parameters.
"""

from typing import Any, NamedTuple

import numpy as np

from polyaglm.families.base import Family
from polyaglm.runtime.jit import Indices
from polyaglm.terms.base import Encoder


class Part(NamedTuple):
    """One random term, for one output."""

    term: Any
    prefix: str  # of its parameters' names: the class, if there are classes
    x: slice
    theta: slice

    def scale_names(self) -> list[str]:
        """Of its entries of θ."""
        return [self.prefix + name for name in self.term.sd_names() + self.term.correlation_names()]


class Layout:
    def __init__(self, encoder: Encoder, family: Family) -> None:
        self.outputs, self.width = family.outputs, encoder.width
        self.dense = self.outputs * self.width  # where the dense coefficients end
        self.parts: list[Part] = []
        column, end, place = len(encoder.names), self.dense, 0
        for term in encoder.random:
            k, size = len(term.effects), len(term.effects) * len(term.levels)
            for output, prefix in enumerate(family.by_output([""])):
                first, count = output * self.width + column if term.dense else end, k * (k + 1) // 2
                self.parts.append(Part(term, prefix, slice(first, first + size), slice(place, place + count)))
                end, place = end + size * (not term.dense), place + count
            column += size * term.dense
        self.groups = [part for part in self.parts if not part.term.dense]
        self.sparse = slice(end, end + len(encoder.sparse_names))
        self.own = slice(place, place + len(family.parameters))
        dense = np.arange(self.outputs)[:, None] * self.width + np.arange(len(encoder.names))
        self.fixed: Indices = np.r_[dense.ravel(), self.sparse]
        self.fixed_names = family.by_output(encoder.user_names)
        self.own_names = [each.name for each in family.parameters]

    def names(self) -> list[str]:
        """Of the summary's rows: the fixed effects, and then θ."""
        return [*self.fixed_names, *(name for part in self.parts for name in part.scale_names()), *self.own_names]

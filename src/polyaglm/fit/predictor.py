"""The linear predictor of any rows under a fit's draws, and what follows from it, a block of rows at a time."""

import zlib
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from polyaglm.algebra.problem import extra_covariance
from polyaglm.data.rows import Rows
from polyaglm.distribution.stream import Seed, draw_key
from polyaglm.families.base import Family, Feature
from polyaglm.fit.draws import Draws
from polyaglm.fit.parts import Gaussian
from polyaglm.fit.summary import interval, tails
from polyaglm.runtime.jit import Floats
from polyaglm.runtime.limits import check_room
from polyaglm.runtime.threads import serial_blas, spans, thread_map


def _noise(name: str, count: int, width: int) -> Floats:
    """Standard normals that depend on `name` alone, so that a row's prediction does not depend on the others."""
    quantiles = ndtri((np.arange(count) + 0.5) / count)
    return np.random.default_rng(zlib.crc32(name.encode())).permuted(np.tile(quantiles[:, None], width), axis=0)


class Predictor:
    """groups: "known" uses each row's own group, drawing those not seen in training; "new" draws every group
    afresh; "typical" sets the effects to zero."""

    def __init__(self, draws: Draws, groups: str = "known") -> None:
        self.draws, self.groups, self.family = draws, groups, draws.spec.family
        self.layout = draws.spec.layout
        self.dense, self.sparse = draws.dense.transpose(1, 2, 0).copy(), draws.x[:, self.layout.sparse].T.copy()

    @cached_property
    def _roots(self) -> list[Floats]:
        return [self.draws.root(part) for part in self.layout.groups]

    def link(self, rows: Rows, rng: np.random.Generator | None = None) -> Floats:
        """(K, n, S). With `rng`, what inducing points leave out is drawn for each row on its own."""
        draws, count = self.draws, len(self.draws.x)
        eta = np.matmul(rows.columns.T, self.dense, order="C")
        if rows.offset.any():
            self.family.require(Feature.OFFSET)
            eta += rows.offset[:, None]
        if rows.sparse is not None:
            eta += rows.sparse @ self.sparse
        for g, part in enumerate([] if self.groups == "typical" else rows.groups):
            (term, _, places, _), k = self.layout.groups[g], len(part.values)
            codes, where = np.unique(part.codes, return_inverse=True)
            fresh = (codes >= len(term.levels)) | (self.groups == "new")
            effects = draws.x[:, places.start + np.where(fresh, 0, codes)[:, None] * k + np.arange(k)]
            for j in np.flatnonzero(fresh):
                level = term.levels[codes[j]] if codes[j] < len(term.levels) else part.new[codes[j] - len(term.levels)]
                effects[:, j] = np.einsum("sab,sb->sa", self._roots[g], _noise(f"{g}:{level}", count, k))
            for a in range(k):
                eta += effects[:, :, a].T[where] * part.values[a][:, None]
        if rows.extra is not None:
            noise = _noise("", count, len(eta)).T[:, None] if rng is None else rng.standard_normal(eta.shape)
            eta += np.tensordot(np.linalg.cholesky(extra_covariance(len(eta))), noise, 1) * np.sqrt(rows.extra)[:, None]
        return eta

    def mean(self, rows: Rows, rng: np.random.Generator | None = None) -> Floats:
        """The probability or expected count, (1, n, S); for classes every class's probability."""
        return self.family.mean(self.link(rows, rng))

    def outcomes(self, rows: Rows, trials: Floats, rng: np.random.Generator) -> Any:
        """New counts, or classes by number, (n, S)."""
        return self.family.simulate(self.mean(rows, rng), trials, self.draws.own, rng)

    def blocks[T](self, function: Callable[[Rows, slice], T], rows: Rows, draws: int | None = None) -> Iterator[T]:
        size = 250_000 // ((draws or len(self.draws.x)) * self.family.outputs)
        pieces = spans(len(rows), max(size, 16)) or [slice(0, 0)]
        with serial_blas():
            for some in spans(len(pieces), 64):
                yield from thread_map(lambda span: function(rows.take(span), span), pieces[some])


def _summarised(values: Floats, level: float) -> Floats:
    return np.array([values.mean(axis=-1), *interval(values, level)])


def _in_closed_form(gaussian: Gaussian, rows: Rows, level: float, kind: str, family: Family) -> Floats:
    mean = gaussian.mean @ rows.columns + rows.offset
    variance = ((np.asarray(gaussian.root) @ rows.columns) ** 2).sum(axis=0) + (0 if rows.extra is None else rows.extra)
    if kind == "link":
        return np.array([mean, *(mean + ndtri(q) * np.sqrt(variance) for q in tails(level))])[:, None]
    return np.array([family.expected_mean(mean, variance), *family.limits(mean, variance, tails(level))])[:, None]


def predict(
    predictor: Predictor, gaussian: Gaussian | None, rows: Rows, level: float, kind: str, index: Any
) -> pd.DataFrame:
    family = predictor.family
    code: Any = slice(None)
    if gaussian is not None and gaussian.root is not None and not family.classes:
        parts = predictor.blocks(lambda some, _: _in_closed_form(gaussian, some, level, kind, family), rows, 16)
    else:
        values = predictor.link if kind == "link" else predictor.mean
        distinct, _, code = rows.distinct()
        parts = predictor.blocks(lambda some, _: _summarised(values(some), level), distinct)
    table = np.concatenate(list(parts), axis=2)[..., code]
    names: Any = ["mean", "lower", "upper"]
    if family.classes:
        names = pd.MultiIndex.from_product([names, family.classes[kind == "link" :]])
    return pd.DataFrame(table.reshape(len(names), len(rows)).T, index, names)


def _outcomes(predictor: Predictor, trials: Floats, key: int, rows: Rows, span: slice) -> Any:
    return predictor.outcomes(rows, trials[span], np.random.default_rng([key, span.start]))


def simulate(predictor: Predictor, rows: Rows, trials: Floats, seed: Seed) -> Any:
    """(S, n), with classes by number."""
    check_room(2 * len(rows) * len(predictor.draws.x), "The predictive draws", "Ask for fewer draws or rows.")
    return np.vstack(list(predictor.blocks(partial(_outcomes, predictor, trials, draw_key(seed)), rows))).T


def predict_outcomes(predictor: Predictor, rows: Rows, trials: Floats, level: float, index: Any) -> pd.DataFrame:
    rows, chosen, code = rows.distinct(trials)
    draw = partial(_outcomes, predictor, trials[chosen], 0)
    parts = predictor.blocks(lambda *block: _summarised(draw(*block), level), rows)
    mean, lower, upper = np.hstack(list(parts))[:, code]
    return pd.DataFrame({"mean": mean, "lower": np.floor(lower), "upper": np.ceil(upper)}, index)

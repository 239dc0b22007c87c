"""The linear predictor of any rows under a fit's draws, and what follows from it, a block of rows at a time."""

import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from polyaglm.algebra.cubature import sigmoid_rule
from polyaglm.algebra.problem import extra_covariance
from polyaglm.algebra.vector import exp_negative
from polyaglm.data.rows import Rows
from polyaglm.distribution.stream import Seed, draw_key
from polyaglm.fit.parts import Draws, Gaussian
from polyaglm.fit.summary import interval, tails
from polyaglm.runtime.jit import Floats, jit
from polyaglm.runtime.limits import check_room
from polyaglm.runtime.threads import serial_blas, spans, thread_map


def _noise(name: str, count: int, width: int) -> Floats:
    """Standard normals that depend on `name` alone, so that a row's prediction does not depend on the others."""
    quantiles = ndtri((np.arange(count) + 0.5) / count)
    return np.random.default_rng(zlib.crc32(name.encode())).permuted(np.tile(quantiles[:, None], width), axis=0)


@jit()
def _to_probability(values: Floats) -> None:
    for i in range(values.size):
        e = exp_negative(-abs(values[i]))
        values[i] = (1.0 if values[i] > 0.0 else e) / (1.0 + e)


class Predictor:
    """groups: "known" uses each row's own group, drawing those not seen in training; "new" draws every group
    afresh; "typical" sets the effects to zero."""

    def __init__(self, draws: Draws, groups: str = "known") -> None:
        self.draws, self.groups, self.response = draws, groups, draws.spec.response
        self.dense = (
            draws.x[:, : draws.edges[0]].reshape(len(draws.x), self.response.outputs, -1).transpose(1, 2, 0).copy()
        )
        self.sparse = draws.x[:, draws.edges[-1] :].T.copy()

    def link(self, rows: Rows, rng: np.random.Generator | None = None) -> Floats:
        """(K, n, S). With `rng`, what inducing points leave out is drawn for each row on its own."""
        draws, count = self.draws, len(self.draws.x)
        eta = np.matmul(rows.columns.T, self.dense, order="C")
        if rows.offset.any():
            self.response.check_offset(rows.offset)
            eta += rows.offset[:, None]
        if rows.sparse is not None:
            eta += rows.sparse @ self.sparse
        for g, part in enumerate([] if self.groups == "typical" else rows.groups):
            term, k = draws.spec.encoder.groups[g], len(part.values)
            codes, where = np.unique(part.codes, return_inverse=True)
            fresh = (codes >= len(term.levels)) | (self.groups == "new")
            effects = draws.x[:, draws.edges[g] + np.where(fresh, 0, codes)[:, None] * k + np.arange(k)]
            for j in np.flatnonzero(fresh):
                level = term.levels[codes[j]] if codes[j] < len(term.levels) else part.new[codes[j] - len(term.levels)]
                effects[:, j] = np.einsum("sab,sb->sa", draws.group_roots[g], _noise(f"{g}:{level}", count, k))
            for a in range(k):
                eta += effects[:, :, a].T[where] * part.values[a][:, None]
        if rows.extra is not None:
            noise = _noise("", count, len(eta)).T[:, None] if rng is None else rng.standard_normal(eta.shape)
            eta += np.tensordot(np.linalg.cholesky(extra_covariance(len(eta))), noise, 1) * np.sqrt(rows.extra)[:, None]
        return eta

    def mean(self, rows: Rows, rng: np.random.Generator | None = None) -> Floats:
        """The probability or expected count, (1, n, S); for classes every class's probability."""
        eta = self.link(rows, rng)
        if self.response.counts:
            with np.errstate(over="ignore"):
                return np.exp(eta, out=eta)
        if not self.response.classes:
            _to_probability(eta.reshape(-1))
            return eta
        eta = np.concatenate([np.zeros_like(eta[:1]), eta])
        np.exp(eta - eta.max(axis=0), out=eta)
        return eta / eta.sum(axis=0)

    def outcomes(self, rows: Rows, trials: Floats, rng: np.random.Generator) -> Any:
        """New counts, or classes by number, (n, S)."""
        mean = self.mean(rows, rng)
        if self.response.counts:
            r = self.draws.dispersion
            return rng.poisson(np.minimum(rng.gamma(r, np.minimum(mean[0], 1e100) / r), 1e18))
        if not self.response.classes:
            if (trials == 1).all():
                return (rng.random(mean[0].shape) < mean[0]).astype(np.int64)
            return rng.binomial(trials.astype(np.int64)[:, None], mean[0])
        return (rng.random(mean.shape[1:]) > mean.cumsum(axis=0)[:-1]).sum(axis=0)

    def blocks[T](self, function: Callable[[Rows, slice], T], rows: Rows, draws: int | None = None) -> Iterator[T]:
        size = 250_000 // ((draws or len(self.draws.x)) * self.response.outputs)
        pieces = spans(len(rows), max(size, 16)) or [slice(0, 0)]
        with serial_blas():
            for some in spans(len(pieces), 64):
                yield from thread_map(lambda span: function(rows.take(span), span), pieces[some])


def _summarised(values: Floats, level: float) -> Floats:
    return np.array([values.mean(axis=-1), *interval(values, level)])


def _in_closed_form(gaussian: Gaussian, rows: Rows, level: float, kind: str, counts: bool) -> Floats:
    mean = gaussian.mean @ rows.columns + rows.offset
    variance = ((np.asarray(gaussian.root) @ rows.columns) ** 2).sum(axis=0) + (0 if rows.extra is None else rows.extra)
    sd = np.sqrt(variance)
    lower, upper = (mean + ndtri(q) * sd for q in tails(level))
    if kind == "link":
        return np.array([mean, lower, upper])[:, None]
    if counts:
        return np.exp([mean + variance / 2, lower, upper])[:, None]
    expected, sizes = np.empty(len(mean)), np.frexp(np.maximum(variance, 2.0**-12))[1] // 2
    for size in np.unique(sizes):  # a rule by each row's own variance
        nodes, weights = sigmoid_rule(4.0 ** (size + 1))
        expected[sizes == size] = weights @ expit(mean[sizes == size] + nodes[:, None] * sd[sizes == size])
    return np.array([expected, expit(lower), expit(upper)])[:, None]


def predict(
    predictor: Predictor, gaussian: Gaussian | None, rows: Rows, level: float, kind: str, index: Any
) -> pd.DataFrame:
    response = predictor.response
    code: Any = slice(None)
    if gaussian is not None and gaussian.root is not None and not response.classes:
        parts = predictor.blocks(
            lambda some, _: _in_closed_form(gaussian, some, level, kind, response.counts), rows, 16
        )
    else:
        values = predictor.link if kind == "link" else predictor.mean
        distinct, _, code = rows.distinct()
        parts = predictor.blocks(lambda some, _: _summarised(values(some), level), distinct)
    table = np.concatenate(list(parts), axis=2)[..., code]
    names: Any = ["mean", "lower", "upper"]
    if response.classes:
        names = pd.MultiIndex.from_product([names, response.classes[kind == "link" :]])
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

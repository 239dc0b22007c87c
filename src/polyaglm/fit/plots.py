"""Figures of a fit. Users' labels are drawn as plain text, never as mathematics."""

from collections.abc import Callable
from functools import wraps
from itertools import pairwise
from typing import Any, Protocol

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from polyaglm.data.labels import label as label_of
from polyaglm.fit.draws import Draws
from polyaglm.fit.parts import Spec, Training
from polyaglm.fit.predictor import Predictor, simulate
from polyaglm.fit.style import BLUE, GREY, ORANGE, STYLE, colour
from polyaglm.fit.summary import interval, summarise
from polyaglm.runtime.jit import Floats
from polyaglm.runtime.messages import check_known

MOST_ROWS = 20_000  # a rootogram of more rows uses a sample


def _styled[**P](draw: Callable[P, Figure]) -> Callable[P, Figure]:
    @wraps(draw)
    def styled(*arguments: P.args, **options: P.kwargs) -> Figure:
        with plt.rc_context(STYLE | {"text.parse_math": False}):
            figure = draw(*arguments, **options)
            figure.draw_without_rendering()  # tick labels are made late, and must be made in this style
        if "inline" in plt.get_backend():
            plt.close(figure)  # Jupyter shows the returned figure, and would show it again
        return figure

    return styled


def _intervals(axes: Any, table: pd.DataFrame, places: Any, **style: Any) -> None:
    axes.vlines(places, table["lower"], table["upper"], color=style.get("color", BLUE))
    axes.plot(places, table["mean"], "o", **{"color": BLUE} | style)


class Plotted(Protocol):
    """What the figures need of a `Fit`."""

    spec: Spec
    stacked: Draws

    def trained_on(self) -> Training: ...
    def draws(self) -> pd.DataFrame: ...
    def summary(self, level: float, *, exponentiate: bool) -> pd.DataFrame: ...
    def effect(self, variable: str, values: Any, data: Any, level: float) -> pd.DataFrame: ...


class Plots:
    def __init__(self, fit: Plotted) -> None:
        self._fit, self._family = fit, fit.spec.family

    @_styled
    def forest(self, names: list[str] | None = None, level: float = 0.95, *, exponentiate: bool = False) -> Figure:
        """Means and intervals of the first 40 fixed effects but the intercepts, or of `names`.

        level, exponentiate: as for `Fit.summary`.
        """
        table = self._fit.summary(level, exponentiate=exponentiate)
        for name in names or []:
            check_known("parameter", name, table.index)
        fixed = table.index[: len(self._fit.stacked.fixed)]
        table = table.loc[names or [name for name in fixed if not name.endswith("Intercept")][:40] or fixed]
        figure, axes = plt.subplots(figsize=(6.4, 1.1 + 0.28 * len(table)))
        places = -np.arange(len(table))
        axes.hlines(places, table["lower"], table["upper"], color=BLUE)
        axes.plot(table["mean"], places, "o", color=BLUE)
        axes.axvline(float(exponentiate), color=GREY, lw=0.8)
        axes.set_yticks(places, table.index)
        scale = self._family.words.ratio if exponentiate else "coefficient"
        axes.set(xlabel=f"{scale}, with its {level:.0%} interval", ylim=(0.4 - len(table), 0.6))
        if exponentiate:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            spread = table["upper"].max() / table["lower"].min()
            if spread >= 8:  # too wide to label every digit
                axes.xaxis.set_minor_locator(LogLocator(subs=(2, 5)))
            axes.xaxis.set_minor_formatter("{x:g}" if spread < 1000 else "")
        return figure

    @_styled
    def effect(self, variable: str, values: Any = None, data: Any = None, level: float = 0.95) -> Figure:
        """The average prediction against one `variable`. `values`, `data` and `level` are those of `Fit.effect`."""
        table, classes = self._fit.effect(variable, values, data, level), self._family.classes
        figure, axes = plt.subplots(figsize=(4.4, 3.0))
        for k, label in enumerate(classes or [None]):
            part = table.xs(label, level=1) if classes else table
            style: dict[str, Any] = {"color": colour(k), "label": f" {label}"}
            if len(part) > 8 and part.index.dtype.kind in "fM":
                axes.plot(part.index, part["mean"], **style)
                axes.fill_between(part.index, part["lower"], part["upper"], color=colour(k), alpha=0.2, lw=0)
            else:
                _intervals(axes, part, np.arange(len(part)) + 0.08 * (k - max(len(classes) - 1, 0) / 2), **style)
                names = [f"{each:.4g}" if isinstance(each, float) else label_of(each) for each in part.index]
                axes.set_xticks(range(len(part)), names, rotation=90 * (len(part) * max(map(len, names)) > 40))
                axes.set_xlim(-0.5, len(part) - 0.5)
        if part.index.dtype.kind == "M":
            figure.autofmt_xdate()
        axes.set(xlabel=variable, ylabel=f"average {self._family.words.mean}")
        if classes:
            axes.legend()
        return figure

    def _some_rows(self) -> tuple[Any, Any, Predictor]:
        rows, outcome, _ = self._fit.trained_on()
        chosen = np.random.default_rng(0).permutation(len(rows))[:MOST_ROWS]
        return rows.take(chosen), outcome.take(chosen), Predictor(self._fit.stacked.thinned(400))

    @_styled
    def calibration(self, bins: int = 10) -> Figure:
        """Observed against predicted outcomes in `bins` of the prediction, with the model's own 95% range."""
        rows, outcome, _ = self._fit.trained_on()
        predictor = Predictor(self._fit.stacked.thinned(int(np.clip(2e7 / len(rows), 20, 400))))
        predicted = np.hstack(list(predictor.blocks(lambda some, _: predictor.mean(some).mean(axis=2), rows)))
        events, classes = outcome.events, self._family.classes
        events = np.vstack([outcome.trials - events.sum(axis=0), events]) if classes else events
        figure, axes = plt.subplots(figsize=(4.4, 3.6))
        for k, (mean, seen) in enumerate(zip(predicted, events * outcome.weights, strict=True)):
            order, size = np.argsort(mean), outcome.frequency
            which = np.empty(len(mean), dtype=int)
            which[order] = np.unique(
                (bins * (size[order].cumsum() - size[order] / 2) / size.sum()).astype(int), return_inverse=True
            )[1]
            noise = self._family.variance(mean, predictor.draws.own)
            total, x, y, variance = (np.bincount(which, each) for each in (size, size * mean, seen, size * noise))
            label = f" {classes[k]}" if classes else None
            ends = (x + np.outer([-1.96, 1.96], np.sqrt(variance))) / total
            axes.vlines(x / total, *np.clip(ends, 0, 1 if self._family.bounded else None), color=colour(k), alpha=0.4)
            axes.plot(x / total, y / total, "o", color=colour(k), label=label)
        axes.axline((0, 0), slope=1, color=GREY, lw=0.8)
        axes.set(xlabel=f"the model's {self._family.words.mean}", ylabel=f"observed {self._family.words.observed}")
        if classes:
            axes.legend()
        return figure

    @_styled
    def rootogram(self) -> Figure:
        """How often each count was seen, against the model's 95% predictive range, on a square-root scale."""
        if self._family.classes:
            raise ValueError("A rootogram needs counts. For classes use the calibration plot.")
        rows, outcome, predictor = self._some_rows()
        top = outcome.events.max() + 1
        edges = np.arange(top + 1) if top <= 30 else np.unique(np.round(np.geomspace(1, top + 1, 22) - 1))

        def frequencies(counts: Floats) -> Floats:
            return np.histogram(counts, edges - 0.5, weights=outcome.weights)[0]

        expected = np.array([frequencies(each) for each in simulate(predictor, rows, outcome.trials, 0)]).T
        lower, upper = interval(expected, 0.95)
        figure, axes = plt.subplots(figsize=(6.4, 3.0))
        places = np.arange(len(edges) - 1)
        axes.bar(places, frequencies(outcome.events[0]), color="0.82", label="observed")
        _intervals(
            axes,
            pd.DataFrame({"mean": expected.mean(axis=1), "lower": lower, "upper": upper}),
            places,
            label="predicted",
        )
        axes.set_yscale("function", functions=(lambda y: np.sqrt(np.abs(y)), np.square))
        labels = [f"{a:.0f}" if b - a == 1 else f"{a:.0f}–{b - 1:.0f}" for a, b in pairwise(edges)]
        axes.set_xticks(places, labels, rotation=90 * (top > 30))
        axes.set(xlabel=self._family.response, ylabel="rows (square-root scale)", ylim=(0, None))
        axes.legend()
        return figure

    @_styled
    def shrinkage(self, group: str | None = None) -> Figure:
        """Each group's own rate beside the model's, for at most 60 groups spread from lowest to highest.

        group: the name of the grouping; by default the one with most levels.
        """
        terms = [term.name for term in self._fit.spec.encoder.groups]
        if not terms:
            raise ValueError("The model has no group effects.")
        check_known("group", group := terms[0] if group is None else group, terms)
        g, (rows, outcome, _) = terms.index(group), self._fit.trained_on()
        term, codes, size = self._fit.spec.encoder.groups[g], rows.groups[g].codes, outcome.frequency
        exposed = not self._family.bounded and rows.offset.any()
        totals = np.bincount(codes, size * np.exp(rows.offset) if exposed else size)
        own = np.bincount(codes, outcome.events[0] * outcome.weights) / totals
        shown = np.argsort(own, kind="stable")[np.unique(np.linspace(0, len(own) - 1, 60).astype(int))]
        predictor = Predictor(self._fit.stacked.thinned(1000))

        def fitted(level: int) -> Floats:
            at = np.flatnonzero(codes == level)
            return (
                sum(predictor.blocks(lambda some, span: size[at[span]] @ predictor.mean(some)[0], rows.take(at)))
                / totals[level]
            )

        figure, axes = plt.subplots(figsize=(6.4, 3.2))
        places = np.arange(len(shown))
        _intervals(
            axes, summarise(pd.Index(places), np.array([fitted(j) for j in shown]).T, 0.95), places, label="model"
        )
        axes.plot(places, own[shown], "x", color=ORANGE, label="the group's own data")
        axes.axhline(float(own @ totals / totals.sum()), color=GREY, lw=0.8, label="all groups")
        axes.set_xticks(
            places,
            [term.levels[j] for j in shown],
            rotation=90 * (sum(len(term.levels[j]) + 1 for j in shown) > 60),
            fontsize=9 if len(shown) < 30 else 6,
        )
        some = f" ({len(shown)} of {len(own):,})" if len(shown) < len(own) else ""
        axes.set(xlabel=term.name + some, ylabel="count per unit of exposure" if exposed else self._family.words.mean)
        axes.legend(loc="upper left")
        return figure

    @_styled
    def trace(self, names: list[str] | None = None) -> Figure:
        """Each chain's draws, for `names` or the first six parameters."""
        draws = self._fit.draws()
        for name in names or []:
            check_known("parameter", name, draws.columns)
        names = names or list(draws.columns[:6])
        figure, grid = plt.subplots(len(names), figsize=(6.4, 0.6 + 0.9 * len(names)), sharex=True, squeeze=False)
        for axes, name in zip(grid[:, 0], names, strict=True):
            axes.plot(draws[name].unstack("chain").to_numpy(), lw=0.4, alpha=0.7)
            axes.set_title(name, loc="left", fontsize=9)
        axes.set_xlabel("draw")
        return figure

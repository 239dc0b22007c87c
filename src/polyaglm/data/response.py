"""The response of each family: its checks, its coding and its likelihood terms."""

from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import gammaln

from polyaglm.algebra.likelihood import Terms, take_rows
from polyaglm.data import columns, labels
from polyaglm.runtime.jit import Floats
from polyaglm.runtime.limits import MOST_CLASSES
from polyaglm.runtime.messages import check_known, listing, unknown

CLASS_FAMILIES = ("multinomial", "one_vs_each")
FAMILIES = ("binomial", "negative_binomial", *CLASS_FAMILIES)
_YES_NO = (("1", "0"), ("true", "false"), ("yes", "no"))


class Outcome(NamedTuple):
    """What was observed in each row, without the weights multiplied in."""

    events: Floats  # (K, n); for classes, the counts of all but the first
    trials: Floats  # for a count model, 1
    weights: Floats

    def take(self, rows: Any) -> "Outcome":
        return Outcome(*take_rows(self, rows))

    def weighted_by(self, factor: float) -> "Outcome":
        return self if factor == 1 else self._replace(weights=self.weights * factor)

    @property
    def varied(self) -> bool:
        """Whether the rows stand for different numbers of observations."""
        return any(each.size and each.min() < each.max() for each in (self.trials, self.weights))

    @property
    def frequency(self) -> Floats:
        return self.trials * self.weights


@dataclass(frozen=True)
class Response:
    family: str
    name: str
    event: str | None = None  # the label counted as an event; None where the response is a count
    classes: list[Any] = field(default_factory=list)
    trials: str | float | None = None  # a column's name, or the same number in every row

    @property
    def outputs(self) -> int:
        return max(len(self.classes) - 1, 1)

    @property
    def counts(self) -> bool:
        return self.family == "negative_binomial"

    def against(self, reference: str) -> "Response":
        """With this class first."""
        if not self.classes:
            raise ValueError(f"A reference for {self.name!r} is for classes. Of two labels, name the other as `event`.")
        check_known(f"class of {self.name!r}", reference, [labels.label(each) for each in self.classes])
        return replace(self, classes=sorted(self.classes, key=lambda each: labels.label(each) != reference))

    def describe(self) -> str:
        if self.classes:
            return f"classes of {self.name}: {listing(self.classes)}; the first is the reference"
        if self.counts:
            return f"counts: {self.name}, with a log link and variance = mean + mean² / dispersion"
        return (
            f"events: {self.name} out of {self.trials}" if self.event is None else f"event: {self.name} = {self.event}"
        )

    def encode(self, y: pd.Series | pd.DataFrame, trials: pd.Series | None, weights: Floats | None) -> Outcome:
        """`y` is a column, or for classes perhaps a column of counts for each."""
        ones = np.ones(len(y))
        frequencies = ones if weights is None else weights
        if isinstance(y, pd.DataFrame):
            table = np.array([columns.counts(column, "Counts") for _, column in y.items()])
            return Outcome(table[1:], table.sum(axis=0), frequencies)
        if self.classes:
            codes = labels.known_codes(y, [labels.label(each) for each in self.classes])
            return Outcome((codes == np.arange(1, len(self.classes))[:, None]).astype(float), ones, frequencies)
        if self.event is not None:
            codes, values = pd.factorize(y)
            matches = np.array([labels.folded(each) == labels.folded(self.event) for each in values], dtype=float)
            return Outcome(matches[codes][None], ones, frequencies)
        events = columns.counts(y, "Counts" if self.counts else "Events")
        sizes = ones if trials is None else columns.counts(trials, "Trials").copy()
        if not self.counts:
            rule = (
                "Without `trials` the response must be 0 or 1"
                if trials is None
                else f"Events cannot exceed {trials.name!r}"
            )
            columns.refuse(events > sizes, y, rule)
        return Outcome(events[None].copy(), sizes, frequencies)

    def check_offset(self, offset: Floats) -> None:
        if self.classes and offset.any():
            raise ValueError(f"An offset is not offered for {self.family} models.")

    def terms(self, outcome: Outcome, offset: Floats) -> Terms:
        weights = outcome.weights
        events, trials = outcome.events, outcome.events[0] if self.counts else outcome.trials
        return (
            Terms(events, trials, weights, offset)
            if (weights == 1).all()
            else Terms(events * weights, trials * weights, weights, offset)
        )

    def constants(self, outcome: Outcome) -> Floats:
        """Each row's constant in the log-likelihood, but for the part that holds the dispersion."""
        if self.counts:
            return -gammaln(outcome.events[0] + 1)
        if outcome.trials.max(initial=0) <= 1:
            return np.zeros(len(outcome.trials))
        rest = outcome.trials - outcome.events.sum(axis=0)
        return gammaln(outcome.trials + 1) - gammaln(outcome.events + 1).sum(axis=0) - gammaln(rest + 1)


def learn_response(family: str, y: pd.Series | pd.DataFrame, trials: str | float | None, event: Any) -> Response:
    check_known("family", family, FAMILIES)
    if family != "binomial" and (trials is not None or event is not None):
        raise ValueError(f"`trials` and `event` are for the binomial family, not {family}.")
    if family in CLASS_FAMILIES:
        name, classes = ("y", y.columns.tolist()) if isinstance(y, pd.DataFrame) else (str(y.name), labels.levels(y))
        if not 2 <= len(classes) <= MOST_CLASSES:
            raise ValueError(
                f"{name!r} needs 2 to {MOST_CLASSES} classes, but has {len(classes):,}: {listing(classes)}."
            )
        return Response(family, name, classes=classes)
    if family == "negative_binomial" or trials is not None:
        if event is not None:
            raise ValueError("With `trials` the response counts events, so there is no `event` to choose.")
        return Response(family, str(y.name), trials=trials)
    values = y.unique().tolist()
    return Response(family, str(y.name), _event(y, values, event))


def _event(y: pd.Series, values: list[Any], event: Any) -> str:
    found = {labels.folded(each): each for each in values}
    pair = next((pair for pair in _YES_NO if set(found) <= set(pair)), None)
    if event is None and pair:
        return labels.label(found.get(pair[0], {"true": True}.get(pair[0], pair[0])))
    if (
        event is None
        and columns.kind(y) == "number"
        and (len(found) != 2 or min(values) < 0 or any(v % 1 for v in values))
    ):
        numbers = columns.numbers(y)
        columns.refuse((numbers != 0) & (numbers != 1), y, "Without `trials` or `event` the response must be 0 or 1")
    shown = listing(sorted(found.values(), key=str))
    if not pair:
        labels.levels(y.drop_duplicates())  # refuses labels that differ only in letter case or spaces
    if len(found) > 2:
        raise ValueError(f'{y.name!r} has {len(found)} labels: {shown}. Recode it to two, or use family="multinomial".')
    if event is None:
        raise ValueError(f"{y.name!r} has the labels {shown}. Say which is the event with `event`, or give `trials`.")
    wanted = labels.folded(event)
    for other in _YES_NO if pair else []:  # YAML, for one, reads `event: Yes` as True
        wanted = pair[other.index(wanted)] if pair and wanted in other else wanted
    unseen = len(found) == 1 and not get_close_matches(wanted, found, cutoff=0.75)  # no events, and not a misspelling
    if wanted not in found and not (unseen or (pair and wanted in pair)):
        raise unknown(f"event for {y.name!r}", event, found.values())
    return labels.label(found.get(wanted, wanted))

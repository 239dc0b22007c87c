"""Draws of the average prediction over a population's rows, with one variable changed.

On many rows, the average at the posterior mean is taken over all. How each draw differs from that is then estimated
on two independent samples of rows, which grow until they agree to far within the posterior's sd.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from polyaglm.data.rows import Rows
from polyaglm.fit.pieces import piece_size
from polyaglm.fit.population import Population
from polyaglm.fit.predictor import Predictor
from polyaglm.runtime.jit import Floats
from polyaglm.runtime.threads import spans
from polyaglm.terms.table import TableEncoder

type Named = dict[Any, Floats]  # draws (outputs, S) of each result

EXACT_ROWS = 20_000  # up to here every row meets every draw
FIRST_SAMPLE = 2_500
SAMPLING_ERROR = 0.05  # that is allowed, in posterior sds


class Setting(NamedTuple):
    """A variable's value in each row, and what the row's prediction is then multiplied by."""

    variable: str
    values: Any  # an array of one value for all rows, or of one for each
    factor: Floats | None = None

    def take(self, rows: Any) -> "Setting":
        return self if self.factor is None else Setting(self.variable, self.values[rows], self.factor[rows])


def encode(predictor: Predictor, people: Population, setting: Setting | None = None) -> Rows:
    """A row keeps its groups, even if the variable that is set names them; and in a slope, its place in a cycle."""
    encoder, table = predictor.draws.spec.encoder, people.table.copy(deep=False)
    if setting is not None:
        table[setting.variable] = setting.values if setting.factor is not None else setting.values.repeat(len(table))
    if isinstance(encoder, TableEncoder):
        steady = "" if setting is None or setting.factor is None else setting.variable
        return encoder.rows(table, predictor.groups != "typical", people.table, steady)
    return encoder.encode(table, people.offset)


def _total(predictor: Predictor, people: Population, setting: Setting, less: Predictor | None = None) -> Any:
    """Σ weight · factor · prediction, (outputs, S); perhaps `less` the same sum at the posterior mean.

    The variance that a process's inducing points leave out is drawn for each row on its own, so it averages out.
    """
    total: Any = 0.0
    for piece in spans(len(people.table), piece_size(predictor.layout.width)):
        some, own = people.take(piece), setting.take(piece)
        weights = some.weights * (1.0 if own.factor is None else own.factor)

        def part(rows: Rows, span: slice, weights: Floats = weights, start: int = piece.start) -> Any:
            noisy = rows.extra is not None and len(predictor.draws.x) > 1
            return weights[span] @ predictor.mean(rows, np.random.default_rng(start + span.start) if noisy else None)

        rows = encode(predictor, some, own)
        total += sum(predictor.blocks(part, rows)) - (0.0 if less is None else weights @ less.mean(rows))
    return total


def _importance(centre: Predictor, people: Population) -> Floats:
    """Each row's share of a sample: half by its weight, and half by its weighted prediction."""
    pieces = spans(len(people.table), piece_size(centre.layout.width))
    means = np.concatenate([centre.mean(encode(centre, people.take(piece)))[-1, :, 0] for piece in pieces])
    weighted = people.weights * np.clip(means, 1e-100, 1e100)
    return (people.weights / people.weights.sum() + weighted / weighted.sum()) / 2


def _sample(shares: Floats, size: int, rng: np.random.Generator) -> tuple[Any, Floats]:
    """At most `size` rows, by systematic sampling in a random order, and their chances of being taken."""
    chances, order = np.minimum(size * shares, 1), rng.permutation(len(shares))
    rows = order[np.diff(np.floor(np.cumsum(chances[order]) + rng.random()), prepend=0) > 0]
    return rows, chances[rows]


def _is_close(half: Floats, both: Floats) -> bool:
    """One sample's distance from the mean of two is as large as that mean's own error."""
    return bool((np.sqrt(np.mean((half - both) ** 2, axis=1)) <= SAMPLING_ERROR * both.std(axis=1)).all())


def averages(
    predictor: Predictor, people: Population, settings: list[Setting], combine: Callable[[list[Floats]], Named]
) -> Named:
    """What `combine` makes of the draws of each setting's average."""
    people, n = people._replace(weights=people.weights / people.weights.sum()), len(people.table)
    if n > EXACT_ROWS:
        centre, rng = Predictor(predictor.draws.at_mean(), predictor.groups), np.random.default_rng(0)
        whole, shares = np.array([_total(centre, people, each) for each in settings]), _importance(centre, people)

        def estimate(size: int) -> Floats:
            rows, chances = _sample(shares, size, rng)
            some, own = people.take(rows), [each.take(rows) for each in settings]
            some = some._replace(weights=some.weights / chances)
            return whole + [_total(predictor, some, each, centre) for each in own]

        size = FIRST_SAMPLE
        while 4 * size < n:
            first, second = estimate(size), estimate(size)
            found, half = combine(list((first + second) / 2)), combine(list(first))
            if all(_is_close(half[name], each) for name, each in found.items()):
                return found
            size *= 4
    return combine([_total(predictor, people, each) for each in settings])

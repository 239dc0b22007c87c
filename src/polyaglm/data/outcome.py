"""What was observed in the rows of a response."""

from typing import Any, NamedTuple

from polyaglm.algebra.likelihood import take_rows
from polyaglm.runtime.jit import Floats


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

"""Whether counts vary more than a family without a dispersion allows, which makes every interval too narrow."""

import numpy as np

from polyaglm.fit.draws import Draws
from polyaglm.fit.parts import Training
from polyaglm.fit.predictor import Predictor

SOME_ROWS, SOME_DRAWS = 5000, 40  # enough to tell a ratio of 1.5 from 1
HARMFUL = 1.5  # a ratio of variances that makes intervals a fifth too narrow
SURE = 5.0  # standard errors; the ratio is skewed, so fewer would raise false alarms


def overdispersion_note(draws: Draws, training: Training) -> str | None:
    """By Σ(y − mean)² / Σ variance, which is near 1 under each draw if the family is right."""
    family = draws.spec.family
    if family.overdispersed is None:
        return None
    some = np.arange(0, len(training.rows), 1 + len(training.rows) // SOME_ROWS)
    outcome, draws = training.outcome.take(some), draws.thinned(SOME_DRAWS)
    mean = Predictor(draws).mean(training.rows.take(some))[0]
    variance, weights = family.variance(mean, draws.own), outcome.weights
    with np.errstate(all="ignore"):  # a mean may be 0 or overflow
        ratio = np.median(weights @ (outcome.events[0, :, None] - mean) ** 2 / (weights @ variance))
        error = np.median(np.sqrt(weights**2 @ (variance + 2 * variance**2)) / (weights @ variance))
    if not ratio > max(HARMFUL, 1 + SURE * error):
        return None
    return (
        f"The counts vary {ratio:,.1f} times as much as {family.name} counts do, so the intervals are too narrow. "
        f"{family.overdispersed}"
    )

"""Comparing models by their leave-one-out scores."""

import numpy as np
import pandas as pd

from polyaglm.fit.fit import Fit
from polyaglm.fit.loo import standard_error


def compare(fits: dict[str, Fit] | list[Fit]) -> pd.DataFrame:
    """Models of the same rows, best first by LOO, with each one's difference from the best and that one's error.

    fits: a list, or a dict whose keys name the table's rows.
    """
    fits = fits if isinstance(fits, dict) else {f"{j}: {fit.spec.title}": fit for j, fit in enumerate(fits)}
    trained = [fit.trained_on() for fit in fits.values()]
    if any(not np.array_equal(a, b) for each in trained for a, b in zip(each.outcome, trained[0].outcome, strict=True)):
        raise ValueError(
            "To be compared, fits must have the same responses in the same rows. Were different rows dropped?"
        )
    scores = {name: fit.loo() for name, fit in fits.items()}
    best = max(scores.values(), key=lambda each: each.elpd)
    table = {
        name: {
            "elpd": each.elpd,
            "se": each.se,
            "p_loo": each.p_loo,
            "difference": each.elpd - best.elpd,
            "difference_se": standard_error(
                each.pointwise["elpd"].to_numpy() - best.pointwise["elpd"].to_numpy(), trained[0].outcome.weights
            ),
            "unreliable": each.unreliable,
        }
        for name, each in scores.items()
    }
    return pd.DataFrame.from_dict(table, orient="index").sort_values("elpd", ascending=False)

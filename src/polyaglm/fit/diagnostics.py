"""How well chains have mixed, by arviz-stats, and what to tell the user if they have not."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from polyaglm.runtime.jit import Floats

COLUMNS = ("mcse", "ess_bulk", "ess_tail", "r_hat")
MOST_WATCHED = 200  # parameters whose diagnostics are checked at a fit's first use
FEW_DIVERGENCES = 0.001  # for each draw; a steep edge, as where there are no events, causes this many and does no harm
STUCK = 0.02  # an acceptance rate


def _normal_scores(values: Floats) -> Floats:
    """Φ⁻¹((rank − ⅜) / (S + ¼)) within each parameter's S draws; ties share their mean rank.

    arviz-stats would rank one parameter at a time, and three times over, which is most of its cost.
    """
    flat = values.reshape(len(values), -1)
    order, count = np.argsort(flat), flat.shape[1]
    starts = np.flatnonzero(np.diff(np.sort(flat), prepend=np.nan) != 0)  # of each run of equal draws
    lengths = np.diff(starts, append=flat.size)
    table = ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))
    scores = np.empty_like(flat)
    np.put_along_axis(scores, order, table[2 * (starts % count) + lengths - 1].repeat(lengths).reshape(flat.shape), 1)
    return scores.reshape(values.shape)


def diagnostics(values: Floats) -> dict[str, Floats]:
    """For draws (parameter, chain, draw). A constant, or fewer than 8 draws, gives NaN."""
    from arviz_stats.base import array_stats

    found = {name: np.full(len(values), np.nan) for name in COLUMNS}
    live, half = (np.ptp(values, axis=(1, 2)) > 0) & (values.shape[2] >= 8), values.shape[2] // 2
    if live.any():
        values = values[live]
        split = np.concatenate([values[..., :half], values[..., -half:]], axis=1)
        bulk, folded = _normal_scores(split), _normal_scores(np.abs(split - np.median(split, (1, 2), keepdims=True)))
        sd = values.std(axis=(1, 2), keepdims=True)
        values = (values - values.mean(axis=(1, 2), keepdims=True)) / sd  # tiny units look constant
        found["mcse"][live] = array_stats.mcse(values) * sd.ravel()
        found["ess_bulk"][live] = array_stats.ess(bulk, method="identity")
        found["ess_tail"][live] = array_stats.ess(values, method="tail", prob=(0.05, 0.95))
        found["r_hat"][live] = np.fmax(*(array_stats.rhat(each, method="identity") for each in (bulk, folded)))
    return found


def watched(count: int) -> list[int]:
    """The places of at most MOST_WATCHED parameters: the first, the last, and others evenly between."""
    return np.unique(np.r_[:10, np.linspace(0, count - 1, MOST_WATCHED - 20).astype(int), count - 10 : count]).tolist()


def complaints(table: pd.DataFrame, method: str) -> list[str]:
    """Among many parameters the largest R-hat is higher by chance alone, so its limit grows."""
    ess, r_hat, found = table[["ess_bulk", "ess_tail"]].min(axis=1), table["r_hat"], []
    remedy = 'Use method="auto", or more draws.' if method == "gibbs" else "Run sample() with more draws."
    if r_hat.max() > (1.01 if len(table) <= 20 else 1.02 if len(table) <= MOST_WATCHED else 1.05):
        found.append(f"The chains disagree: R-hat is {r_hat.max():.3f} for {r_hat.idxmax()!r}.")
    if ess.min() < 400:
        found.append(f"The effective sample size is only {ess.min():.0f} for {ess.idxmin()!r}; 400 are advised.")
    return [f"{each} {remedy}" for each in found]


def move_complaints(info: dict[str, Any], draws: int) -> list[str]:
    """Of the Hamiltonian moves. One that diverges is rejected, so the draws stay exact, but they may mix slowly."""
    found = []
    if (count := info.get("divergences", 0)) > FEW_DIVERGENCES * draws:
        found.append(
            f"{count:,} of the moves behind {draws:,} draws diverged, so the chains may be slow to reach part of the "
            "posterior. Check that a longer run agrees, or give the sds or the largest effects firmer priors."
        )
    if info.get("acceptance", 1) < STUCK:
        found.append("Hardly any of the sampler's moves were accepted. Look for extreme values among the data.")
    return found

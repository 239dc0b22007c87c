"""A test of the draws against the cdf, over a grid of shapes and tilts."""

import numpy as np
from scipy.special import chdtrc, ndtri

from polyaglm.distribution.frozen import PolyaGamma
from polyaglm.runtime.jit import Floats
from polyaglm.study.stage import Result

SHAPES = [1e-8, 1e-4, 0.01, 0.3, 0.999, 1, 1.5, 2.7, 8, 12.9, 13, 50, 699, 700, 1e4, 1e6]
TILTS = [0, 0.12, 1, 2.5, 6, 15.99, 16, 40, 200, 1e4]
LIMIT = 5.0  # standard errors; a sound sampler passes all cells in all but one run of 5,000
_TAIL = np.array([1e-4, 1e-3, 0.01])
LEVELS = np.r_[_TAIL, np.arange(1, 40) / 40, 1 - _TAIL[::-1]]


def cdf_score(law: PolyaGamma, draws: Floats) -> float:
    """Pearson's χ² on bins between the law's quantiles, fine in both tails, as a standard normal score."""
    counts = np.diff(np.r_[0, np.searchsorted(np.sort(draws), law.ppf(LEVELS)), len(draws)])
    expected = len(draws) * np.diff(np.r_[0, LEVELS, 1])
    return float(-ndtri(max(chdtrc(len(LEVELS), ((counts - expected) ** 2 / expected).sum()), 1e-300)))


def audit(draws: int, seed: int) -> Result:
    """Also keeps a few draws for the figures. A mean is scored only where it is near enough to normal."""
    rng = np.random.default_rng(seed)
    scores = np.full((2, len(SHAPES), len(TILTS)), np.nan)
    for i, j in np.ndindex(scores.shape[1:]):
        law = PolyaGamma(SHAPES[i], TILTS[j])
        found = law.rvs(draws, rng)
        scores[0, i, j] = cdf_score(law, found)
        if SHAPES[i] * draws >= 1000:
            scores[1, i, j] = (found.mean() - law.mean()) / law.std() * np.sqrt(draws)
    if not np.nanmax(np.abs(scores)) < LIMIT:
        _, i, j = np.unravel_index(np.nanargmax(np.abs(scores)), scores.shape)
        raise ValueError(
            f"The draws of PG({SHAPES[i]}, {TILTS[j]}) fail the audit: their scores are {scores[:, i, j]}."
        )
    shown = [(1, 0), (1, 4), (2.7, 0), (10, 4)]
    examples = [{"b": b, "c": c, "draws": PolyaGamma(b, c).rvs(10_000, rng)} for b, c in shown]
    return {"shapes": SHAPES, "tilts": TILTS, "draws": draws, "cdf": scores[0], "mean": scores[1], "examples": examples}

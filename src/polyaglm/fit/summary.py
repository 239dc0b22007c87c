"""Tables of means, intervals and chain diagnostics."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from polyaglm.runtime.jit import Floats
from polyaglm.runtime.threads import spans


def tails(level: float) -> tuple[float, float]:
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level}.")
    return (1 - level) / 2, (1 + level) / 2


def interval(values: Floats, level: float) -> tuple[Floats, Floats]:
    """Equal-tailed bounds along the last axis. NumPy vectorises a partition only at a single place."""
    values, last = values.copy(), values.shape[-1] - 1

    def quantile(q: float) -> Floats:
        above, share = min(int(q * last) + 1, last), q * last % 1
        values.partition(above, axis=-1)
        return share * values[..., above] + (1 - share) * values[..., : max(above, 1)].max(axis=-1)

    low, high = tails(level)
    return quantile(low), quantile(high)


def diagnostics(values: Floats) -> dict[str, Floats]:
    """For draws (parameter, chain, draw). A constant, or fewer than 8 draws, gives NaN."""
    from arviz_stats.base import array_stats

    found = {name: np.full(len(values), np.nan) for name in ("mcse", "ess_bulk", "ess_tail", "r_hat")}
    live = (np.ptp(values, axis=(1, 2)) > 0) & (values.shape[2] >= 8)
    if live.any():
        sd = values[live].std(axis=(1, 2), keepdims=True)
        values = (values[live] - values[live].mean(axis=(1, 2), keepdims=True)) / sd  # tiny units look constant
        found["mcse"][live] = array_stats.mcse(values) * sd.ravel()
        found["ess_bulk"][live] = array_stats.ess(values)
        found["ess_tail"][live] = array_stats.ess(values, method="tail", prob=(0.05, 0.95))
        half = values.shape[2] // 2
        found["r_hat"][live] = array_stats.rhat(
            values if values.shape[1] > 1 else values[:, 0, : 2 * half].reshape(-1, 2, half)
        )
    return found


def summarise(names: list[str] | pd.Index, draws: Floats, level: float, chains: int = 0) -> pd.DataFrame:
    """A row for each column of draws (S, ·); with diagnostics if they come from `chains`, one under another."""
    parts = []
    for span in spans(len(names), 4_000_000 // len(draws)) or [slice(0, 0)]:
        values = np.ascontiguousarray(draws[:, span].T)
        lower, upper = interval(values, level)
        table = {
            "mean": values.mean(axis=1),
            "sd": values.std(axis=1, ddof=len(draws) > 1),
            "lower": lower,
            "upper": upper,
        }
        extra = diagnostics(values.reshape(len(values), chains, len(draws) // chains)) if chains else {}
        parts.append(pd.DataFrame(table | extra, index=names[span]))
    return pd.concat(parts)


def normal_rows(mean: Floats, sd: Floats, level: float, exponentiate: bool) -> Floats:
    """Exact mean, sd, lower and upper, a row for each Gaussian, or for its exponential."""
    lower, upper = (mean + ndtri(q) * sd for q in tails(level))
    if exponentiate:
        mean, lower, upper = np.exp(mean + sd**2 / 2), np.exp(lower), np.exp(upper)
        sd = mean * np.sqrt(np.expm1(sd**2))
    return np.column_stack([mean, sd, lower, upper])

"""Draws and densities on one core against `polyagamma` and `augax`, with a different tilt for each element."""

from functools import partial

import augax
import jax
import numpy as np
import polyagamma
from common import fastest, record

import polyaglm as pg

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)
SIZE = 200_000
TILTS = rng.normal(0, 2, SIZE)
compiled_augax = jax.jit(augax.pg_sample)
SAMPLERS = {
    "polyaglm": lambda b, c: pg.random_polyagamma(b, c, random_state=rng),
    "polyagamma": lambda b, c: polyagamma.random_polyagamma(b, c, random_state=rng),
    "augax": lambda b, c: np.asarray(compiled_augax(b, c, jax.random.key(rng.integers(2**31)))),
}
SHAPES = {str(b): np.full(SIZE, float(b)) for b in (0.01, 0.3, 0.9, 1, 1.5, 2, 2.7, 3, 4, 7.5, 10, 20, 30, 50)}
SHAPES["counts + 1.3"] = np.minimum(rng.negative_binomial(1.3, 0.2, SIZE), 48) + 1.3
SHAPES["1 to 10 trials"] = rng.integers(1, 11, SIZE).astype(float)
LARGE = {str(b): np.full(SIZE, float(b)) for b in (200, 1000, 10_000, 1_000_000)}


def error(draw, b):
    """The largest error of the mean, the variance or the third cumulant, in standard errors."""
    b, c = np.tile(b, 10), np.tile(TILTS, 10)
    law = pg.PolyaGamma(b, c)
    gap = draw(b, c) - law.mean()
    rates = 2 * np.pi**2 * (np.arange(1, 60)[:, None] - 0.5) ** 2 + TILTS**2 / 2
    misses = gap, gap**2 - law.var(), gap**3 - 2 * b * np.tile((rates**-3).sum(axis=0), 10)
    return max(abs(each.mean()) / each.std() * np.sqrt(len(b)) for each in misses)


def draws():
    rows = []
    for name, b in (SHAPES | LARGE).items():
        shapes = [b if name in SHAPES or peer == "polyaglm" else SHAPES["30"] for peer in SAMPLERS]
        times = fastest([partial(draw, each, TILTS) for draw, each in zip(SAMPLERS.values(), shapes, strict=True)])
        row = {"b": name} | {f"{peer} ns": 1e9 * t / SIZE for peer, t in zip(SAMPLERS, times, strict=True)}
        row["times the best"] = min(times[1:]) / times[0]
        rows.append(row | {f"{peer} error": round(error(draw, b), 1) for peer, draw in SAMPLERS.items()})
    record("draws", rows)


def calls():
    rows = []
    for name, c in (("one scalar", 0.7), ("array of 10", TILTS[:10])):

        def repeat(draw, c=c):
            for _ in range(5000):
                draw(1, c, random_state=rng)

        ours, theirs = fastest([partial(repeat, each.random_polyagamma) for each in (pg, polyagamma)], 15)
        rows.append(
            {"call": name, "polyaglm µs": ours * 200, "polyagamma µs": theirs * 200, "time ratio": ours / theirs}
        )
    record("small_draws", rows)


def densities():
    rows, c = [], TILTS[:50_000]
    for b in (0.3, 1, 2.7, 10, 20, 30, 50, 100):
        x, row = pg.random_polyagamma(b, c, random_state=rng), {"b": b}
        for name, peer in (("pdf", polyagamma.polyagamma_pdf), ("cdf", polyagamma.polyagamma_cdf)):
            own = getattr(pg.PolyaGamma(b, c), name)
            ours, theirs = fastest([partial(own, x), partial(peer, x, b, c)])
            row |= {f"{name} ns": 1e9 * ours / len(c), f"polyagamma {name} ns": 1e9 * theirs / len(c)}
            row[f"its {name} error"] = np.nanmax(np.abs(peer(x, b, c) / own(x) - 1))
        rows.append(row)
    record("densities", rows)


if __name__ == "__main__":
    draws()
    calls()
    densities()

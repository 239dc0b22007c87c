"""Smallest bulk or tail ESS per second on one core: four chains, warm-up counted, compiling and diagnostics not."""

import sys
from functools import partial

import numpy as np
import peers
from arviz_stats.base import array_stats
from common import record, timed

from polyaglm.study.datasets import CASES

SLOW = ("caravan", "verbagg")  # 500 draws a chain and one seed; the others get 5,000 and the median of three


def polyaglm_sampler(model, draws):
    model.sample(10, 10, seed=0)

    def run(seed):
        fit = model.sample(draws, seed=seed, threads=1)
        return fit.stacked.parameters()[1].reshape(4, draws, -1)

    return run


SAMPLERS = {
    "polyaglm": polyaglm_sampler,
    "NumPyro diagonal": partial(peers.numpyro_sampler, dense=False, bits=64),
    "NumPyro dense": partial(peers.numpyro_sampler, dense=True, bits=64),
    "NumPyro dense, 32-bit": partial(peers.numpyro_sampler, dense=True, bits=32),
    "nutpie diagonal": partial(peers.nutpie_sampler, low_rank=False),
    "nutpie low rank": partial(peers.nutpie_sampler, low_rank=True),
}


def least_ess(draws):
    values = np.moveaxis(draws, 2, 0).astype(float)
    return min(array_stats.ess(values).min(), array_stats.ess(values, method="tail", prob=(0.05, 0.95)).min())


def rate(run, seed):
    seconds, draws = timed(lambda: run(seed))
    return least_ess(draws) / seconds


def main(names):
    rows = []
    for name in names:
        model, row = CASES[name].model(), {"case": name}
        for label, make in SAMPLERS.items():
            run = make(model, 500 if name in SLOW else 5000)
            row[label] = np.median([rate(run, seed) for seed in ([1] if name in SLOW else [1, 2, 3])])
            print(name, label, round(row[label], 1), file=sys.stderr, flush=True)
        rows.append(row | {"times the best": row["polyaglm"] / max(row[label] for label in list(SAMPLERS)[1:])})
    record("sampling", rows)


if __name__ == "__main__":
    main(sys.argv[1:] or CASES)

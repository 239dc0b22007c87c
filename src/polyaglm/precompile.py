"""Filling the compiler's cache ahead of use, by fitting a tiny model of every kind.

A function is compiled anew for each combination of argument types, and a model's family and structure select those.
"""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import polyaglm as pg
from polyaglm.families.base import Feature
from polyaglm.families.known import FAMILIES
from polyaglm.runtime.cache import Uncached, cache_for
from polyaglm.runtime.messages import check_known

ROWS = 120  # enough for every fit to be well behaved
DRAWS = 50  # of each chain: enough for LOO to smooth its weights
SPARSE_COLUMNS = 70  # a narrower sparse matrix would be made dense
INDUCING = 8  # points of the Gaussian process; fewer than the rows, as in a large fit

# The right-hand side of the formula, for each structure that a formula can state.
FORMULAS = {
    "plain": "x + z",
    "groups": "x + (1 | group)",
    "smooth": "s(x, k=5)",
}
STRUCTURES = (*FORMULAS, "sparse", "process")
NOT_OFFERED = {(name, "groups") for name, family in FAMILIES.items() if Feature.SPARSE in family.refused}
KINDS = ("distribution", *FAMILIES, *STRUCTURES)


def _table() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x, z = rng.standard_normal(ROWS), rng.standard_normal(ROWS, np.float32)  # short floats have their own reader
    latent = x + rng.logistic(size=ROWS)
    responses = {
        "event": (latent > 0).astype(int),
        "count": rng.poisson(np.exp(1 + latent / 3)),
        "label": np.array(["a", "b", "c"])[np.digitize(latent, [-1, 1])],
    }
    return pd.DataFrame({"x": x, "z": z, "group": rng.choice(list("ABCDEF"), ROWS)} | responses)


def _model(family: str, structure: str) -> tuple[pg.Model | pg.GaussianProcess, object]:
    """A tiny model, and inputs for it to predict at."""
    table, kind = _table(), FAMILIES[family]
    response = "label" if kind.reads_tables else "event" if kind.bounded else "count"
    if structure == "sparse":
        X = sparse.random_array((ROWS, SPARSE_COLUMNS), density=0.1, format="csr", rng=0)
        return pg.Model.from_arrays(X, table[response], family), X
    if structure == "process":
        X = table[["x", "z"]].to_numpy()
        return pg.GaussianProcess(X, table[response], family, inducing=INDUCING), X
    return pg.Model(f"{response} ~ {FORMULAS[structure]}", table, family), table


def _use_model(family: str, structure: str) -> None:
    with redirect_stderr(io.StringIO()):  # notices about fits this short would mean nothing to the user
        model, inputs = _model(family, structure)
        sampled = model.sample(DRAWS, warmup=DRAWS, chains=2, seed=0)
        for fit in (sampled, model.approximate(seed=0)):
            fit.summary()
            fit.predict(inputs)
            fit.loo()
        model.approximate("cavi", seed=0)
        if FAMILIES[family].likelihood.has_polya_gamma:
            model.sample(DRAWS, warmup=0, chains=1, seed=0, method="gibbs")


def _use_distribution() -> None:
    pg.random_polyagamma(1.0, 0.5, random_state=0)
    pg.random_polyagamma([1.0, 2.5], 0.5, random_state=0)
    pg.draw_polyagamma(pg.new_stream(0), 1.0, 0.5)
    frozen = pg.PolyaGamma(1.0, 0.5)
    for function in (frozen.pdf, frozen.cdf, frozen.ppf):
        function(0.5)
        function([0.25, 0.5])


def steps(kinds: Sequence[str] = ()) -> Iterator[tuple[str, Callable[[], None]]]:
    """The name of each step, and the function that takes it.

    kinds: names from `KINDS`, or none for all. Families narrow the families, and structures narrow the structures.
    """
    for kind in kinds:
        check_known("kind", kind, KINDS)
    if not kinds or "distribution" in kinds:
        yield "distribution", _use_distribution
    if set(kinds) == {"distribution"}:
        return
    for family in [each for each in FAMILIES if each in kinds] or FAMILIES:
        for structure in [each for each in STRUCTURES if each in kinds] or STRUCTURES:
            if (family, structure) not in NOT_OFFERED:
                yield f"{family}, {structure}", partial(_use_model, family, structure)


def cache_folder() -> Path | None:
    """The folder under which compiled code is stored, or None if some could not be stored."""
    own = cache_for(steps).cache_path  # each folder of source files has its own, and this is the top one's
    return None if own is None or Uncached.said else Path(own).parent

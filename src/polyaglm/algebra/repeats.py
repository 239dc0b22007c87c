"""Finding equal rows, so that work is done once for each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from polyaglm.runtime.jit import Floats, Indices


def repeats(columns: Sequence[Floats], sparse: Any = None, fewest: int = 32) -> tuple[Indices, Indices] | None:
    """One position for each distinct row, and each row's number among those. None unless that halves the rows.

    The rows are those of the `columns` (n,) beside a CSR array, if one is given. Under `fewest` are not worth a search.
    """
    n = len(columns[0])
    if n < fewest:
        return None

    if sparse is not None:
        columns = [*columns, sparse @ np.random.default_rng(1).random(sparse.shape[1])]

    def codes(rows: slice) -> Indices:
        key = np.zeros(len(columns[0][rows]))
        for column, weight in zip(columns, np.random.default_rng(0).uniform(1, 2, len(columns)), strict=True):
            key += weight * column[rows]
        return pd.factorize(key)[0]

    probe = codes(slice(None, None, max(1, n // 20_000)))
    if probe.max() > 0.99 * len(probe) or (code := codes(slice(None))).max() >= n // 2:
        return None
    distinct = np.empty(code.max() + 1, dtype=np.int64)
    distinct[code] = np.arange(n)
    equal = all(np.array_equal(column[distinct][code], column) for column in columns)  # two rows may share a key
    return (distinct, code) if equal and (sparse is None or not (sparse[distinct[code]] != sparse).nnz) else None

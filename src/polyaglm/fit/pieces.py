"""Predicting for many new rows a piece at a time, so that their design is never held whole."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from polyaglm.data import columns
from polyaglm.data.arrays import vector
from polyaglm.runtime.threads import spans

CELLS = 4_000_000  # of a piece's design


def piece_size(width: int) -> int:
    """The rows of a piece, for a design of `width` dense columns."""
    return max(CELLS // (width + 8), 1)


def in_pieces(predict: Callable[[Any, Any], pd.DataFrame], new: Any, offset: Any, width: int) -> pd.DataFrame:
    """`predict(new, offset)`, for a design of `width` dense columns."""
    size, labelled = piece_size(width), isinstance(new, pd.DataFrame)
    if not (labelled or (isinstance(new, np.ndarray) and new.ndim)) or len(new) <= size:
        return predict(new, offset)
    columns.check_alignment("offset", offset, new)
    offsets = None if offset is None else vector(offset, "offset", len(new)).to_numpy()
    with suppress(ValueError):
        parts = [
            predict((new.iloc if labelled else new)[span], None if offsets is None else offsets[span])
            for span in spans(len(new), size)
        ]
        return pd.concat(parts, ignore_index=not labelled)
    return predict(new, offset)  # fails as it encodes, and then counts and numbers the bad rows in the whole

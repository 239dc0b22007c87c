"""Finding the intercept of columns that the user made: a constant, or dummies that add up to one."""

from typing import Any

import numpy as np

from polyaglm.model.defaults import MOST_COMPARED, Gram
from polyaglm.model.tally import Spread, Tally
from polyaglm.terms.learning import Given
from polyaglm.terms.matrix import ArrayEncoder
from polyaglm.terms.products import MOST_DUMMIES


def _scattered_dummies(spread: Spread, gram: Gram) -> list[int]:
    """Dummies anywhere among the dense columns that add up to 1, from the regression of 1 on all dummies."""
    which = np.flatnonzero(spread.dummy & spread.two_valued)
    if not 1 < len(which) <= MOST_COMPARED or spread.mean[which].sum() < 1 - 1e-9:
        return []
    shares = gram(which, np.zeros(len(which))) / spread.weight
    chosen = np.linalg.lstsq(shares, spread.mean[which])[0] > 0.5
    whole = [spread.mean[which][chosen].sum(), shares[np.ix_(chosen, chosen)].sum()]  # their sum's mean and mean square
    return which[chosen].tolist() if np.allclose(whole, 1, rtol=0, atol=1e-10) else []


def with_intercept(encoder: Any, tally: Tally, given: Given, gram: Gram) -> Any:
    """An encoder of the same model with a dense constant column, against which others can be centred.

    None if `encoder` has one, or if its columns make none. Of a sparse matrix, the columns whose mean is further than
    an sd from zero become dense too. They are mostly not zero, so that costs no memory.
    """
    if given.all_fixed or tally.dense.anchor is not None:
        return None
    is_sparse = isinstance(encoder, ArrayEncoder) and encoder.is_sparse
    spread, names = tally.fixed if is_sparse else tally.dense, encoder.names + encoder.sparse_names
    ones = spread.dummies_of_one() if spread.anchor is None else [spread.anchor]
    ones = ones or _scattered_dummies(tally.dense, gram)
    if not ones or (len(ones) > 1 and any(names[j] in given.names for j in ones)):
        return None
    changes = {"ones": ones} if len(ones) > 1 else {}
    if is_sparse:
        distance = np.abs(spread.mean) / np.maximum(spread.sd, 1e-100 * np.abs(spread.mean) + 1e-300)
        far = np.argsort(-distance, kind="stable")[: min(MOST_DUMMIES, int((distance > 1).sum()))]
        changes["dense"] = np.union1d(far, ones[:1]).tolist()
    return encoder.with_intercept(**changes)

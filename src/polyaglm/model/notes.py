"""What the data cannot tell, found before any fitting: the notes that a model prints."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from polyaglm.data.rows import Rows
from polyaglm.families.base import Family
from polyaglm.model.defaults import COLLINEAR, MOST_COMPARED, Gram
from polyaglm.model.tally import GroupTally, Tally
from polyaglm.runtime.jit import Floats
from polyaglm.runtime.messages import listing
from polyaglm.terms.base import Encoder
from polyaglm.terms.group import Group
from polyaglm.terms.table import TableEncoder

NEGLIGIBLE = 1e-5  # a column's part in a collinear combination, below which it is rounding
FAR_FROM_ZERO = 2.0  # sds; a variable whose mean is further from zero has its zero outside the data
WIDEST_OFFSET = 50.0  # on the log scale, which no exposure spans


def _null_space(gram: Floats) -> Floats:
    """The combinations (·, p) of the columns that are zero in every row."""
    scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    factor, order, rank, _ = dpstrf(gram / np.outer(scale, scale), tol=COLLINEAR)
    null = np.empty((len(gram) - rank, len(gram)))
    if len(null):
        solved = solve_triangular(factor[:rank, :rank], factor[:rank, rank:])
        null[:, order - 1] = np.hstack([-solved.T, np.eye(len(null))])
    return np.where(np.abs(null) > NEGLIGIBLE, null / scale, 0.0)


def _collinear(tally: Tally, probe: Gram, gram: Gram) -> Floats:
    """Directions (·, p) of the dense coefficients that change no row's predictor, constants and twins aside.

    `probe` reads only some rows. If the columns are independent there, they are so in all.
    """
    spread = tally.dense
    varied = ~spread.constant
    varied[[second for _, second in spread.twins]] = False
    live = np.flatnonzero(varied)
    if not 1 < len(live) <= min(MOST_COMPARED, tally.rows - 1) or not len(
        _null_space(probe(live, spread.origin[live]))
    ):
        return np.empty((0, len(spread.mean)))
    null = _null_space(gram(live, spread.origin[live]))
    directions = np.zeros((len(null), len(spread.mean)))
    directions[:, live] = null
    if spread.anchor is not None:  # the intercept takes up what the others add to every row
        level, size = directions @ spread.mean, np.abs(directions) @ (np.abs(spread.mean) + spread.sd)
        directions[:, spread.anchor] = -level * (np.abs(level) > NEGLIGIBLE * size) / spread.mean[spread.anchor]
    return directions


def column_notes(encoder: Encoder, tally: Tally, probe: Gram, gram: Gram) -> tuple[list[str], int]:
    """Notes on the fixed effects' columns, and the number of directions that they leave to the prior alone."""
    spread, names, notes = tally.fixed, encoder.names + encoder.sparse_names, []
    if constant := [names[j] for j in np.flatnonzero(spread.constant) if j != spread.anchor]:
        notes.append(f"Constant columns, whose coefficients only the prior decides: {listing(constant)}.")
    if twins := [f"{names[a]} = {names[b]}" for a, b in spread.twins]:
        notes.append(f"Equal columns, whose coefficients only the prior tells apart: {listing(twins)}.")
    if len(directions := _collinear(tally, probe, gram)):
        named = listing(encoder.moved_by(directions), 20)
        notes.append(
            f"Collinear columns, whose coefficients only the prior tells apart: {named}. "
            "One is a sum of others, a factor is nested in another, or a combination of levels never occurs."
        )
    levels = encoder.coding.levels if isinstance(encoder, TableEncoder) else {}
    if single := [text.strip("`") for text, found in levels.items() if len(found) == 1]:
        notes.append(f"Constant factors, which have no effect to estimate: {listing(single)}.")
    return notes, len(constant) + len(twins) + len(directions)


def nesting_notes(encoder: Encoder, rows: Rows) -> list[str]:
    """Dense columns that are the same within each level of a large factor, and so are sums of its dummies."""
    notes, p = [], len(encoder.names)
    large = [term for term in encoder.products if term.span and term.span.start >= p and term.numbers == []]
    for term in (each for each in large if len(each.variables) == 1):
        dummies = rows.sparse[:, term.span.start - p : term.span.stop - p]
        level = (dummies @ np.arange(1, len(term.span) + 1)).astype(int)
        example = np.zeros(len(term.span) + 1, dtype=int)  # a row of each level
        example[level] = np.arange(len(level))
        dense = zip(encoder.names, rows.columns[:p], strict=True)
        nested = [name for name, x in dense if np.ptp(x) and (x == x[example[level]]).all()]
        if nested:
            notes.append(
                f"Columns that do not vary within {listing(term.variables)}, whose coefficients only the prior "
                f"tells apart from those of its levels: {listing(nested)}."
            )
    return notes


def one_sided_note(tally: Tally, family: Family) -> list[str]:
    """If some kind of outcome never occurs."""
    rest = tally.dense.weight - tally.events.sum()
    if tally.events.all() and not (family.bounded and rest <= 1e-9 * tally.dense.weight):
        return []
    what = "Every trial is an event" if tally.events.all() else "There are no events"
    return [f"{'A class is never seen' if family.classes else what}, so the prior drives the posterior."]


def offset_note(tally: Tally) -> list[str]:
    if tally.offset_range[1] - tally.offset_range[0] <= WIDEST_OFFSET:
        return []
    return ["The offset varies by over 50 on the log scale. An exposure goes in as offset(log(...))."]


def group_notes(term: Group, tally: GroupTally, family: Family) -> list[str]:
    notes, spread = [], tally.spread
    if len(term.levels) == 1:
        notes.append(f"{term.name!r} has one group, so only the prior decides its sd.")
    elif tally.single and spread.anchor is not None and (cause := family.one_row_groups()):
        notes.append(f"Each level of {term.name!r} has one observation, so {cause}. Drop that group term.")
    far = ~spread.constant & (np.abs(spread.mean) > FAR_FROM_ZERO * spread.sd)
    for effect in (
        term.columns[j] for j in np.flatnonzero(far & ~(spread.two_valued & (spread.values == 0).any(axis=1)))
    ):
        cause = "are uncorrelated with its intercepts" if spread.anchor is None else "meet your prior on its intercepts"
        remedy = f", or correlate them with (1 + {effect} | {term.name})" if spread.anchor is None else ""
        notes.append(
            f"The slopes of {effect!r} by {term.name!r} {cause} where {effect} is zero, far outside the data, "
            f"so the model depends on that zero. Write center({effect}){remedy}."
        )
    return notes

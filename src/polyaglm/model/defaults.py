"""The default prior of the fixed effects, which does not depend on where any variable's zero lies.

Each column is replaced by its residual on the lower-order columns: those whose variables are among its own. The
residuals' coefficients are independent, each with the sd 2.5 over its residual's scale. Numeric columns of the very
same variables, such as a spline's, are made orthogonal in turn, so only the space that they span matters.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from polyaglm.data.rows import ProductColumns
from polyaglm.model.tally import SLOPE_SD, Spread
from polyaglm.runtime.jit import Floats, Indices

type Gram = Callable[[Indices, Floats], Floats]  # `tally.gram_of` on the training rows, given its last two arguments

MOST_COMPARED = 1000  # dense columns; more are not set against each other, which would cost more than fitting them
COLLINEAR = 1e-11  # a residual with less than this share of its column's variance is rounding


class Slopes(NamedTuple):
    """The prior: root · β has independent entries with these sds."""

    sd: Floats  # of the dense columns, then the sparse ones
    root: Floats | None  # over the dense columns, with a unit diagonal; None for the identity
    residual: Indices  # booleans: the dense columns that were replaced by a residual


def _own_scales(spread: Spread, terms: list[ProductColumns]) -> tuple[Floats, Floats, Indices]:
    """Each column's sd; the sd that it takes if it has no residual; and whether it is a dummy or a product of such."""
    sd, discrete = spread.default_sd(), spread.two_valued
    alone, spare = sd.copy(), sd.copy()
    for term in terms:
        if term.numbers is not None and not spread.constant[term.numbers].any():
            spare[term.span] = SLOPE_SD * np.prod(alone[term.numbers] / SLOPE_SD)
            discrete[term.span] = discrete[term.numbers].all() and len(set(term.numbers)) == len(term.numbers)
            sd[term.span] = np.where(discrete[term.span] | spread.constant[term.span], spare[term.span], sd[term.span])
    return sd, spare, discrete


def _blocks(terms: list[ProductColumns], live: Indices, discrete: Indices) -> list[tuple[Indices, Indices]]:
    """For each set of variables with something to be set against: its columns, and the lower-order ones."""
    found: dict[frozenset[str], list[int]] = defaultdict(list)
    for term in terms:
        found[term.variables] += [j for j in term.span if j < len(live) and live[j]]
    blocks = []
    for variables, own in found.items():
        lower = [j for other in found if other < variables for j in found[other]] if len(variables) > 1 else []
        if own and (lower or (len(own) > 1 and not discrete[own].all())):
            blocks.append((np.array(own), np.array(lower, dtype=int)))
    return blocks


def _residuals(gram: Floats, own: Indices, lower: Indices, discrete: Indices, floor: Floats) -> tuple[Floats, Floats]:
    """The residuals of a block's columns as combinations of all columns, (p, len own), and their variances.

    A variance of at most `floor` is given as 0. Dummies are taken last, and not against each other.
    """
    combination = np.eye(len(gram))[:, own]
    combination[lower] = -np.linalg.lstsq(gram[np.ix_(lower, lower)], gram[np.ix_(lower, own)], rcond=COLLINEAR)[0]
    variances, done = np.zeros(len(own)), list[int]()
    for j in np.argsort(discrete[own], kind="stable"):
        for _ in range(2):  # the second round removes the first one's rounding
            overlap = combination[:, done].T @ (gram @ combination[:, j])
            combination[:, j] -= combination[:, done] @ (overlap / variances[done])
        if (variance := combination[:, j] @ gram @ combination[:, j]) > floor[own[j]]:
            variances[j] = variance
            done += [] if discrete[own[j]] else [j]
    return combination, variances


def default_slopes(spread: Spread, dense: int, terms: list[ProductColumns], gram: Gram) -> Slopes:
    """spread: of all fixed columns, of which the first `dense` are dense. terms: none for a bare matrix."""
    sd, spare, discrete = _own_scales(spread, terms)
    residual = np.zeros(dense, dtype=bool)
    if dense > MOST_COMPARED or not (blocks := _blocks(terms, ~spread.constant[:dense], discrete)):
        return Slopes(sd, None, residual)
    used = np.unique(np.concatenate([np.r_[own, lower] for own, lower in blocks]))
    moments = gram(used, spread.origin[used]) / spread.weight
    scale = np.sqrt(moments.diagonal())
    moments /= np.outer(scale, scale)
    floor = COLLINEAR * (1 + COLLINEAR * (spread.mean[used] / scale) ** 2)  # a constant may vary by rounding
    combinations = np.eye(len(used))
    for own, lower in blocks:
        places = np.searchsorted(used, own)
        combinations[:, places], variances = _residuals(
            moments, places, np.searchsorted(used, lower), discrete[used], floor
        )
        with np.errstate(divide="ignore"):
            scaled = np.where(variances > 0, SLOPE_SD / (np.sqrt(variances) * scale[places]), spare[own])
        sd[own], residual[own] = np.where(discrete[own], sd[own], scaled), True
    root = np.eye(dense)
    root[np.ix_(used, used)] = np.linalg.inv(combinations) * scale / scale[:, None]
    return Slopes(sd, root, residual & (np.count_nonzero(root, axis=0) > 1))

"""From encoded rows and priors to the `Problem` that inference solves."""

from typing import Any, NamedTuple

import numpy as np

from polyaglm.algebra.design import Design
from polyaglm.algebra.likelihood import Terms
from polyaglm.algebra.priors import Positive
from polyaglm.algebra.problem import Block, Problem
from polyaglm.algebra.scales import GroupPrior, Scales, new_scales
from polyaglm.algebra.sparse import analyse
from polyaglm.data.response import Outcome, Response
from polyaglm.data.rows import Rows
from polyaglm.fit.conflict import DefaultPrior
from polyaglm.fit.parts import Spec, Training
from polyaglm.model.coordinates import Coordinates, choose_coordinates
from polyaglm.model.priors import Priors
from polyaglm.model.tally import Tally
from polyaglm.runtime.limits import MOST_DENSE, check_room


class Built(NamedTuple):
    """All that a model holds."""

    spec: Spec
    problem: Problem
    coordinates: Coordinates
    training: Training | None
    default_prior: DefaultPrior | None


def pairs(block: Block) -> Block:
    """One-vs-each: a class y seen in a row gives a success against each other class k, with design (e_y − e_k) ⊗ x."""
    events, (p, n) = block.terms.events, block.columns.shape
    outputs = len(events)
    check_room(n * outputs**2 * p, "The one-vs-each design", 'Use family="multinomial".')
    counts = np.vstack([block.terms.trials - events.sum(axis=0), events])
    seen, rows = (np.repeat(each, outputs) for each in np.nonzero(counts > 1e-9 * block.terms.trials))
    other = (seen + 1 + np.arange(len(seen)) % outputs) % (outputs + 1)
    signs = np.eye(outputs + 1)[1:, seen] - np.eye(outputs + 1)[1:, other]
    columns = np.ascontiguousarray((signs[:, None] * block.columns[:, rows]).reshape(outputs * p, -1))
    weights, extra = counts[seen, rows], None if block.extra is None else block.extra[rows]
    return Block(Terms(weights[None], weights, weights, np.zeros(len(rows))), columns, extra)


def _sparse_part(rows: Rows, priors: Priors) -> Any:
    """Z as a CSR array: each group term, then the sparse fixed effects; under them the prior's root."""
    from scipy import sparse

    n, parts, roots = len(rows), [], []
    for term, prior in zip(rows.groups, priors.groups, strict=True):
        k = len(term.values)
        where = (term.codes[:, None] * k + np.arange(k)).ravel()  # zeros are stored too, so every row has k entries
        parts.append(sparse.csr_array((term.values.T.ravel(), where, np.arange(n + 1) * k), (n, prior.levels * k)))
        roots.append(sparse.kron(sparse.eye_array(prior.levels), sparse.csr_array(np.tri(k)), format="csr"))
    if rows.sparse is not None:
        parts.append(rows.sparse)
        roots.append(sparse.diags_array(priors.fixed.sparse_precision**0.5))
    matrix = sparse.vstack([sparse.hstack(parts, format="csr"), sparse.block_diag(roots, format="csr")], format="csr")
    matrix.sort_indices()
    return matrix


def scales_of(groups: list[GroupPrior], dispersion: Positive | float | None, table: Any) -> Scales | None:
    if not groups and dispersion is None:
        return None
    counts = (np.empty(0),) * 2 if dispersion is None else (table.index, table)
    return new_scales(groups, dispersion, *(np.array(each, dtype=float) for each in counts))


def check_size(size: int) -> None:
    if size > MOST_DENSE:
        raise ValueError(
            f"The model has {size:,} dense coefficients, and the limit is {MOST_DENSE:,}. Pass a sparse matrix; "
            f"or, with independent priors, have at most {MOST_DENSE:,} rows."
        )


def likelihood_block(block: Block, response: Response) -> Block:
    return pairs(block) if response.family == "one_vs_each" else block


def constant_of(tally: Tally, response: Response) -> float:
    return 0.0 if response.family == "one_vs_each" else tally.constant


def assemble(
    rows: Rows, outcome: Outcome, response: Response, priors: Priors, tally: Tally
) -> tuple[Problem, Coordinates]:
    """Centres `rows.columns` in place, by the returned coordinates' `centre`."""
    (p, n), outputs = rows.columns.shape, response.outputs
    plain = rows.sparse is None and not rows.groups
    wide = plain and p > n + 50 and priors.fixed.precision.ndim == 1
    if wide and outputs > 1:  # one basis must serve every class
        each = priors.fixed.precision.reshape(outputs, p)
        wide = not priors.fixed.mean.any() and (each == each[0]).all() and len(set(priors.fixed.centred)) == 1
    check_size(outputs * (n if wide else p))
    coordinates, mean, precision = choose_coordinates(tally.dense, priors.fixed, outputs, wide)
    block = coordinates.block(response.terms(outcome, rows.offset), rows.columns, rows.extra)
    if wide:
        free = len(block.columns)
        coordinates, block = coordinates.narrowed(block, mean[:free], precision[:free] ** -0.5)
        mean, precision = np.zeros(outputs * len(block.columns)), np.eye(outputs * len(block.columns))
    block = likelihood_block(block, response)
    design = Design(block.columns, mean, precision, None, np.empty(0), None)
    if not plain:
        matrix = _sparse_part(rows, priors)
        layout, levels = analyse(matrix), sum(group.levels * len(group.sds) for group in priors.groups)
        mean = np.r_[mean, np.zeros(levels), priors.fixed.mean[p:]]
        design = Design(block.columns, mean, precision, layout, matrix.data, layout if layout.iterative else None)
    if not len(design.mean):
        raise ValueError("The model has no free coefficient.")
    return Problem(
        block.terms,
        design,
        scales_of(priors.groups, priors.dispersion, tally.counts),
        constant_of(tally, response),
        block.extra,
    ), coordinates

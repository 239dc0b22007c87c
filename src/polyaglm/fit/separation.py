"""Separation: a direction of the coefficients along which the likelihood never falls, so only the prior holds them."""

from typing import Any

import numpy as np

from polyaglm.fit.parts import Draws, Training
from polyaglm.runtime.messages import listing

PRIOR_DRIVES = "the prior drives the posterior"  # a fit that has a note with these words needs no second
MOST_ENTRIES = 300_000  # of the design, for the linear program


def separation_note(draws: Draws, training: Training) -> str | None:
    if training.rows.extra is not None:
        return None
    single = draws.spec.response.outputs == 1
    names = (_by_one_column(draws, training) or _by_the_mean(draws, training)) if single else None
    if not (names := names or _by_any_direction(draws, training)):
        return None
    return f"The outcomes are separated through {listing(names)}, so {PRIOR_DRIVES} in that direction."


def _sides(draws: Draws, training: Training) -> tuple[Any, Any]:
    """The rows that would lose if their predictor fell, and those that would if it rose."""
    events = training.outcome.events[0]
    return events > 0, (events < training.outcome.trials) | draws.spec.response.counts


def _by_one_column(draws: Draws, training: Training) -> list[str]:
    """Dummies whose rows have no events, or nothing else."""
    (up, down), rows, encoder = _sides(draws, training), training.rows, draws.spec.encoder
    dummies = ((name, x > x.min()) for name, x in zip(encoder.names, rows.columns, strict=True) if len(set(x[:50])) < 3)
    names = [name for name, marked in dummies if (up & marked).any() != (down & marked).any()]
    if rows.sparse is not None:
        size, positive = abs(rows.sparse), rows.sparse.min(axis=0).toarray().ravel() >= 0
        one_sided = positive & ((up @ size > 0) != (down @ size > 0))
        names += [encoder.sparse_names[j] for j in np.flatnonzero(one_sided)]
    return names


def _by_the_mean(draws: Draws, training: Training) -> list[str]:
    """All predictors, if the posterior mean puts every event above every other row."""
    (up, down), rows, encoder = _sides(draws, training), training.rows, draws.spec.encoder
    mean, p = draws.thinned(400).x[:, draws.fixed].mean(axis=0), len(encoder.names)
    score = mean[:p] @ rows.columns + (0 if rows.sparse is None else rows.sparse @ mean[p:])
    apart = score[up].min(initial=np.inf) > score[down].max(initial=-np.inf)
    return [name for name in encoder.names + encoder.sparse_names if name != "Intercept"] if apart else []


def _by_any_direction(draws: Draws, training: Training) -> list[str]:
    """By a linear program, on a design that is small and has a row whose predictor is vague enough to be suspect."""
    response, encoder, outcome = draws.spec.response, draws.spec.encoder, training.outcome
    p, outputs = len(encoder.names), response.outputs
    if not 0 < p * outputs <= 300 or len(training.rows) * p * outputs**2 > MOST_ENTRIES:
        return []
    beta = draws.thinned(200).x[:, : p * outputs].reshape(-1, outputs, p)
    psi = beta @ training.rows.take(slice(None, None, 1 + len(training.rows) // 5000)).columns
    if not (psi.std(axis=0) > np.where(np.abs(psi.mean(axis=0)) > 4, 0.4, 0.8)).any():
        return []
    from scipy.optimize import linprog

    # Each outcome seen in a row must not lose against any other. A count can always be higher, and lower unless 0.
    first = np.ones(len(outcome.trials)) if response.counts else outcome.trials - outcome.events.sum(axis=0)
    seen, unit = np.vstack([first, outcome.events]) > 0, np.eye(outputs + 1)[:, 1:]
    columns = training.rows.columns / np.maximum(np.abs(training.rows.columns).max(axis=1), 1e-300)[:, None]
    gains = np.vstack(
        [np.kron(unit[a] - unit[b], columns.T[seen[a]]) for a, b in np.ndindex(len(unit), len(unit)) if a != b]
    )
    found = linprog(-gains.sum(axis=0), A_ub=-gains, b_ub=np.zeros(len(gains)), bounds=(-1, 1))
    if found.status or (gains @ found.x).max() < 1e-4:
        return []
    sizes = np.abs(found.x).reshape(outputs, p).max(axis=0)
    return [name for name, size in zip(encoder.names, sizes, strict=True) if size > 0.01]

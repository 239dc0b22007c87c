"""Separation: a direction of the coefficients along which the likelihood never falls, so only the prior holds them."""

import numpy as np

from polyaglm.fit.parts import Draws, Training
from polyaglm.runtime.messages import listing

MOST_ENTRIES = 300_000  # of the design, for the linear program; larger ones are tried only along their own mean
WIDE = 0.8  # a separated row's predictor has a posterior sd above this, under all but very tight priors


def separation_note(draws: Draws, training: Training) -> str | None:
    response, encoder, outcome = draws.spec.response, draws.spec.encoder, training.outcome
    p, outputs = len(encoder.names), response.outputs
    if not p or encoder.sparse_names or training.rows.extra is not None or p * outputs > 300:
        return None
    beta = draws.thinned(400).x[:, : p * outputs]
    if len(training.rows) * p * outputs**2 > MOST_ENTRIES:
        if outputs > 1 or response.counts or ((outcome.events[0] > 0) & (outcome.events[0] < outcome.trials)).any():
            return None
        score, event = beta.mean(axis=0) @ training.rows.columns, outcome.events[0] > 0
        apart = score[event].min(initial=np.inf) > score[~event].max(initial=-np.inf)
        return "The predictors separate the outcomes, so the prior drives the posterior." if apart else None
    columns = training.rows.take(slice(None)).columns
    if (beta.reshape(len(beta), outputs, p) @ columns[:, :: 1 + columns.shape[1] // 5000]).std(axis=0).max() < WIDE:
        return None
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
        return None
    sizes = np.abs(found.x).reshape(outputs, p).max(axis=0)
    names = [name for name, size in zip(encoder.names, sizes, strict=True) if size > 0.01 and name != "Intercept"]
    through = f" through {listing(names)}" if names else ""
    return f"The outcomes are separated{through}, so the prior drives the posterior in that direction."

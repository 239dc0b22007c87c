"""The names of parameters."""

import numpy as np

from polyaglm.data.labels import label
from polyaglm.data.response import Response
from polyaglm.data.rows import Encoder, GroupTerm
from polyaglm.runtime.jit import Floats


def user_names(encoder: Encoder) -> list[str]:
    """Of the fixed effects as the user wrote them, which the working columns may not be."""
    return encoder.names + encoder.sparse_names if encoder.basis is None else list(encoder.basis.names)


def by_class(names: list[str], response: Response) -> list[str]:
    return [f"{label(each)}~{name}" for each in response.classes[1:] for name in names] if response.classes else names


def coefficient_names(encoder: Encoder, response: Response) -> list[str]:
    return by_class(user_names(encoder), response)


def moved_by(encoder: Encoder, directions: Floats) -> list[str]:
    """The user's coefficients that change along any of some directions (·, p) of the first p working coefficients."""
    moved = directions.T != 0
    if encoder.basis is not None:
        matrix = encoder.basis.matrix()[:, : len(moved)]
        moved = np.abs(matrix @ directions.T) > 1e-6 * (abs(matrix) @ np.abs(directions.T))
    names = user_names(encoder)
    return [names[j] for j in np.flatnonzero(moved.any(axis=1))]


def sd_names(term: GroupTerm) -> list[str]:
    return [f"sd({effect}|{term.name})" for effect in term.effects]


def correlation_names(term: GroupTerm) -> list[str]:
    """In the order of `numpy.tril_indices(k, -1)`."""
    return [f"cor({first},{second}|{term.name})" for i, second in enumerate(term.effects) for first in term.effects[:i]]


def effect_names(term: GroupTerm) -> list[str]:
    return [f"{effect}|{term.name}[{level}]" for level in term.levels for effect in term.effects]

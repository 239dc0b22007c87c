"""The names of parameters."""

from polyaglm.data.labels import label
from polyaglm.data.response import Response
from polyaglm.data.rows import Encoder, GroupTerm


def coefficient_names(encoder: Encoder, response: Response) -> list[str]:
    names = encoder.names + encoder.sparse_names
    return [f"{label(each)}~{name}" for each in response.classes[1:] for name in names] if response.classes else names


def sd_names(term: GroupTerm) -> list[str]:
    return [f"sd({effect}|{term.name})" for effect in term.effects]


def correlation_names(term: GroupTerm) -> list[str]:
    """In the order of `numpy.tril_indices(k, -1)`."""
    return [f"cor({first},{second}|{term.name})" for i, second in enumerate(term.effects) for first in term.effects[:i]]


def effect_names(term: GroupTerm) -> list[str]:
    return [f"{effect}|{term.name}[{level}]" for level in term.levels for effect in term.effects]

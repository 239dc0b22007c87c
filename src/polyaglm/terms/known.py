"""The kinds of random term."""

from polyaglm.terms.base import RandomTerm
from polyaglm.terms.group import Group
from polyaglm.terms.smooth import Smooth

TERMS: dict[str, type[RandomTerm]] = {each.kind: each for each in (Group, Smooth)}
FUNCTIONS = {each.function: each for each in TERMS.values() if each.function}  # those that a formula calls

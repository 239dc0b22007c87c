"""The families that come with the package. A subclass of `Family` defined anywhere else is known too."""

from typing import Any

from polyaglm.families import binomial, multinomial, negative_binomial, one_vs_each, poisson  # noqa: F401
from polyaglm.families.base import FAMILIES, Family
from polyaglm.runtime.messages import check_known

__all__ = ["FAMILIES", "family_called"]


def family_called(name: Any) -> type[Family]:
    """`name` is a family's name, or the class itself."""
    if isinstance(name, type) and issubclass(name, Family):
        if "name" not in vars(name):
            raise ValueError(f"Give the family {name.__name__} a `name` of its own, by which a saved fit will know it.")
        return name
    check_known("family", str(name), FAMILIES)
    return FAMILIES[name]

"""Methods of NamedTuple classes that compiled code can call.

numba compiles a caller once for each class that it is given, with that class's own method in place. So one kernel
serves every family, and a family that is not used is not compiled.
"""

import inspect
from collections.abc import Callable
from typing import Any

from numba import typeof, types
from numba.extending import models, overload_method, register_model, typeof_impl

from polyaglm.runtime.jit import options


class _WithMethods(types.NamedTuple):
    """numba's type for these classes alone, so that no other named tuple's fields are taken for methods."""


register_model(_WithMethods)(models.TupleModel)


def has_compiled_methods[T: type](cls: T) -> T:
    """Mark a NamedTuple class, and with it its subclasses."""
    typeof_impl.register(cls)(lambda value, _: _WithMethods([typeof(each) for each in value], type(value)))
    return cls


def compiled_method(method: Callable[..., Any], *, inline: bool = False, reorder: bool = False) -> None:
    """Let compiled code call a `method` and its overrides, which must be written as `jit(inner=True)` code is."""

    def find(instance: Any, *arguments: Any) -> Any:
        return getattr(instance.instance_class, method.__name__, None)

    find.__signature__ = inspect.signature(method)  # type: ignore[attr-defined]
    settings: dict[str, Any] = {"jit_options": options(inline=inline, reorder=reorder), "strict": False}
    overload_method(_WithMethods, method.__name__, **settings)(find)

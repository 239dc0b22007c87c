"""The one way in which this package compiles a function."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import event
from numpy.typing import NDArray

from polyaglm.runtime.cache import cache_for, digest
from polyaglm.runtime.compiler import Entry, Inner
from polyaglm.runtime.messages import notice

type Floats = NDArray[np.float64]
type Indices = NDArray[Any]
type Compiled = Callable[..., Any]


def _interpreted(function: Compiled, inner: bool) -> Compiled:
    """For NUMBA_DISABLE_JIT=1. Like compiled code, it is silent when the random stream's integers wrap around."""
    plain: Any = function if inner else np.errstate(all="ignore")(function)
    plain.py_func = function
    return plain


def options(inner: bool = True, inline: bool = False, allocates: bool = False, reorder: bool = False) -> dict[str, Any]:
    """numba's keyword arguments for the choices that `jit` describes. They also serve as an overload's `jit_options`.

    With `inner` false they give an ordinary numba function, without the cache and the quicker compiling of `jit`.
    """
    shared = {
        "error_model": "numpy",
        "fastmath": {"reassoc", "contract", "nsz"} if reorder else {"contract"},
        "forceinline": inline,
        "no_cfunc_wrapper": True,
        "no_cpython_wrapper": inner,
        "_nrt": allocates,
    }
    return shared | ({"pipeline_class": Inner} if inner else {"nogil": True})


def jit(
    *, inner: bool = False, inline: bool = False, allocates: bool = False, reorder: bool = False, brief: bool = False
) -> Callable[[Compiled], Compiled]:
    """Compile with numba, without the GIL, and cache on disk.

    inner: only compiled code calls it. Calling it from Python crashes.
    inline: paste it into its callers, which spares copying its arguments' many fields.
    allocates: it makes arrays. The others run without reference counts, which would cost more than a draw.
    reorder: sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
    brief: it takes less time than releasing the GIL would.
    """

    def decorate(function: Compiled) -> Compiled:
        if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
            return _interpreted(function, inner)
        if not inner:  # numba names a cache file after the function, and watches only that function's own source file
            function.__qualname__ += "_" + digest(function.__code__.co_filename)
        callee = numba.njit(**options(True, inline, allocates, reorder))(function)
        if inner:
            return callee
        dispatcher: Any = Entry(callee, nogil=not brief)
        dispatcher._cache = cache_for(function)  # as cache=True would, but with a cache that survives faults
        return dispatcher

    return decorate


class _Announcer(event.Listener):
    """Says once, when the first of our functions misses the cache, why there is a wait."""

    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and str(started.data["dispatcher"].py_func.__module__).startswith("polyaglm."):
            self.said = True
            notice("compiling for this machine. It takes up to half a minute, once.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())

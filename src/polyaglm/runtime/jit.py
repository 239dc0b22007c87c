"""The one way in which this package compiles a function."""

import hashlib
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba.core import event
from numpy.typing import NDArray

from polyaglm.runtime.messages import notice
from polyaglm.runtime.sources import sources

type Floats = NDArray[np.float64]
type Indices = NDArray[Any]
type Compiled = Callable[..., Any]


@cache
def _digest(filename: str) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in sources(filename))).hexdigest()[:10]


def jit(*, allocates: bool = False, reorder: bool = False, inline: bool = False) -> Callable[[Compiled], Compiled]:
    """Compile with numba, without the GIL, and cache on disk.

    allocates: the function makes arrays. The others run without reference counts, which would cost more than a draw.
    reorder: sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
    inline: paste the machine code into its callers.
    """

    def decorate(function: Compiled) -> Compiled:
        # numba names a cache file after the function and watches only that function's own source file.
        function.__qualname__ += "_" + _digest(function.__code__.co_filename)
        options: dict[str, Any] = {
            "nogil": True,
            "error_model": "numpy",
            "fastmath": {"reassoc", "contract", "nsz"} if reorder else {"contract"},
            "forceinline": inline,
            "no_cfunc_wrapper": True,
            "_nrt": allocates,
        }
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # nowhere to write a cache
            return numba.njit(**options)(function)

    return decorate


class _Announcer(event.Listener):
    """Says once, when the first of our functions misses the cache, why there is a wait."""

    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("polyaglm."):
            self.said = True
            notice("compiling for this machine. It takes up to half a minute, once.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())

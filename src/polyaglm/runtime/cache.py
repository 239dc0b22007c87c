"""numba's cache of compiled code, made so that a fault in it costs only the time to compile."""

import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, NullCache
from numba.core.types import BaseNamedTuple

from polyaglm.runtime.messages import notice
from polyaglm.runtime.sources import sources


@cache
def digest(filename: str) -> str:
    """Of a file and the package's files that it imports."""
    return hashlib.sha256(b"".join(file.read_bytes() for file in sources(filename))).hexdigest()[:10]


class Uncached(NullCache):
    """Stores nothing, and says so once."""

    said = False

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not Uncached.said:
            Uncached.said = True
            notice(
                "compiled code cannot be stored, because its disk is full or not writable, so every session will "
                "compile again. Set NUMBA_CACHE_DIR to a writable folder that has room."
            )


def _classes(signature: Any) -> list[type]:
    """Of the named tuples among a function's arguments."""
    tuples: list[Any] = [each for each in getattr(signature, "args", signature) if isinstance(each, BaseNamedTuple)]
    return [each.instance_class for each in tuples]


def _is_foreign(signature: Any) -> bool:
    """Whether a class is the user's own. Its methods may change in ways that no file shows, so it is not cached."""
    return any(not each.__module__.startswith("polyaglm.") for each in _classes(signature))


class _Mending(FunctionCache):
    """Treats a file that cannot be read as absent, and carries on when one cannot be written."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Compiled code takes methods from its tuples' classes, so their source is part of the key."""
        files = (sys.modules[each.__module__].__file__ for each in _classes(signature))
        return super()._index_key(signature, codegen), *(digest(str(file)) for file in files)

    def load_overload(self, signature: Any, context: Any) -> Any:
        if _is_foreign(signature):
            return None
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged pickle can raise anything
            self._discard()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if _is_foreign(signature):
            return
        try:
            super().save_overload(signature, compiled)
        except (OSError, EOFError, pickle.UnpicklingError):  # the last two: a damaged index that could not be removed
            self._discard()
            Uncached().save_overload(signature, compiled)

    def _discard(self) -> None:
        """Remove all the function's files. numba reuses their names, so an index could point at the wrong code."""
        with suppress(OSError):
            for file in Path(self.cache_path).glob(f"{self._impl.filename_base}.*nb[ic]"):
                file.unlink(missing_ok=True)


def cache_for(function: Callable[..., Any]) -> Any:
    try:
        return _Mending(function)
    except RuntimeError:  # numba found no folder that it can write to
        return Uncached()

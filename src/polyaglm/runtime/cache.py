"""numba's cache of compiled code, made so that a fault in it costs only the time to compile."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, NullCache

from polyaglm.runtime.messages import notice


class _Uncached(NullCache):
    """Stores nothing, and says so once."""

    said = False

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not _Uncached.said:
            _Uncached.said = True
            notice(
                "compiled code cannot be stored, because its disk is full or not writable, so every session will "
                "compile again. Set NUMBA_CACHE_DIR to a writable folder that has room."
            )


class _Mending(FunctionCache):
    """Treats a file that cannot be read as absent, and carries on when one cannot be written."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged pickle can raise anything
            self._discard()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except (OSError, EOFError, pickle.UnpicklingError):  # the last two: a damaged index that could not be removed
            self._discard()
            _Uncached().save_overload(signature, compiled)

    def _discard(self) -> None:
        """Remove all the function's files. numba reuses their names, so an index could point at the wrong code."""
        with suppress(OSError):
            for file in Path(self.cache_path).glob(f"{self._impl.filename_base}.*nb[ic]"):
                file.unlink(missing_ok=True)


def cache_for(function: Callable[..., Any]) -> Any:
    try:
        return _Mending(function)
    except RuntimeError:  # numba found no folder that it can write to
        return _Uncached()

"""What users read on standard error and in exceptions."""

import difflib
import sys
from collections.abc import Collection, Iterable
from typing import Any


def notice(text: str) -> None:
    print(f"polyaglm: {text}", file=sys.stderr)


def progress(what: str, total: int, unit: str, items: Iterable[Any] | None = None) -> Any:
    """A bar that shows only if the work lasts."""
    from tqdm import tqdm

    return tqdm(items, what, total, delay=3, leave=False, mininterval=1, unit=f" {unit}")


def listing(names: Iterable[object], most: int = 8) -> str:
    shown = [repr(name if isinstance(name, str) else getattr(name, "item", lambda n=name: n)()) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def unknown(kind: str, name: object, known: Iterable[object], lead: str = "Choose from") -> ValueError:
    """The error for a name that is not among `known`, with the nearest match."""
    names = {str(each).casefold(): each for each in known}
    near = difflib.get_close_matches(str(name).casefold(), names, n=1)
    hint = f"Did you mean {names[near[0]]!r}?" if near else f"{lead} {listing(names.values(), 20)}."
    return ValueError(f"Unknown {kind} {listing([name])}. {hint}")


def check_known(kind: str, name: object, known: Collection[Any]) -> None:
    if name not in known:
        raise unknown(kind, name, known)

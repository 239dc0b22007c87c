"""Labels: the levels of a factor, the names of groups and classes, and finding them again in new rows."""

import re
import unicodedata
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from polyaglm.data import columns
from polyaglm.data.columns import Meaning
from polyaglm.runtime.jit import Indices
from polyaglm.runtime.messages import listing


def label(value: Any) -> str:
    """The text by which a level is known, the same for 3 and 3.0, and for a date and its midnight."""
    if isinstance(value, (float, np.floating)) and value.is_integer():
        return str(int(value))
    return str(value).removesuffix(" 00:00:00") if isinstance(value, pd.Timestamp) else str(value)


def folded(value: Any) -> str:
    """A label without its letter case and spaces, and with one encoding of its accents."""
    return "".join(unicodedata.normalize("NFC", label(value)).casefold().split())


def meaning_of(column: pd.Series) -> Meaning:
    kind = columns.kind(column)
    order = [label(each) for each in column.cat.categories.tolist()] if kind == "ordered label" else None
    return Meaning(kind, order, columns.zone_of(column))


def levels(column: pd.Series) -> list[Any]:
    """The values that occur: in a Categorical's order, or else sorted."""
    found = pd.Series(column.unique())
    mixed = columns.is_labels(column) and not columns.is_declared(column)
    found = found if mixed else found.sort_values()
    values = [each if isinstance(each, (str, int, float)) else label(each) for each in found.tolist()]
    if mixed:
        values.sort(key=lambda each: (isinstance(each, str), each))
    seen: dict[str, Any] = {}
    for value in values:
        other = seen.setdefault(folded(value), value)
        if other is not value:
            raise ValueError(
                f"Column {column.name!r} has the levels {other!r} and {value!r}, which differ only in letter case, "
                "spaces, type or how an accent is encoded. Make them the same, or clearly different."
            )
    return values


def _values_of(text: str) -> list[Any]:
    """What a label stands for, however it was stored: an instant, or a fraction and the nearest float32."""
    with suppress(ValueError):
        if re.match(columns.ISO_DATE, text):
            return [pd.Timestamp(text)]
        if re.fullmatch(r"-?\d+\.\d*[1-9]", text):
            return [float(text), float(np.float32(text))]
    return []


def _likeness(text: str) -> str:
    """The same for labels that a user may have meant to be one: "B" and "b ", "012" and 12.0, True and 1."""
    text = folded(text)
    if number := re.fullmatch(r"\+?(-?)0*(\d+)(?:\.(\d*?)0*)?", text):
        return f"{number[1]}{number[2]}.{number[3] or ''}"
    return {"true": "1.", "false": "0."}.get(text, text)


def _respelled(name: Any, new: list[str], known: list[str]) -> list[str]:
    """Labels that are not among the `known`, each replaced by the known one that has its value, if any has."""
    values = [_values_of(each) for each in new]
    stored = {each: _values_of(each) for each in known} if any(values) else {}
    exact, rounded = ({found[j]: each for each, found in stored.items() if found} for j in (0, -1))
    alike, spelled = {_likeness(each): each for each in known}, []
    for text, found in zip(new, values, strict=True):
        if found and (same := exact.get(found[0]) or exact.get(found[-1]) or rounded.get(found[0])):
            text = same
        elif (other := alike.get(_likeness(text))) is not None:
            raise ValueError(f"Column {name!r} has {text!r}, which was not seen in training. Is it {other!r}?")
        spelled.append(text)
    return spelled


def codes(column: pd.Series, known: list[str]) -> tuple[Indices, list[str]]:
    """Each row's place among the `known` labels, and the new labels, which are numbered on from those."""
    found, values = pd.factorize(column)
    texts = np.array([label(each) for each in values.tolist()], dtype=object)
    index = pd.Index(known, dtype=object)
    places = index.get_indexer(texts)
    if (unmatched := places < 0).any():
        texts[unmatched] = _respelled(column.name, texts[unmatched].tolist(), known)
        places = index.get_indexer(texts)
    numbers, new = pd.factorize(texts[places < 0])
    places[places < 0] = len(known) + numbers
    return places[found], new.tolist()


def known_codes(column: pd.Series, known: list[str]) -> Indices:
    places, new = codes(column, known)
    if new:
        raise ValueError(
            f"Column {column.name!r} has the level {listing(new)}, which was not seen in training. "
            f"Its levels are {listing(known)}."
        )
    return places


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace(":", "\\:")


def crossed(factors: list[pd.Series], known: list[str] | None = None) -> pd.Series:
    """One label for each combination, such as "school:class"; a colon inside a level is escaped.

    With the `known` combinations, each factor's labels are first matched to its own known ones.
    """
    if len(factors) == 1:
        return factors[0]
    which, combinations = pd.MultiIndex.from_arrays(factors).factorize()
    parts = [pd.Series(combinations.get_level_values(j), name=each.name) for j, each in enumerate(factors)]

    def joined(parts: list[Any]) -> list[str]:
        return [":".join(_escaped(label(value)) for value in each) for each in zip(*parts, strict=True)]

    names = joined([part.tolist() for part in parts])
    if known and not set(names) <= set(known):
        split = zip(*(re.findall(r"((?:\\.|[^\\:])*):", each + ":", re.DOTALL) for each in known), strict=True)
        matched = []
        for part, texts in zip(parts, split, strict=True):
            own = [re.sub(r"\\(.)", r"\1", each) for each in dict.fromkeys(texts)]
            places, new = codes(part, own)
            matched.append(np.array(own + new, dtype=object)[places])
        names = joined(matched)
    return pd.Series(np.array(names, dtype=object)[which], name=":".join(str(each.name) for each in factors))

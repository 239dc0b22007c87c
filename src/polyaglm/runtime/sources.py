"""Which of the package's files a piece of code depends on, read from its import statements."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
# Patterns, because this runs at every import of the package and parsing the files would slow that.
_FROM = re.compile(r"^[ \t]*from (polyaglm\b[\w.]*|\.[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_IMPORT = re.compile(r"^[ \t]*import (polyaglm\b[\w.]*)", re.MULTILINE)
_NOT_A_NAME = re.compile(r"#.*|\bas \w+")


def absolute(module: str, importer: Path) -> list[str]:
    """The parts of a module's full name. Leading dots count up from the file that imports it."""
    name = module.lstrip(".")
    parts, dots = name.split(".") if name else [], len(module) - len(name)
    if dots and importer.is_relative_to(PACKAGE):
        return [*importer.relative_to(PACKAGE.parent).parts[:-dots], *parts]
    return parts


@cache
def _file_of(*parts: str) -> Path | None:
    place = PACKAGE.parent.joinpath(*parts)
    return next((file for file in (place / "__init__.py", place.with_name(f"{place.name}.py")) if file.is_file()), None)


def locate(parts: Sequence[str]) -> tuple[Path, tuple[str, ...]]:
    """Split a full name such as polyaglm.fit.style.BLUE into its module's file and the rest."""
    file, used = PACKAGE / "__init__.py", 1
    for end in range(2, len(parts) + 1):
        if deeper := _file_of(*parts[:end]):
            file, used = deeper, end
    return file, tuple(parts[used:])


@cache
def _imports(path: Path) -> set[Path]:
    stub = path.with_suffix(".pyi")  # where lazy imports are listed
    text = "\n".join(file.read_text(encoding="utf-8") for file in (path, stub) if file.is_file())
    names = [module.split(".") for module in _IMPORT.findall(text)]
    for module, imported in _FROM.findall(text):
        names += [[*absolute(module, path), name] for name in re.findall(r"\w+|\*", _NOT_A_NAME.sub("", imported))]
    return {locate(name)[0] for name in names if name[0] == "polyaglm"}


def sources(path: str | Path) -> list[Path]:
    """`path` and the package files that it imports, directly or not."""
    found: set[Path] = set()
    waiting = [Path(path)]
    while waiting:
        if (file := waiting.pop()) not in found:
            found.add(file)
            waiting += _imports(file)
    return sorted(found)

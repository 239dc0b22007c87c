"""Which of the package's files a piece of code depends on, read from its import statements."""

import re
from collections.abc import Collection
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^\s*from polyaglm\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _imports(path: Path) -> list[Path]:
    found = []
    for module, names in _IMPORT.findall(path.read_text(encoding="utf-8")):
        target = PACKAGE.joinpath(*module.split("."))
        found += [target.with_suffix(".py"), *(target / f"{name}.py" for name in re.findall(r"\w+", names))]
    return [file for file in found if file.is_file()]


def sources(path: str | Path, without: Collection[str] = ()) -> list[Path]:
    """`path` and the package files that it imports, directly or not.

    The search does not enter the modules in `without`, named like "inference/sampler".
    """
    seen = {PACKAGE / f"{name}.py" for name in without}
    found, waiting = [], [Path(path)]
    while waiting:
        file = waiting.pop()
        if file not in seen:
            seen.add(file)
            found.append(file)
            waiting += _imports(file)
    return sorted(found)

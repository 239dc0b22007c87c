"""Each job's record of the package files that it depended on, from which the Snakefile tells whether to run it again.

Snakemake re-runs a job when one of its parameters changes. So each job has a parameter, the version of its code, which
keeps the value that the job last ran with for as long as the files in its record are unchanged.
"""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from polyaglm.runtime.files import atomic
from polyaglm.runtime.sources import PACKAGE

type Digests = dict[str, str]  # by each file's path within the package

DIGITS = 16  # of a digest: too many for two versions to agree by chance


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:DIGITS]


def _name(file: Path) -> str:
    return file.relative_to(PACKAGE).as_posix()


def digests() -> Digests:
    """Of every module of the package as it is now, together with its stub if it has one."""
    found = {}
    for file in sorted(PACKAGE.rglob("*.py")):
        parts = [each.read_bytes() for each in (file, file.with_suffix(".pyi")) if each.is_file()]
        found[_name(file)] = _digest(b"".join(parts))
    return found


def write(record: Path, version: str, files: Iterable[Path], at_start: Digests) -> None:
    """The digests are those of the job's start, so that an edit made while it ran counts as a change."""
    used = {name: at_start.get(name, "absent") for name in sorted(map(_name, files))}
    with atomic(record) as temporary:
        temporary.write_text(json.dumps({"version": version, "files": used}, indent=1) + "\n", encoding="utf-8")


def code_version(record: Path, now: Digests) -> str:
    """The recorded version if it still holds. Otherwise a new one, which names a changed file for a dry run to show."""
    try:
        last = json.loads(record.read_text(encoding="utf-8"))
    except (OSError, ValueError):  # with no record, any file may matter
        return _digest(json.dumps(now).encode())
    changed = [name for name, digest in last["files"].items() if now.get(name) != digest]
    return f"{changed[0]}@{_digest(json.dumps([last, now]).encode())}" if changed else last["version"]

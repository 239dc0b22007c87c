"""Watching which of the package's files a job depends on.

They are the files whose functions ran, those that define a constant or class which such a function mentions, and all
that is imported by the compiled code that it used, which cannot be watched from inside.
"""

import gc
import inspect
import os
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType
from typing import Any

from polyaglm.runtime.sources import PACKAGE, sources
from polyaglm.study import mentions

TOOL = 4  # an id of sys.monitoring that is not set aside for debuggers, coverage or profilers
PREFIX = f"{PACKAGE}{os.sep}"

type Function = tuple[Path, int]  # its file and first line

_ran: set[Function] = set()
_ran_on_import: set[Function] = set()  # while their own file was being imported, as to build a table
_elsewhere: set[Path] = set()  # what the job's notebook kernel depended on


def _is_being_imported(filename: str) -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    running = (frame.f_code for frame in frames if frame.f_globals.get("__name__") != "__main__")
    return any(code.co_name == "<module>" and code.co_filename == filename for code in running)


def _note(code: CodeType, _offset: int) -> object:
    is_function = code.co_flags & inspect.CO_OPTIMIZED  # not the body of a module or a class
    if is_function and code.co_filename.startswith(PREFIX):
        function = Path(code.co_filename), code.co_firstlineno
        if _is_being_imported(code.co_filename):
            _ran_on_import.add(function)
            return None  # it may yet run for the job itself
        _ran.add(function)
    return sys.monitoring.DISABLE  # each function reports once, so watching costs next to nothing


def start() -> None:
    """Begin to watch every thread. Call it before importing the code in question."""
    sys.monitoring.use_tool_id(TOOL, "polyaglm")
    sys.monitoring.register_callback(TOOL, sys.monitoring.events.PY_START, _note)
    sys.monitoring.set_events(TOOL, sys.monitoring.events.PY_START)


def _package_files(modules: list[str]) -> set[Path]:
    names = (getattr(sys.modules.get(name), "__file__", None) for name in modules if name.startswith("polyaglm"))
    return {Path(name) for name in names if name and name.startswith(PREFIX)}


def _modules_of(numba_type: Any) -> Iterator[str]:
    """The modules of the classes in an argument's type. Compiled code may call their methods without importing them."""
    yield from (each.__module__ for each in getattr(getattr(numba_type, "instance_class", None), "__mro__", ()))
    inside = [getattr(numba_type, field, None) for field in ("dtype", "type")]  # of a list, or of an optional value
    for each in {*getattr(numba_type, "types", ()), *inside} - {None}:
        yield from _modules_of(each)


def _compiled() -> set[Path]:
    """The files of the functions that were compiled or loaded from the cache, and of their arguments' classes."""
    if (numba := sys.modules.get("numba.core.dispatcher")) is None:
        return set()
    modules = []
    for function in [each for each in gc.get_objects() if numba.Dispatcher in type(each).__mro__]:
        for signature in function.signatures:
            modules += [function.py_func.__module__, *(name for each in signature for name in _modules_of(each))]
    return _package_files(modules)


def _behind(functions: list[Function]) -> set[Path]:
    named = [each for file, line in functions for each in mentions.in_function(file, line)]
    return {file for file, _ in functions} | mentions.files_behind(named)


def files(script: Path | None = None) -> set[Path]:
    """The package files that this process has depended on so far. `script` is code outside the package that it ran."""
    named = [each for file in _package_files(list(sys.modules)) for each in mentions.on_import(file)]
    named += mentions.in_script(script) if script else []
    found = _behind(list(_ran)) | mentions.files_behind(named) | _elsewhere
    found |= {file for each in _compiled() for file in sources(each)}
    # What a file computed when it was imported matters only if the job used that file.
    while more := _behind([(file, line) for file, line in _ran_on_import if file in found]) - found:
        found |= more
    return {file for file in found if file.is_relative_to(PACKAGE)}


def report_after_each_cell(shell: Any, notebook: str, report: str) -> None:
    """In a notebook's kernel: watch, and keep the list of files in `report` up to date."""

    def write(_result: object) -> None:
        Path(report).unlink(missing_ok=True)  # so that a failure here leaves no list that is too short
        Path(report).write_text("\n".join(map(str, files(Path(notebook)))), encoding="utf-8")

    start()
    shell.events.register("post_run_cell", write)


@contextmanager
def kernel_of(notebook: Path) -> Iterator[None]:
    """Watch the kernel that runs this notebook within the block. If it leaves no report, every file counts."""
    with tempfile.TemporaryDirectory() as folder:
        startup, report = Path(folder, "startup.py"), Path(folder, "files.txt")
        call = f"report_after_each_cell(get_ipython(), {str(notebook.resolve())!r}, {str(report)!r})"
        startup.write_text(f"__import__('importlib').import_module({__name__!r}).{call}", encoding="utf-8")
        os.environ["PYTHONSTARTUP"] = str(startup)  # a kernel runs this file before the first cell
        try:
            yield
        finally:
            del os.environ["PYTHONSTARTUP"]
        listed = report.read_text(encoding="utf-8").splitlines() if report.exists() else PACKAGE.rglob("*.py")
        _elsewhere.update(map(Path, listed))

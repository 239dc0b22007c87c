"""Run one job of the pipeline, and record which of the package's files it depended on. Snakemake calls this.

STAGE is a script, or a function of polyaglm.study named like binomial.menarche. Other options are passed on to it.
"""

import argparse
import os
import runpy
import sys
import threading
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from polyaglm.runtime.sources import PACKAGE
from polyaglm.study import records, watch

WATCH_SECONDS = 0.1  # between looks at the parent: far less than a new run takes to start


def _end_with(parent: int) -> None:
    """Once `parent` is gone, end this process and those that it started, such as a notebook's kernel."""
    while os.getppid() == parent:  # an orphan is given another parent
        time.sleep(WATCH_SECONDS)
    try:
        import psutil

        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
    finally:
        os._exit(1)


def _run_function(name: str) -> None:
    """A function of `jobs` writes its own outputs. Any other takes earlier results and settings, and gives a result."""
    from polyaglm.study.stage import arguments, read_result, write_result

    module, _, function = name.rpartition(".")
    stage, given = getattr(import_module(f"polyaglm.study.{module}"), function), arguments()
    if module == "jobs":
        stage(given.settings, given.inputs, given.outputs)
    else:
        write_result(given.outputs[0], stage(*map(read_result, given.inputs), **given.settings), given.settings)


def _files_used(script: Path | None) -> set[Path]:
    try:
        return watch.files(script)
    except (OSError, SyntaxError):  # a file is being edited: keep the result, and let every file count
        return set(PACKAGE.rglob("*.py"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m polyaglm.study", description=__doc__, allow_abbrev=False)
    parser.add_argument("stage", metavar="STAGE")
    parser.add_argument("--parent", type=int, help="the id of the process that started this one; they end together")
    parser.add_argument("--record", type=Path, help="where to record the files that the job depended on")
    parser.add_argument("--code", default="", help="the version of the code, to keep in the record")
    given, sys.argv[1:] = parser.parse_known_args()
    if given.parent is not None:
        threading.Thread(target=_end_with, args=[given.parent], daemon=True).start()
    at_start = records.digests()
    watch.start()
    script = Path(given.stage) if given.stage.endswith(".py") else None
    if script:
        runpy.run_path(given.stage, run_name="__main__")
    else:
        _run_function(given.stage)
    if given.record:
        records.write(given.record, given.code, _files_used(script), at_start)


if __name__ == "__main__":
    main()

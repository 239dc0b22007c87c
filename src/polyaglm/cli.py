"""The `polyaglm` command."""

import argparse
import shutil
import sys
import time
from pathlib import Path

from polyaglm.runtime.messages import listing

WORKFLOW = ("Snakefile", "config", "notebooks", "profiles", "scripts")


def _workflow_files() -> dict[Path, Path]:
    """Each file's place in a study, and where it is now: inside a wheel, or at the top of a checkout."""
    package = Path(__file__).parent
    root = package / "workflow" if (package / "workflow").is_dir() else package.parents[1]
    found = (file for name in WORKFLOW for file in [root / name, *(root / name).rglob("*")] if file.is_file())
    files = {file.relative_to(root): file for file in found}
    return {name: file for name, file in files.items() if not any(part.startswith((".", "__")) for part in name.parts)}


def init(folder: Path) -> None:
    files = _workflow_files()
    taken = {name for name in files if (folder / name).exists() or (folder / name).is_symlink()}
    taken |= {above for name in files for above in name.parents if (folder / above).is_file()}
    if taken:
        sys.exit(f"polyaglm: {folder} already holds {listing(sorted(map(str, taken)), 4)}. Nothing was written.")
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / name)
    print(f"Wrote the study to {folder}. Run `snakemake -j4` there; it needs polyaglm's `pipeline` extra.")


def compile_ahead(kinds: list[str]) -> None:
    from polyaglm.precompile import cache_folder, steps

    try:
        chosen = list(steps(kinds))
    except ValueError as error:
        sys.exit(f"polyaglm: {error}")
    if not chosen:
        sys.exit(f"polyaglm: no model that is offered combines {listing(kinds)}.")
    for name, step in chosen:
        began = time.perf_counter()
        step()
        print(f"{name:<32}{time.perf_counter() - began:6.1f} s", flush=True)
        if cache_folder() is None:
            sys.exit(
                "polyaglm: compiled code cannot be stored. Set NUMBA_CACHE_DIR to a writable folder that has room."
            )
    print(f"The compiled code is under {cache_folder()}.")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="polyaglm", description="Bayesian regression by Pólya-gamma augmentation.")
    commands = parser.add_subparsers(required=True, dest="command")
    command = commands.add_parser("init", help="write the study's workflow into a folder")
    command.add_argument("folder", type=Path, metavar="DIR")
    command = commands.add_parser("compile", help="fill the compiler's cache ahead, for an image or a cluster")
    command.add_argument(
        "kinds",
        nargs="*",
        metavar="KIND",
        help="a family such as binomial, a structure (plain, groups, smooth, sparse or process), or distribution; "
        "all by default",
    )
    return parser


def main() -> None:
    given = _parser().parse_args()
    try:
        if given.command == "init":
            init(given.folder)
        else:
            compile_ahead(given.kinds)
    except OSError as error:
        sys.exit(f"polyaglm: {error}")

"""The `polyaglm` command."""

import argparse
import shutil
import sys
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


def main() -> None:
    parser = argparse.ArgumentParser(prog="polyaglm", description="Bayesian regression by Pólya-gamma augmentation.")
    command = parser.add_subparsers(required=True, dest="command").add_parser(
        "init", help="write the study's workflow into a folder"
    )
    command.add_argument("folder", type=Path, metavar="DIR")
    try:
        init(parser.parse_args().folder)
    except OSError as error:
        sys.exit(f"polyaglm: {error}")

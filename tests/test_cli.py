"""The `polyaglm` command, and the package's names as Python and mypy see them."""

import os
import subprocess
import sys

import pytest

import polyaglm as pg
from polyaglm.cli import compile_ahead
from polyaglm.precompile import steps

COMMAND = "from polyaglm.cli import main; main()"
REAL_MODELS = """
from polyaglm.study.datasets import CASES
for name in ("pima", "menarche", "cbpp", "verbagg", "quine", "beps"):
    model = CASES[name].model()
    for fit in (model.sample(200, seed=1), model.approximate(seed=1)):
        fit.summary(), fit.predict(CASES[name].data()), fit.loo()
"""


def python(*arguments, **variables):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=os.environ | variables)


def test_after_compile_real_models_compile_nothing(tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    kinds = ["binomial", "negative_binomial", "multinomial", "plain", "groups"]
    done = python("-c", COMMAND, "compile", *kinds, **cache)
    assert "binomial, groups" in done.stdout and f"under {tmp_path}." in done.stdout, done.stderr
    done = python("-c", REAL_MODELS, **cache)
    assert done.returncode == 0 and "compiling" not in done.stderr, done.stderr


def test_every_step_runs():
    for _, step in steps():
        step()


def test_kinds_narrow_the_steps():
    def names(*kinds):
        return [name for name, _ in steps(kinds)]

    assert names("distribution") == ["distribution"]
    assert names("groups", "binomial", "distribution") == ["distribution", "binomial, groups"]
    assert set(names("binomial")) == {name for name in names() if name.startswith("binomial")}
    with pytest.raises(SystemExit, match="Did you mean 'groups'"):
        compile_ahead(["group"])


def test_compile_fails_if_nothing_can_be_stored(tmp_path):
    (tmp_path / "file").touch()
    only = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}  # no other folder to fall back on
    done = python("-c", COMMAND, "compile", "distribution", NUMBA_CACHE_DIR=str(tmp_path / "file/cache"), **only)
    assert done.returncode and "Set NUMBA_CACHE_DIR" in done.stderr


def test_names_are_imported_on_first_use():
    done = python("-c", "import sys, polyaglm as pg; pg.random_polyagamma(); print('pandas' in sys.modules)")
    assert done.stdout == "False\n", done.stderr
    assert pg.__version__[0].isdigit() and "Model" in dir(pg) and all(getattr(pg, name) for name in pg.__all__)
    assert not hasattr(pg, "Modle")


def test_mypy_sees_the_public_types(tmp_path):
    code = "import polyaglm as pg\nreveal_type(pg.Model('y ~ x', {}).sample())\nreveal_type(pg.__version__)\npg.Modle"
    (tmp_path / "user.py").write_text(code)
    command = [sys.executable, "-m", "mypy", "user.py"]
    shown = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path).stdout
    assert (
        f'Revealed type is "{pg.Fit.__module__}.Fit"' in shown and 'str"' in shown and 'no attribute "Modle"' in shown
    )

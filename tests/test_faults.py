"""When the machine lets us down: full disks, damaged files, memory limits, shared threads and old libraries."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import h5py
import pytest

import polyaglm as pg

STORED = Path(__file__).parent / "data"
PATIENCE = 600  # seconds; only a hang takes so long

# Past this limit a write fails as it does on a full disk, and setting it needs no privileges.
FILL_DISK = """
import resource
def leave_room(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
"""


def python(*parts, cwd=None, **environment):
    """Run code in a process of its own, so that a crash or a hang fails only its test."""
    command = [sys.executable, "-c", "\n".join(map(textwrap.dedent, parts))]
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def saved(tmp_path):
    pg.load(STORED / "version1_table.nc").save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def test_saving_on_a_full_disk_loses_nothing(saved):
    before = saved.read_bytes()
    code = """
        import errno, os, pytest, polyaglm as pg
        fit, size = pg.load("fit.nc"), os.path.getsize("fit.nc")
        for room in (0, 1000, size // 2, size - 1):
            leave_room(room)
            for name in ("fit.nc", "new.nc"):
                with pytest.raises(OSError, match=f"{name}.*elsewhere") as caught:
                    fit.save(name)
                assert caught.value.errno == errno.EFBIG
        leave_room(size)
        fit.save("elsewhere.nc")
        assert (pg.load("elsewhere.nc").x == fit.x).all()
    """
    python(FILL_DISK, code, cwd=saved.parent)
    assert sorted(each.name for each in saved.parent.iterdir()) == ["elsewhere.nc", "fit.nc"]
    assert saved.read_bytes() == before


def test_a_fit_with_a_zeroed_block_is_refused_or_unharmed(tmp_path):
    code = f"""
        import pickle, pathlib, numpy as np, polyaglm as pg
        def content(fit):
            return pickle.dumps([fit.x, fit.theta, fit.gaussian, fit.info, fit.spec.encoder.state()])
        path = pathlib.Path("fit.nc")
        for name in ("table", "process"):
            fit = pg.load({str(STORED)!r} + f"/version1_{{name}}.nc")
            fit.x = np.tile(fit.x, (1, 1 + 20_000 // fit.x.nbytes, 1))  # so that whole blocks lie within the draws
            fit.theta = np.resize(fit.theta, (*fit.x.shape[:2], fit.theta.shape[2]))
            fit.save(path)
            whole, right = path.read_bytes(), content(pg.load(path))
            for start in range(0, len(whole), 512):
                path.write_bytes((whole[:start] + bytes(4096) + whole[start + 4096 :])[: len(whole)])
                try:
                    assert content(pg.load(path)) == right, start
                except ValueError as error:
                    assert "damaged" in str(error), error
    """
    python(code, cwd=tmp_path)


def test_a_fit_that_lost_its_checksum_does_not_pass_for_an_older_one(saved):
    with h5py.File(saved, "r+") as stored:
        del stored.attrs["polyaglm_sha256"]
    with pytest.raises(ValueError, match="damaged"):
        pg.load(saved)


def test_a_changed_description_is_refused(saved):
    saved.write_bytes(saved.read_bytes().replace(b'"seed"', b'"seeD"'))
    with pytest.raises(ValueError, match="damaged"):
        pg.load(saved)

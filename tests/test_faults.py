"""When the machine lets us down: full disks, damaged files, memory limits, shared threads and old libraries."""

import json
import os
import subprocess
import sys
import textwrap
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import h5py
import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from threadpoolctl import threadpool_info, threadpool_limits

import polyaglm as pg
from polyaglm.runtime import limits, threads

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
            x = np.tile(fit.x, (1, 1 + 20_000 // fit.x.nbytes, 1))  # so that whole blocks lie within the draws
            theta = np.resize(fit.theta, (*x.shape[:2], fit.theta.shape[2]))
            pg.Fit(fit.spec, x, theta, fit.info, fit.gaussian).save(path)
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


DRAW = "import polyaglm as pg; print(pg.new_stream(1))"  # the least that compiles anything


def test_a_damaged_compile_cache_is_mended(tmp_path):
    def draw():
        return python(DRAW, NUMBA_CACHE_DIR=str(tmp_path))

    right = draw().stdout
    for pattern, share in [("*.nbi", 0), ("*.nbc", 0), ("*.nbi", 0.5), ("*.nbc", 0.5)]:
        (file,) = tmp_path.rglob(pattern)
        os.truncate(file, int(share * file.stat().st_size))
        done = draw()
        assert done.stdout == right and "compiling" in done.stderr and "NUMBA_CACHE_DIR" not in done.stderr
    assert "compiling" not in draw().stderr


@pytest.mark.parametrize("fault", ["full", "full after the index", "unwritable"])
def test_without_room_for_a_cache_it_runs_and_says_so_once(fault, tmp_path):
    (tmp_path / "file").touch()
    room = {"full": "leave_room(0)", "full after the index": "leave_room(3000)", "unwritable": ""}[fault]
    done = python(
        FILL_DISK,
        room,
        DRAW,
        "from polyaglm.families.negative_binomial import _with_exp; assert _with_exp(0.0) == (1, 0)",
        NUMBA_CACHE_DIR=str(tmp_path / ("cache" if room else "file/cache")),
        NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator",  # no other folder to fall back on
    )
    assert done.stdout.strip() == str(pg.new_stream(1)) and done.stderr.count("Set NUMBA_CACHE_DIR") == 1
    assert [each.name for each in tmp_path.rglob("*") if each.is_file()] == ["file"]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A folder that stands for /proc/self, on a machine with no limits until a test sets them."""
    monkeypatch.setattr(limits, "PROCESS", tmp_path)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    limits._standing_limit.cache_clear()
    yield tmp_path
    limits._standing_limit.cache_clear()


def assert_limited(size, source):
    assert limits.memory() == size and limits.has_room(size / 16) and not limits.has_room(size / 16 + 1)
    with pytest.raises(ValueError, match=rf"The draws would take 1\.6 GB, .* of memory that {source}.*Ask for fewer"):
        pg.Model.from_arrays([[1, 0], [1, 1]], [0, 1]).sample(draws=10**8, chains=1)


V1, V2 = "cgroup cgroup rw,memory", "cgroup2 cgroup2 rw"


@pytest.mark.parametrize(
    ("group", "root", "kind", "files"),
    [
        ("0::/", "/", V2, {"memory.max": 10**8}),
        ("0::/job/step", "/", V2, {"job/memory.max": 10**8, "job/step/memory.max": "max", "other/memory.max": 1}),
        ("0::/job/step", "/", V2, {"job/memory.max": 10**9, "job/step/memory.max": 10**8}),
        ("4:memory:/a/b", "/", V1, {"a/memory.limit_in_bytes": 10**8, "a/b/memory.limit_in_bytes": 2**63 - 4096}),
        ("4:memory:/docker/a\n3:cpu:/\n0::/", "/docker/a", V1, {"memory.limit_in_bytes": 10**8}),
        ("4:memory:/pod/a", "/pod/a", V1, {"memory.stat": "cache 0\nhierarchical_memory_limit 100000000"}),
    ],
)
def test_a_containers_memory_limit_holds(group, root, kind, files, machine):
    mounts = f"1 0 8:1 / / rw - ext4 /dev/sda rw\n2 1 0:3 {root} {machine}/groups rw shared:9 - {kind}"
    for name, text in {"../cgroup": group, "../mountinfo": mounts, **files}.items():
        (machine / "groups" / name).parent.mkdir(parents=True, exist_ok=True)
        (machine / "groups" / name).write_text(f"{text}\n")
    assert_limited(10**8, "this container")


@pytest.mark.parametrize("settings", [{"MEM_PER_NODE": 200}, {"MEM_PER_CPU": 50, "CPUS_ON_NODE": 4}])
def test_slurms_memory_limit_holds(settings, machine, monkeypatch):
    for name, value in settings.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert_limited(200 * 2**20, "SLURM")


def test_with_no_limit_the_machines_memory_counts(machine, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")  # the whole node
    with pytest.raises(ValueError, match="this machine has"):
        limits.check_room(1e15, "It", "Do less.")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize(("flag", "kind", "field"), [("-v", "RLIMIT_AS", "vms"), ("-d", "RLIMIT_DATA", "data")])
def test_ulimit_holds_and_counts_what_is_mapped(flag, kind, field):
    python(f"""
        import resource, numpy as np, psutil, pytest
        from polyaglm.runtime.limits import check_room, has_room, memory
        size = psutil.Process().memory_info().{field} + 400_000_000
        resource.setrlimit(resource.{kind}, (size, size))
        assert memory() == pytest.approx(400e6, rel=0.05) and has_room(20e6)
        taken = np.empty(20_000_000)
        with pytest.raises(ValueError, match="160 MB, over half of the 2.. MB of memory that `ulimit {flag}`"):
            check_room(20e6, "Another", "Do less.")
    """)


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def holding():
    with threads.serial_blas():
        yield


@pytest.mark.parametrize("takers", ["aaaa", "abab", "abba", "abcc"])
def test_blas_is_restored_in_whatever_order_threads_and_generators_leave(takers):
    """Two generators each enter and leave, the first to enter leaving first. `takers` are the threads for each step."""
    first, second, seen = holding(), holding(), []
    list(holding())  # loads SciPy's BLAS
    with ExitStack() as stack:
        pools = {name: stack.enter_context(ThreadPoolExecutor(1)) for name in "abc"}
        stack.enter_context(threadpool_limits(3, "blas"))
        for taker, generator in zip(takers, [first, second, first, second], strict=True):
            pools[taker].submit(next, generator, None).result()
            seen.append(blas_threads())
    assert seen == [{1}, {1}, {1}, {3}]


def test_a_blas_with_a_setting_for_each_thread_is_restored_in_each(monkeypatch):
    class Mkl(threading.local):
        internal_api, filepath, num_threads = "mkl", "mkl", 3

        def set_num_threads(self, count):
            self.num_threads = count

    def step(generator):
        next(generator, None)
        return library.num_threads

    library, first, second = Mkl(), holding(), holding()
    monkeypatch.setattr(threads, "_blas_libraries", lambda: [library])
    with ThreadPoolExecutor(1) as pool:
        seen = [step(first), pool.submit(step, second).result(), step(first), pool.submit(step, second).result()]
    assert seen == [1, 1, 3, 3]


SMALL_FITS = """
    import json, warnings, numpy as np, pandas as pd, polyaglm as pg
    warnings.simplefilter("error", RuntimeWarning)
    rng, n = np.random.default_rng(0), 30
    table = pd.DataFrame({"x": rng.normal(size=n), "g": rng.choice(list("abc"), n), "k": rng.poisson(3, n)})
    table["y"], found = rng.integers(0, 2, n), []
    found += list(pg.random_polyagamma([1, 1, 0.5, 2.5, 20, 900, 1e5], [0, 20, 1, 2, 3, 4, 5], random_state=0))
    found += [pg.random_polyagamma(1, 2, random_state=0)]
    for formula, family in [("y ~ x", "binomial"), ("k ~ x + (1 | g)", "negative_binomial"), ("g ~ x", "multinomial")]:
        model = pg.Model(formula, table, family)
        for fit in model.sample(draws=10, warmup=10, chains=1, seed=0), model.approximate("cavi", seed=0):
            found += list(fit.predict(table[:1]).to_numpy().ravel())
    print(json.dumps(found))
"""


def test_with_the_compiler_off_the_kernels_give_the_same_numbers_in_python():
    plain, compiled = (python(SMALL_FITS, NUMBA_DISABLE_JIT=off) for off in "10")
    assert "compiling" not in plain.stderr
    assert json.loads(plain.stdout) == pytest.approx(json.loads(compiled.stdout), rel=1e-4)


def test_our_floors_satisfy_pandas():
    """pandas refuses an optional library that is older than it likes, though installers know nothing of that."""
    from pandas.compat._optional import VERSIONS

    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for requirement in map(Requirement, project["dependencies"]):
        (floor,) = (each.version for each in requirement.specifier if each.operator == ">=")
        assert Version(floor) >= Version(VERSIONS.get(requirement.name, "0")), requirement

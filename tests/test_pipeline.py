"""The workflow in a folder of its own, on a copy of the package that the tests can edit."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from textwrap import dedent

import pandas as pd
import psutil
import pytest

import polyaglm as pg
from polyaglm.cli import init

TARGETS = ["results/primer/comparison.json", "results/site/2_gibbs.html", "results/analyses/mine/report.html"]
ENTRY = """
  mine:
    data: "data/it's mine; $(x).csv"
    formula: vote ~ `a "{b}"` + arm
    family: multinomial
    prior: {'a "{b}"': "Normal(0, 1)"}
    draws: 300
"""
DATA = "data/it's mine; $(x).csv"


class Study:
    def __init__(self, folder):
        self.folder = folder
        self.options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(folder / "src")}, "text": True}

    def command(self, *arguments):
        return [sys.executable, "-m", "snakemake", *arguments, "-j4"]

    def run(self, *arguments, fails=False):
        done = subprocess.run(self.command(*arguments), capture_output=True, **self.options)
        assert bool(done.returncode) == fails, done.stderr
        return done.stdout + done.stderr

    def pending(self):
        return set(re.findall(r"^(?:local)?rule (\w+):", self.run(*TARGETS, "-n"), re.MULTILINE))

    def read(self, name):
        return (self.folder / name).read_text(encoding="utf-8")

    @contextmanager
    def edited(self, name, old="\n", new="\n\n"):
        path, text, before = self.folder / name, self.read(name), (self.folder / name).stat()
        assert old in text
        path.write_text(text.replace(old, new, 1), encoding="utf-8")
        try:
            yield
        finally:
            path.write_text(text, encoding="utf-8")
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a study")
    init(folder)
    shutil.copytree(Path(pg.__file__).parent, folder / "src/polyaglm")
    (folder / "data").mkdir()
    rows = [(["!", "=1+1", "<b>"][i * i % 7 % 3], i % 11, ["x", "$y$"][i % 2]) for i in range(90)]
    pd.DataFrame(rows, columns=["vote", 'a "{b}"', "arm"]).to_csv(folder / DATA, index=False, sep=";")
    with open(folder / "config/config.yaml", "a", encoding="utf-8") as config:
        config.write(ENTRY)
    study = Study(folder)
    study.run(*TARGETS)
    return study


def test_a_log_names_no_source_file_but_a_changed_one(study):
    assert "src/polyaglm" not in study.run(*TARGETS, "-n", "--forceall")
    with study.edited("src/polyaglm/study/report.py"):
        assert "study/report.py@" in study.run(*TARGETS, "-n")


def test_results_without_records_are_made_again(study):
    (study.folder / ".snakemake").rename(study.folder / "aside")
    try:
        assert {"simulate", "gibbs", "analysis"} <= study.pending()
    finally:
        shutil.rmtree(study.folder / ".snakemake")
        (study.folder / "aside").rename(study.folder / ".snakemake")


def test_results_record_their_origin_and_a_second_run_does_nothing(study):
    found = json.loads(study.read(TARGETS[0]))
    assert (
        found["cavi"]["mean"][1] == pytest.approx(0.79937044)
        and {"mean", "sd"} <= found["gibbs"].keys() & found["exact"].keys()
    )
    assert found["provenance"]["settings"]["gibbs"]["seed"] == 1 and "numba" in found["provenance"]["versions"]
    assert "Nothing to be done" in study.run(*TARGETS)
    assert "data:image/png" in study.read(TARGETS[1]) and "http" not in study.read(TARGETS[1]).split("</head>")[0]


def test_an_analysis_keeps_labels_as_text(study):
    summary = pd.read_csv(study.folder / "results/analyses/mine/summary.csv", index_col=0)
    assert "'=1+1~Intercept" in summary.index
    assert summary["mean"].tolist() == pytest.approx(
        pg.load(study.folder / "results/analyses/mine/fit.nc").summary()["mean"].tolist()
    )
    report = study.read(TARGETS[2])
    assert "&lt;b&gt;" in report and "<b>" not in report and report.index("Diagnostics") < report.index("Estimates")


@pytest.mark.parametrize(
    ("edit", "rules"),
    [
        (["notebooks/2_gibbs.py"], "notebook"),
        (["src/polyaglm/study/figures.py"], "notebook"),
        (["src/polyaglm/fit/style.py"], "notebook report"),
        (["src/polyaglm/study/report.py"], "report"),
        (["src/polyaglm/model/cluster.py"], ""),
        (["src/polyaglm/study/__main__.py"], "simulate gibbs cavi verify_identities compare notebook analysis report"),
        (["scripts/compare.py"], "compare"),
        (["config/config.yaml", "tolerance: 1.0e-12", "tolerance: 1.0e-9"], "cavi compare"),
        (["config/config.yaml", "sweeps: 5000", "sweeps: 3000"], "gibbs compare notebook"),
        (["config/config.yaml", "draws: 300", "draws: 400"], "analysis report"),
        ([DATA], "analysis report"),
        (["src/polyaglm/distribution/strips.py"], "gibbs compare notebook analysis report"),
        (["src/polyaglm/inference/sites.py"], "cavi verify_identities compare analysis report"),
    ],
)
def test_an_edit_re_runs_what_depends_on_it_and_nothing_else(study, edit, rules):
    with study.edited(*edit):
        assert study.pending() == set(rules.split())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sweeps: 5000", "sweps: 5000", "Did you mean 'sweeps'"),
        ("sweeps: 5000", "sweeps: many", "primer.gibbs.sweeps"),
        ("sweeps: 5000", "sweeps: 500", "burn_in"),
        ("family: multinomial", "familly: multinomial", "Did you mean 'family'"),
    ],
)
def test_a_bad_config_is_named(study, old, new, message):
    with study.edited("config/config.yaml", old, new):
        assert message in study.run("-n", fails=True)


def test_the_scripts_run_by_hand_and_a_broken_identity_fails(study):
    def script(name):
        return subprocess.run([sys.executable, f"scripts/{name}.py"], capture_output=True, **study.options)

    assert "0.82194" in script("compare").stdout
    with study.edited("src/polyaglm/study/identities.py", "np.log(2) - log_cosh", "np.log(2.001) - log_cosh"):
        done = script("verify_identities")
    assert done.returncode and "Identities [1]" in done.stderr and done.stdout.count(" yes ") == 12


def test_after_a_kill_the_same_command_recovers_with_the_same_numbers(study):
    path, before = study.folder / "results/primer/gibbs.json", study.read("results/primer/gibbs.json")
    path.unlink()
    with study.edited(
        "src/polyaglm/study/primer_gibbs.py",
        "def gibbs(",
        f"open({str(path)!r}, 'w').close()\n__import__('time').sleep(600)\ndef gibbs(",
    ):
        run = subprocess.Popen(
            study.command("gibbs"), stderr=subprocess.DEVNULL, start_new_session=True, **study.options
        )
        try:
            while not path.exists() and run.poll() is None:
                time.sleep(0.1)
            assert "Another run" in study.run("gibbs", fails=True)
        finally:
            os.killpg(run.pid, signal.SIGKILL)
            run.wait()
    study.run("gibbs")
    assert study.read("results/primer/gibbs.json") == before


def running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    ("source", "line", "target"),
    [
        ("src/polyaglm/study/analysis.py", "def build(", "results/analyses/mine/fit.nc"),
        ("notebooks/2_gibbs.py", "import ", "results/site/2_gibbs.html"),
    ],
)
def test_jobs_and_kernels_end_when_snakemake_alone_is_killed(study, source, line, target):
    """A job that lived on would overwrite the results of the next run."""
    begun, jobs = study.folder / f"{Path(source).stem}.begun", []
    (study.folder / target).unlink()
    with study.edited(source, f"\n{line}", f"\nopen({str(begun)!r}, 'w')\n__import__('time').sleep(600)\n{line}"):
        run = subprocess.Popen(study.command(target), stderr=subprocess.DEVNULL, **study.options)
        try:
            while not begun.exists() and run.poll() is None:
                time.sleep(0.1)
            jobs = psutil.Process(run.pid).children(recursive=True)
            run.kill()
            run.wait()
            give_up = time.monotonic() + 60  # only a job that lives on takes so long
            while any(map(running, jobs)) and time.monotonic() < give_up:
                time.sleep(0.1)
            assert jobs and not any(map(running, jobs))
        finally:
            run.kill()
            for job in filter(running, jobs):
                job.kill()
    study.run(target)
    assert (study.folder / target).exists()


def test_an_edit_deep_in_compiled_code_reaches_the_results(study):
    before = json.loads(study.read("results/primer/gibbs.json"))["summary"]["sd"][0]
    with study.edited("src/polyaglm/distribution/strips.py", "return x if squeezed", "return 9 * x if squeezed"):
        study.run("gibbs")
    assert json.loads(study.read("results/primer/gibbs.json"))["summary"]["sd"][0] < before / 2
    assert "gibbs" in study.pending()  # undoing the edit is a change too


# A stage that reaches each of these files in one way only. It depends on all but `unused`.
STAGE = {
    "stage": """
        from concurrent.futures import ThreadPoolExecutor
        from polyaglm.trial import derived, effect, family, loop, unused
        from polyaglm.trial.defaults import Defaults
        from .registry import WORK

        def never_called():
            return unused.CONSTANT

        def run():
            ThreadPoolExecutor().submit(WORK).result()
            return derived.TWICE + Defaults.step + loop.loop(family.make())
        """,
    "unused": "def build(): return 1, 2\nCONSTANT, OTHER = build()",
    "effect": "import os; os.environ['TRIAL'] = '1'",
    "derived": "from polyaglm.trial.constant import ONCE\nTWICE = 2 * ONCE",
    "constant/__init__": "from polyaglm.trial.base import BASE\ndef build(): return BASE\nONCE = build()",
    "base": "BASE = 1",
    "defaults": "class Defaults: step = 1",
    "registry": "from polyaglm.trial.threaded import work as WORK",
    "threaded": "def work(): from polyaglm.trial.late import LATE; return LATE",
    "late": "LATE = 1",
    "loop": """
        from polyaglm.runtime.jit import jit
        from polyaglm.trial.callee import callee

        @jit()
        def loop(family):
            return callee(family.value())
        """,
    "callee": "from polyaglm.runtime.jit import jit\ncallee = jit(inner=True)(lambda x: x)",
    "family": """
        from typing import NamedTuple
        from numba import types
        from numba.extending import overload_method
        from polyaglm.trial import behind_method

        class Family(NamedTuple):
            x: float

        def make():
            return Family(1.0)

        @overload_method(types.BaseNamedTuple, "value")
        def value(self):
            return lambda self: self.x + behind_method.SHIFT
        """,
    "behind_method": "SHIFT = 1.0",
}


def test_a_record_holds_every_kind_of_dependency_whether_compiled_or_loaded(study):
    package = study.folder / "src/polyaglm/trial"
    (package / "constant").mkdir(parents=True)
    for name, text in (STAGE | {"__init__": ""}).items():
        (package / f"{name}.py").write_text(dedent(text))
    (study.folder / "trial.py").write_text("import polyaglm.trial.stage\npolyaglm.trial.stage.run()")
    command = [sys.executable, "-m", "polyaglm.study", "trial.py", "--record", "trial.json"]
    for compiles in (True, False):
        done = subprocess.run(command, capture_output=True, **study.options)
        assert done.returncode == 0 and ("compiling" in done.stderr) == compiles, done.stderr
        found = {name for name in json.loads(study.read("trial.json"))["files"] if name.startswith("trial/")}
        assert found == {f"trial/{name}.py" for name in STAGE if name != "unused"}


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "Snakefile").write_text("mine")
    with pytest.raises(SystemExit, match="Snakefile"):
        init(tmp_path)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("Snakefile", "mine")]

"""Every public call on a small and a large table, on every core; then import and a no-op snakemake."""

import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
from common import record, timed

import polyaglm as pg
from polyaglm.study.datasets import dataset

TABLES = {
    "189 rows s": ("MASS/birthwt", "low ~ age + lwt + C(race) + smoke", "age"),
    "254,654 rows s": (
        "AER/Fertility",
        "morekids ~ gender1 * gender2 + bs(age, df=4) + work + afam + hispanic",
        "work",
    ),
}


def calls(name, formula, variable, folder):
    dataset(name).to_csv(folder / "table.csv", index=False)
    times = {}

    def time(label, function):
        times[label], result = timed(function)
        return result

    table = time("read_table", lambda: pg.read_table(folder / "table.csv"))
    model = time("Model", lambda: pg.Model(formula, table))
    fit, quick = time("sample", lambda: model.sample(seed=0)), time("approximate", lambda: model.approximate(seed=0))
    for label, function in {
        "approximate, cavi": lambda: model.approximate("cavi"),
        "approximate, svi": lambda: model.approximate("svi", seed=0),
        "sample_prior": model.sample_prior,
        "summary": fit.summary,
        "draws": fit.draws,
        "predict, sampled": lambda: fit.predict(table),
        "predict, Gaussian": lambda: quick.predict(table),
        "predict, one row": lambda: fit.predict(table.iloc[:1]),
        "simulate, 100 draws": lambda: fit.simulate(draws=100),
        "effects": fit.effects,
        "loo": fit.loo,
        "plot.forest": fit.plot.forest,
        "plot.effect": lambda: fit.plot.effect(variable),
        "plot.calibration": fit.plot.calibration,
        "to_arviz": fit.to_arviz,
        "save": lambda: fit.save(folder / "fit.nc"),
        "load": lambda: pg.load(folder / "fit.nc"),
    }.items():
        time(label, function)
    plt.close("all")
    return times


def process(*arguments):
    command = [sys.executable, *arguments]
    return min(timed(lambda: subprocess.run(command, cwd="..", check=True, capture_output=True))[0] for _ in range(2))


if __name__ == "__main__":
    plt.switch_backend("agg")
    with tempfile.TemporaryDirectory() as folder:
        calls(*TABLES["189 rows s"], Path(folder))
        found = {size: calls(*case, Path(folder)) for size, case in TABLES.items()}
    record("calls", [{"call": label} | {size: found[size][label] for size in found} for label in found["189 rows s"]])
    commands = {
        "import polyaglm": ["-c", "import polyaglm"],
        "import, and one draw": ["-c", "import polyaglm; polyaglm.random_polyagamma()"],
        "import, and reach Model": ["-c", "import polyaglm; polyaglm.Model"],
        "snakemake with nothing to do": ["-m", "snakemake", "-j4"],
    }
    record("imports", [{"new process": label, "seconds": process(*command)} for label, command in commands.items()])

"""Every public call on a small and two large tables, on every core; then import."""

import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
from common import record, timed

import polyaglm as pg
from polyaglm.estimators import LogisticClassifier
from polyaglm.study.datasets import dataset

# For each: the data set, the formula, two numeric columns and a grouping.
TABLES = {
    "189 rows s": ("MASS/birthwt", "low ~ age + lwt + C(race) + smoke", ["age", "lwt"], "ftv"),
    "254,654 rows s": (
        "AER/Fertility",
        "morekids ~ gender1 * gender2 + bs(age, df=4) + work + afam + hispanic",
        ["work", "age"],
        "age",
    ),
    "53,940 rows s": (
        "ggplot2/diamonds",
        "I(cut == 'Ideal') ~ log(price) + depth + table + color",
        ["depth", "table"],
        "clarity",
    ),
}


def calls(name, formula, numbers, group, folder):
    dataset(name).to_csv(folder / "table.csv", index=False)
    times, variable = {}, numbers[0]

    def time(label, function):
        times[label], result = timed(function)
        return result

    table = time("read_table", lambda: pg.read_table(folder / "table.csv"))
    model = time("Model", lambda: pg.Model(formula, table))
    fit, quick = time("sample", lambda: model.sample(seed=0)), time("approximate", lambda: model.approximate(seed=0))
    grouped = time("Model and sample, grouped", lambda: pg.Model(f"{formula} + (1 | {group})", table).sample(seed=0))
    X, y = table[numbers].to_numpy(float), model.training.outcome.events[0]
    law = pg.PolyaGamma(1, X[:, 0] / X[:, 0].std())
    omega = time("random_polyagamma", lambda: pg.random_polyagamma(1, X[:, 0] / X[:, 0].std()))
    for label, function in {
        "PolyaGamma.logpdf": lambda: law.logpdf(omega),
        "PolyaGamma.cdf": lambda: law.cdf(omega),
        "PolyaGamma.ppf": lambda: law.ppf(0.9),
        "gaussian_update": lambda: pg.gaussian_update(X, omega, y - 0.5, pg.Normal(0, 1)).draw(),
        "from_arrays": lambda: pg.Model.from_arrays(X, y),
        "GaussianProcess and approximate": lambda: pg.GaussianProcess(X, y).approximate(seed=0),
        "LogisticClassifier": lambda: LogisticClassifier().fit(X, y).predict_proba(X),
        "sample, gibbs": lambda: model.sample(seed=0, method="gibbs"),
        "approximate, cavi": lambda: model.approximate("cavi"),
        "approximate, svi": lambda: model.approximate("svi", seed=0),
        "sample_prior": model.sample_prior,
        "summary": fit.summary,
        "group_effects": grouped.group_effects,
        "draws": fit.draws,
        "predict, sampled": lambda: fit.predict(table),
        "predict, Gaussian": lambda: quick.predict(table),
        "predict, outcome": lambda: fit.predict(table, kind="outcome"),
        "predict, one row": lambda: fit.predict(table.iloc[:1]),
        "simulate, 100 draws": lambda: fit.simulate(draws=100),
        "effects": fit.effects,
        "effect": lambda: fit.effect(variable),
        "contrast": lambda: fit.contrast(variable, *X[:2, 0]),
        "loo": fit.loo,
        "compare": lambda: pg.compare([fit, grouped]),
        "plot.forest": fit.plot.forest,
        "plot.effect": lambda: fit.plot.effect(variable),
        "plot.calibration": fit.plot.calibration,
        "plot.rootogram": fit.plot.rootogram,
        "plot.shrinkage": grouped.plot.shrinkage,
        "plot.trace": fit.plot.trace,
        "to_arviz": fit.to_arviz,
        "save": lambda: fit.save(folder / "fit.nc"),
        "load": lambda: pg.load(folder / "fit.nc"),
    }.items():
        time(label, function)
    plt.close("all")
    return times


def process(*arguments):
    command = [sys.executable, *arguments]
    return min(timed(lambda: subprocess.run(command, check=True, capture_output=True))[0] for _ in range(2))


if __name__ == "__main__":
    plt.switch_backend("agg")
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(2):  # the first round compiles and imports
            found = {size: calls(*case, Path(folder)) for size, case in TABLES.items()}
    record("calls", [{"call": label} | {size: found[size][label] for size in found} for label in found["189 rows s"]])
    commands = {
        "import polyaglm": ["-c", "import polyaglm"],
        "import, and one draw": ["-c", "import polyaglm; polyaglm.random_polyagamma()"],
        "import, and reach Model": ["-c", "import polyaglm; polyaglm.Model"],
    }
    record("imports", [{"new process": label, "seconds": process(*command)} for label, command in commands.items()])

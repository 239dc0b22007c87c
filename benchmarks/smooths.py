"""Held-out log loss of models with smooth terms, beside mgcv's `gam(method="REML")`. It needs `Rscript` with mgcv.

Both sides get the same raw columns, the same folds and their own defaults. polyaglm is scored by its posterior
predictive distribution, and mgcv at its estimates. Times are the processor's seconds for one fit, from the data frame,
averaged over the folds.
"""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import record
from scipy import special, stats

import polyaglm as pg
from polyaglm.fit.predictor import Predictor
from polyaglm.study.datasets import dataset

FOLDS, METHODS = 5, ("sample", "approximate")
MGCV = """
suppressMessages(library(mgcv))
given <- commandArgs(trailingOnly = TRUE)
table <- read.csv(given[1], stringsAsFactors = TRUE)
formula <- as.formula(given[2])
fit_to <- function(rows) switch(given[3],
    binomial = gam(formula, binomial(), rows, method = "REML"),
    poisson = gam(formula, poisson(), rows, method = "REML"),
    negative_binomial = gam(formula, nb(), rows, method = "REML"),
    multinomial = gam(c(formula, rep(c(formula[-2]), max(rows$y) - 1)), multinom(max(rows$y)), rows, method = "REML"))
invisible(fit_to(table[table$fold != 0, ]))
found <- data.frame(loss = numeric(nrow(table)), seconds = 0)
for (fold in unique(table$fold)) {
    held <- table$fold == fold
    found$seconds[held] <- sum(system.time(fit <- fit_to(table[!held, ]))[c("user.self", "sys.self")])
    y <- table$y[held]
    mean <- predict(fit, table[held, ], type = "response")
    found$loss[held] <- -switch(given[3],
        binomial = dbinom(y, 1, mean, log = TRUE),
        poisson = dpois(y, mean, log = TRUE),
        negative_binomial = dnbinom(y, fit$family$getTheta(TRUE), mu = mean, log = TRUE),
        multinomial = log(mean[cbind(seq_along(y), y + 1)]))
}
write.csv(found, given[1], row.names = FALSE)
"""


class Case(NamedTuple):
    data: str
    response: str
    terms: str
    family: str = "binomial"


CASES = [
    Case("carData/Wells", "switch", "s(arsenic) + s(distance) + education"),
    Case("ISLR/Wage", "health_ins", "s(age) + s(wage) + year + jobclass"),
    Case("AER/SwissLabor", "participation", "s(age) + s(income) + youngkids + foreign"),
    Case("survival/flchain", "death", "sex + s(age, by=sex) + s(kappa)"),
    Case("datasets/quakes", "stations", "s(mag) + s(depth)", "poisson"),
    Case("AER/NMES1988", "visits", "s(age) + s(income) + s(school) + health + chronic", "negative_binomial"),
    Case("carData/BEPS", "vote", "s(age) + s(Europe) + Blair + Hague", "multinomial"),
]


def table_of(case):
    """With the response as `y`, its labels by number, and each row's `fold`."""
    table = dataset(case.data)
    y = table[case.response]
    y = pd.factorize(y, sort=True)[0] if case.family in ("binomial", "multinomial") else y
    return table.assign(y=y, fold=np.random.default_rng(0).permutation(len(table)) % FOLDS)


def mgcv(case, table):
    """Each row's held-out loss, and the seconds of a fit."""
    with tempfile.TemporaryDirectory() as folder:
        script, file = Path(folder) / "gam.R", Path(folder) / "table.csv"
        script.write_text(MGCV)
        table.to_csv(file, index=False)
        subprocess.run(["Rscript", script, file, f"y ~ {case.terms}", case.family], check=True)
        found = pd.read_csv(file)
    return found["loss"].to_numpy(), found["seconds"].mean()


def losses(case, fit, held):
    y = held["y"].to_numpy()
    if case.family in ("binomial", "multinomial"):
        p = fit.predict(held)["mean"].to_numpy()
        return -np.log((p if p.ndim == 2 else np.column_stack([1 - p, p]))[np.arange(len(y)), y])
    mean = Predictor(fit.stacked).mean(fit.spec.encoder.encode(held)).reshape(len(y), -1)
    if case.family == "poisson":
        each = stats.poisson.logpmf(y[:, None], mean)
    else:
        shape = fit.draws()["dispersion"].to_numpy()
        each = stats.nbinom.logpmf(y[:, None], shape, shape / (shape + mean))
    return np.log(each.shape[1]) - special.logsumexp(each, axis=1)


def ours(case, table, method):
    def fit_to(rows):
        return getattr(pg.Model(f"y ~ {case.terms}", rows, case.family), method)(seed=0)

    fit_to(table.sample(300, random_state=0))  # loads the compiled code
    loss, times = np.empty(len(table)), []
    for fold in range(FOLDS):
        held = (table["fold"] == fold).to_numpy()
        start = time.process_time()
        fit = fit_to(table[~held])
        times.append(time.process_time() - start)
        loss[held] = losses(case, fit, table[held])
    return loss, np.mean(times)


def compare(case):
    table = table_of(case)
    theirs, seconds = mgcv(case, table)
    found = {"data": case.data, "formula": f"`{case.response} ~ {case.terms}`", "family": case.family}
    found |= {"rows": f"{len(table):,}", "mgcv's loss": theirs.mean()}
    times = {"mgcv (s)": seconds}
    for method in METHODS:
        loss, times[f"{method} (s)"] = ours(case, table, method)
        found[f"{method} − mgcv"] = (loss - theirs).mean()
        if method == "sample":
            found["its standard error"] = stats.sem(loss - theirs)
    return found | times


if __name__ == "__main__":
    if not shutil.which("Rscript"):
        raise SystemExit("This benchmark needs Rscript, with mgcv, on the PATH.")
    record("smooths", [compare(case) for case in CASES])

"""Real tables in their raw units, with default priors, beside statsmodels' maximum likelihood.

The gap is the largest difference of a row's linear predictor, in that row's standard errors. Both sides get the same
formula; statsmodels' columns are built by formulaic and made orthonormal, since raw powers would defeat its solver.
"""

import warnings
from typing import NamedTuple

import formulaic
import numpy as np
import pandas as pd
import statsmodels.api as sm
from common import record

import polyaglm as pg
from polyaglm.data.formula import parse
from polyaglm.study.datasets import dataset

COUNTS = "negative_binomial"
LARGE, FLAT = 0.3, pg.Normal(0, 1000)


class Case(NamedTuple):
    data: str
    formula: str
    family: str = "binomial"
    trials: str | None = None
    exposure: str | None = None


CASES = [
    Case("carData/Arrests", "I(released == 'Yes') ~ colour * year + colour * age + employed + citizen + checks"),
    Case("carData/Wells", "I(switch == 'yes') ~ arsenic * distance + I(distance ** 2) + education"),
    Case("carData/Mroz", "I(lfp == 'yes') ~ k5 + age + I(age ** 2) + wc * inc + lwg"),
    Case("carData/Cowles", "I(volunteer == 'yes') ~ neuroticism * extraversion + sex"),
    Case("carData/TitanicSurvival", "I(survived == 'yes') ~ 0 + passengerClass * sex + sex * age"),
    Case("carData/Chile", "I(vote == 'Y') ~ region + log(population) * sex + age + income + I(income ** 2)"),
    Case("carData/GSSvocab", "I(vocab > 6) ~ year * nativeBorn + I(year ** 2) + age + I(age ** 2) + educ"),
    Case("ISLR/Default", "I(default == 'Yes') ~ student * balance + income"),
    Case("ISLR/Wage", "I(health_ins == '1. Yes') ~ year * jobclass + age + I(age ** 2) + I(age ** 3) + log(wage)"),
    Case("ISLR/Weekly", "I(Direction == 'Up') ~ Year + I(Year ** 2) + I(Year ** 3) + Lag2 * Volume"),
    Case("ISLR/OJ", "I(Purchase == 'CH') ~ WeekofPurchase * Store7 + PriceCH * PriceMM + LoyalCH"),
    Case("AER/SwissLabor", "I(participation == 'yes') ~ income * foreign + age + I(age ** 2) + youngkids"),
    Case("AER/HMDA", "I(deny == 'yes') ~ afam * lvrat + pirat + I(lvrat ** 2) + phist + unemp"),
    Case("AER/Fertility", "I(morekids == 'yes') ~ gender1 * gender2 + age * afam + I(age ** 2) + work"),
    Case("AER/HealthInsurance", "I(insurance == 'yes') ~ 0 + region + age * married + I(age ** 2) + family"),
    Case("AER/CPSSW9204", "I(earnings > 20) ~ year * degree * gender + age + I(age ** 2)"),
    Case("stevedata/gss_wages", "I(realrinc > 30000) ~ year * gender + I(year ** 2) + age + I(age ** 2) + prestg10"),
    Case("stevedata/gss_abortion", "abany ~ year * sex + I(year ** 2) + I(year ** 3) + educ * year + age"),
    Case("ggplot2/diamonds", "I(cut == 'Ideal') ~ depth * table + I(depth ** 2) + log(price) * color"),
    Case("nycflights13/flights", "I(arr_delay > 15) ~ origin * date + I(date ** 2) + sched_dep_time + log(distance)"),
    Case("dslabs/movielens", "I(rating >= 4) ~ year * timestamp + I(timestamp ** 2) + I(year ** 2)"),
    Case("survival/flchain", "death ~ age * sex + I(age ** 2) + sample_yr * log(kappa)"),
    Case("survival/rotterdam", "death ~ year * hormon + age + I(age ** 2) + log(nodes + 1) + pgr"),
    Case("MASS/birthwt", "low ~ age * smoke + lwt + C(race) + ht"),
    Case("MASS/menarche", "Menarche ~ Age + I(Age ** 2) + I(Age ** 3)", trials="Total"),
    Case("boot/downs.bc", "r ~ age + I(age ** 2) + I(age ** 3)", trials="m"),
    Case("AER/Fatalities", "fatal ~ 0 + state + year + I(year ** 2) + beertax + income", COUNTS, exposure="pop"),
    Case("AER/NMES1988", "visits ~ age * gender + I(age ** 2) + health + chronic + income", COUNTS),
    Case("AER/DoctorVisits", "visits ~ age * gender + income + I(income ** 2) + illness + reduced", COUNTS),
    Case("AER/Medicaid1986", "visits ~ age * program + income + health1 + school", COUNTS, exposure="exposure"),
    Case("AER/Guns", "prisoners ~ year * law + I(year ** 2) + income + log(density)", COUNTS),
    Case("MASS/Insurance", "Claims ~ 0 + C(District) + Group + Age", COUNTS, exposure="Holders"),
    Case("MASS/epil", "y ~ log(base) * trt + age + period", COUNTS),
    Case("lme4/grouseticks", "TICKS ~ YEAR * HEIGHT + I(YEAR ** 2)", COUNTS),
    Case("dslabs/us_contagious_diseases", "count ~ disease * year + I(year ** 2)", COUNTS, exposure="population"),
    Case("mosaicData/Births78", "births ~ 0 + wday + date + I(date ** 2) + I(date ** 3)", COUNTS),
    Case("carData/BEPS", "vote ~ Europe * political_knowledge + age + I(age ** 2) + Blair + Hague", "multinomial"),
    Case("carData/GSSvocab", "educGroup ~ year * gender + I(year ** 2) + age", "multinomial"),
]


def table_of(case):
    """Complete rows, with dates as dates and names that formulaic can read."""
    table = dataset(case.data).rename(columns=lambda name: name.replace(".", "_"))
    if "date" in case.formula:
        table["date"] = pd.to_datetime(table["date"] if "date" in table else table[["year", "month", "day"]])
    model = pg.Model(formula_of(case), table, case.family, case.trials, missing="drop")
    return table.loc[model.training.table.index], model


def formula_of(case):
    return case.formula + (f" + offset(log({case.exposure}))" if case.exposure else "")


def arrays(case, table):
    """X with orthogonal columns of mean square 1, the response, and the offset."""
    if "date" in case.formula:
        table = table.assign(date=(table["date"] - pd.Timestamp(0)) / pd.Timedelta(days=1))
    response, right = parse(case.formula, [], [], {}).response, case.formula.partition("~")[2]
    X = formulaic.model_matrix(right, table, context={}).to_numpy(float)
    X = np.linalg.qr(X / np.abs(X).max(axis=0))[0] * np.sqrt(len(X))
    return X, table.eval(response.removeprefix("I")), np.log(table[case.exposure]) if case.exposure else 0 * X[:, 0]


def maximum_likelihood(case, table):
    """Each row's linear predictors and their standard errors, (n, outputs)."""
    X, y, offset = arrays(case, table)
    if case.family == "multinomial":
        fit = sm.MNLogit(pd.Categorical(y).codes, X).fit(disp=False, maxiter=200)
    elif case.family == COUNTS:
        start = sm.GLM(y, X, sm.families.NegativeBinomial(alpha=0.1), offset=offset).fit(maxiter=500).params
        rough = sm.NegativeBinomial(y, X, offset=offset).fit(np.r_[start, 0.1], "bfgs", 2000, disp=False)
        fit = sm.NegativeBinomial(y, X, offset=offset).fit(rough.params, "newton", 100, disp=False)
    else:
        y = np.column_stack([y, table[case.trials] - y]) if case.trials else y.astype(float)
        fit = sm.GLM(y, X, sm.families.Binomial()).fit()
    p, cov = X.shape[1], np.asarray(fit.cov_params())
    beta = np.asarray(fit.params).reshape(len(fit.params), -1)[:p]
    blocks = [cov[k * p : (k + 1) * p, k * p : (k + 1) * p] for k in range(beta.shape[1])]
    return X @ beta + np.asarray(offset)[:, None], np.sqrt([((X @ each) * X).sum(axis=1) for each in blocks]).T


def link(fit):
    return fit.predict(kind="link")["mean"].to_numpy().reshape(fit.spec.rows, -1)


def compare(case):
    """Where the gap is large, a long run under a flat prior shows how much of it the default prior causes."""
    table, model = table_of(case)
    eta, error = maximum_likelihood(case, table)
    gaps = np.abs(link(model.approximate(seed=0)) - eta) / error
    found = {"rows": f"{len(table):,}", "largest gap": gaps.max(), "mean gap": gaps.mean()}
    if gaps.max() > LARGE:
        X, y, offset = arrays(case, table)
        flat = pg.Model.from_arrays(X, y, case.family, case.trials and table[case.trials], offset, prior=FLAT)
        ours, theirs = (link(each.sample(10_000, seed=0)) for each in (model, flat))
        found["largest gap from a flat prior's posterior"] = (np.abs(ours - theirs) / error).max()
    return {"data": case.data, "formula": f"`{formula_of(case)}`"} | found


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # statsmodels' first steps overflow
    record("agreement", [compare(case) for case in CASES])

# %% [markdown]
# # VI. Groups, counts and classes
#
# Three real studies: disease in cattle herds, absence from school, and a general election. Each needs a new model, and
# none needs a new sampler.
#
# All three likelihoods have the form $\kappa\psi - b\log(2\cosh(\psi/2))$ plus a constant, so all get
# $\omega \sim \mathrm{PG}(b, \psi)$ and the Gaussian update of Part II.
#
# | Likelihood | $b$ | $\kappa$ | Added to $\psi$ |
# |---|---|---|---|
# | $y$ events in $m$ trials | $m$ | $y - m/2$ | |
# | Negative binomial count $y$ | $y + r$ | $(y - r)/2$ | $-\log r$ |
# | Class $k$, given the other classes | $1$ | $y_k - 1/2$ | $-\log\sum_{j \ne k} e^{f_j}$ |
#
# ## Herds
#
# `lme4/cbpp` counts new cases of a lung disease in Ethiopian cattle, by herd and period. Animals in a herd share a
# risk, so each herd gets its own intercept $u_j \sim \mathcal N(0, s^2)$. Given $\omega$, the effects are just more
# Gaussian coefficients. The sd $s$ is harder: near zero it traps the effects, and they trap it. The sampler therefore
# updates it twice, once with $u$ held fixed and once with $u/s$ held fixed.

# %%
import pandas as pd

from polyaglm.fit.loading import load
from polyaglm.study.figures import RESULTS, say, show
from polyaglm.study.studies import study_model

model = study_model("cbpp")
herds = load(RESULTS / "studies/cbpp.nc", model)
print(model)
show(herds.summary())
odds = herds.summary(exponentiate=True).loc["period[T.4]"]
say(f"""Within a herd, the odds of disease in the last period are {odds["mean"]:.2f} times those in the first (95% interval
{odds["lower"]:.2f} to {odds["upper"]:.2f}). The model pulls each herd's own rate towards the rest, and pulls hardest
where there are fewest animals.""")
herds.plot.shrinkage()

# %% [markdown]
# "The risk in period 1" can now mean three things: in a herd that we know, in a typical herd with $u = 0$, or in a
# herd that we have never seen. The last must allow for how much herds differ.

# %%
row = {"period": 1, "herd": 1}
kinds = {"herd 1": "known", "a typical herd": "typical", "a new herd": "new"}
show(pd.DataFrame({label: herds.predict(row, groups=kind).iloc[0] for label, kind in kinds.items()}).T)

# %% [markdown]
# ## Absences
#
# `MASS/quine` records the days that children in rural New South Wales were absent from school. The counts vary far
# more than a Poisson distribution allows. The negative binomial has variance $\mu + \mu^2/r$, and its likelihood is
# logistic in $\psi = \log\mu - \log r$. Its shape $y + r$ is not a whole number, so this model needs exact draws for
# every real shape.

# %%
absences = load(RESULTS / "studies/quine.nc", study_model("quine"))
table = absences.summary(exponentiate=True)
show(table.iloc[:, :4])
r, mean = table.loc["dispersion", "mean"], absences.predict()["mean"].mean()
say(f"""The coefficients are shown as rate ratios. With r near {r:.2f}, a child who is expected to miss {mean:.0f} days has
a variance {1 + mean / r:.0f} times the Poisson one. A rootogram checks the shape of the counts: the top of each bar
should lie within the model's range.""")
absences.plot.rootogram()

# %% [markdown]
# ## Votes
#
# `carData/BEPS` holds the party that each respondent to the British Election Panel Study chose, with their ratings of
# the leaders and their attitude to Europe. Under the softmax, class $k$ against all the rest is a logistic regression
# whose offset depends on the other classes. Visiting the classes in turn is therefore an exact Gibbs sampler.
#
# Coefficients compare each party with the first, the Conservatives.

# %%
votes = load(RESULTS / "studies/beps.nc", study_model("beps"))
votes.plot.forest()

# %% [markdown]
# Such coefficients are hard to read, because one party's gain is spread over the others. Probabilities are plainer.
# Give everyone the same attitude to Europe, from 1 (warm) to 11 (sceptical), and average their predictions:

# %%
change = votes.contrast("Europe", 11, 1).loc["difference", "mean"]
say(
    "From one end of the scale to the other, the shares change by "
    + ", ".join(f"{100 * v:+.0f} points ({k})" for k, v in change.items())
    + "."
)
votes.plot.effect("Europe")

# %% [markdown]
# Finally, when the model says 30%, does it happen three times in ten? The bars show the range that it expects.

# %%
loo = votes.loo()
say(
    f"The leave-one-out log score is {loo.elpd:.0f} (standard error {loo.se:.0f}), with {loo.p_loo:.1f} effective parameters."
)
votes.plot.calibration()

# %% [markdown]
# # IV. Binomial rows
#
# Grouped counts need one Pólya-gamma variable for each row, not for each trial. Here are cases small enough to check
# by hand, the mistakes that people make, and two real data sets.
#
# ## From one trial to many
#
# For $y$ events in $m$ trials, the identity of Part I with $a = y$ and $b = m$ gives
#
# $$\binom my \frac{e^{y\psi}}{(1 + e^\psi)^m} = \binom my\, 2^{-m}\, e^{\kappa\psi} \cosh^{-m}(\psi/2),
# \qquad \kappa = y - \frac m2.$$
#
# Only two things change in the sampler: $\kappa$, and the shape in $\omega \mid \beta \sim \mathrm{PG}(m, \psi)$. With
# three events in four trials, $\kappa = 1$, and the likelihood is $e^{\psi}\cosh^{-4}(\psi/2)/16$ times its binomial
# coefficient. With two in six, $\kappa = -1$ and $\omega \sim \mathrm{PG}(6, \psi)$. An offset $o$, so that
# $\psi = X\beta + o$, moves into the linear term:
#
# $$Q = P_0 + X^\top \mathrm{diag}(\omega) X, \qquad h = P_0 m_0 + X^\top(\kappa - \omega \circ o).$$
#
# ## Worked cases
#
# Each column is one Gaussian update with a zero prior mean, for weights $\omega$ that are given. In the first,
# $Q = \tfrac14 + 0.8 + 0.5$ and $h = 2 - 1$. Try the others before you look.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from polyaglm.fit.style import BLUE, ORANGE
from polyaglm.study.figures import band, result, say, show

mistakes, menarche, nodal = result("binomial/mistakes"), result("binomial/menarche"), result("binomial/nodal")
cases = pd.DataFrame(mistakes["worked"], ["case 1", "case 2", "case 3"]).T
show(cases.map(lambda value: str(np.round(value, 4).tolist())))

# %% [markdown]
# ## The classic mistakes
#
# A wrong Gibbs sampler does not crash. It converges, with healthy diagnostics, to the wrong answer. Only a judge from
# outside can tell, so here is a model with one coefficient, whose posterior can simply be plotted.
#
# - **Precision taken for covariance.** The update gives $Q$, and the draw needs $Q^{-1}$. The error hides when $Q$ is
#   near one, as in small tests, and grows with the data.
# - **$\omega$ drawn with tilt 0.** $\mathrm{PG}(m, 0)$ is the *prior* of $\omega$. Its draws are too large wherever
#   $\psi$ is far from zero, so $\beta$ is pulled towards zero and its spread is wrong.
# - **Zero-trial rows left in.** Such a row has likelihood one, and $\omega = 0$. Samplers refuse the shape 0, and
#   the usual patch is to raise it to 1. That invents half an event and half a non-event for each row.

# %%
beta = np.linspace(-2, 6, 321)
log_density = mistakes["events"].sum() * beta - mistakes["trials"].sum() * np.logaddexp(0, beta)
density = np.exp(log_density - 0.5 * (beta / mistakes["prior_sd"]) ** 2)
figure, grid = plt.subplots(2, 2, figsize=(7.4, 4), sharex=True, sharey=True)
for axes, (name, chain) in zip(grid.flat, mistakes["chains"].items(), strict=True):
    axes.hist(chain, beta[::6], density=True, color=BLUE if name == "none" else ORANGE, alpha=0.5)
    axes.plot(beta, density / np.trapezoid(density, beta), color="black")
    axes.set(title="a correct sampler" if name == "none" else name, yticks=[])
figure.supxlabel("β; the black curve is the exact posterior", fontsize=9)
rows = {name: [chain.mean(), chain.std()] for name, chain in mistakes["chains"].items()}
rows = {
    "exact posterior": [mistakes["exact"]["mean"][0], mistakes["exact"]["sd"][0]],
    "no mistake": rows.pop("none"),
} | rows
show(pd.DataFrame(rows, ["mean", "sd"]).T)

# %% [markdown]
# ## Real counts: age at menarche
#
# Milicer and Szczotka asked Warsaw girls in 25 age groups whether they had reached menarche (`MASS/menarche`).

# %%
table = pd.DataFrame(menarche["data"])
figure, axes = plt.subplots()
band(axes, menarche["curve"]["Age"], menarche["curve"], BLUE, "mean and 95% band")
axes.scatter(table["Age"], table["Menarche"] / table["Total"], table["Total"] / 6, "black", label="area shows trials")
axes.set(xlabel="age in years", ylabel="share past menarche")
axes.legend(markerscale=0.5)
summary = pd.DataFrame(menarche["summary"]).T
say(f"The {table['Total'].sum():,} girls need {len(table)} Pólya-gamma draws in each sweep.")
show(summary)

# %% [markdown]
# ## Chain diagnostics, and a fourth mistake
#
# Each sweep starts from the last, so the draws are correlated. **Treating them as independent** gives error bars that
# are too small. With autocorrelations $\rho_k$, $N$ draws are worth $\mathrm{ESS} = N/(1 + 2\sum_k \rho_k)$ independent
# ones, and the Monte Carlo error of a mean is $\mathrm{sd}/\sqrt{\mathrm{ESS}}$. $\hat R$ compares the spread between
# chains with the spread within them, and should be below 1.01.

# %%
slope = menarche["draws"][:, :, 1]
centred, lags = slope - slope.mean(), np.arange(41)
figure, (left, right) = plt.subplots(1, 2, figsize=(7.4, 2.5), width_ratios=(3, 2))
left.plot(slope[:, :400].T, lw=0.6)
left.set(xlabel="draw", ylabel="slope of age", title="The start of each chain")
right.bar(lags, [(centred[:, k:] * centred[:, : slope.shape[1] - k]).mean() / centred.var() for k in lags])
right.set(xlabel="lag", title="Autocorrelation")
age = summary.loc["Age"]
say(f"""The {slope.size:,} draws of the slope are worth {age["ess_bulk"]:.0f}. Its Monte Carlo error is {age["mcse"]:.4f},
which is {age["mcse"] / (age["sd"] / np.sqrt(slope.size)):.1f} times what independence would suggest. The chain is slow
because most of these trials have a probability near 0 or 1; Part V explains why.""")

# %% [markdown]
# ## A published benchmark
#
# Polson, Scott and Windle (2013) report effective sample sizes for this sampler on 53 prostate cancer patients
# (`boot/nodal`). Every correct implementation is the same Markov chain, so it should reproduce them, up to noise and
# the choice of estimator.

# %%
show(
    pd.DataFrame({"this run": nodal["ess"], "published": nodal["published"]}).T.rename_axis(
        columns="ESS in 10,000 draws"
    )
)

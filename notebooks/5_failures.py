# %% [markdown]
# # V. Where the textbook algorithms fail
#
# With rare events or separated data, Gibbs crawls and CAVI's intervals collapse. Both have the same cause, and it
# suggests the cures that the library uses by default.
#
# ## One cause
#
# Given $\omega$, a row has precision $\omega$, with mean $\lambda(\psi)$. What it really tells us about $\psi$ is the
# curvature of its log-likelihood, $\sigma(\psi)\sigma(-\psi)$. Their ratio is
#
# $$\frac{\sigma(\psi)\sigma(-\psi)}{\lambda(\psi)} = \frac{\psi}{\sinh\psi}.$$
#
# At even odds it is one. Far from even odds the curvature vanishes exponentially, while the weight falls only like
# $1/|\psi|$. The conditional $p(\beta \mid \omega)$ is then much narrower than the posterior. A Gibbs sweep can only
# step as far as that conditional is wide, and CAVI reports that width as if it were the posterior's.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from polyaglm.distribution.moments import lam
from polyaglm.fit.style import BLUE, GREEN, ORANGE
from polyaglm.study.figures import ellipse, result, say, show

found = result("failures/failures")
psi = np.linspace(-9, 9, 181)
figure, axes = plt.subplots(figsize=(7.4, 2.5))
axes.semilogy(psi, lam(psi), color=ORANGE, label=r"the weight $\lambda(\psi)$")
axes.semilogy(psi, 0.25 / np.cosh(psi / 2) ** 2, color=BLUE, label=r"the curvature $\sigma(\psi)\sigma(-\psi)$")
axes.set(xlabel=r"$\psi$")
_ = axes.legend()

# %% [markdown]
# ## The cures
#
# **For sampling,** move $\beta$ with $\omega$ integrated out, and draw $\omega$ afresh before using it again. The
# simplest such move is random-walk Metropolis. It ignores $\omega$, so rare events do not slow it, but it is never
# fast, and its efficiency falls as one over the number of coefficients.
#
# A Hamiltonian move uses gradients to travel far. Change coordinates so that a Gaussian approximation becomes a
# standard normal. Under that Gaussian, the motion of position $z$ and momentum $p$ is a rotation,
#
# $$z(t) = z\cos t + p\sin t,$$
#
# and a quarter turn swaps $z$ for the fresh random $p$: an independent draw. The true posterior differs a little, so
# we apply the *difference* of the gradients as a few kicks, and accept or reject as Metropolis would. The default
# `sample()` uses this move, with a Pólya-gamma sweep now and then, which is never rejected and so cannot stick.
#
# **For approximation,** keep the Gaussian and drop the bound. With $f_i \sim \mathcal N(m_i, v_i)$ under $q$, the best
# Gaussian has the same update as CAVI, with the *expected curvature* as the weight:
#
# $$\Sigma^{-1} = P_0 + X^\top \mathrm{diag}\big(\mathrm E\,\sigma'(f_i)\big) X.$$
#
# The default `approximate()` fits this, tests whether a Gaussian is enough, and runs the sampler briefly if not.
#
# ## As events become rare

# %%
rare = found["rare"]
events = [case["events"] for case in rare]
colours = {"Gibbs": ORANGE, "CAVI": ORANGE, "default": BLUE, "random walk": GREEN, "linear response": GREEN}
figure, grid = plt.subplots(1, 2)
for axes, key in zip(grid, ("ess", "sd"), strict=True):
    for name, marker in zip(rare[0][key], "os^", strict=True):
        axes.plot(events, [case[key][name] for case in rare], marker=marker, color=colours[name], label=name)
    axes.set(xscale="log", xlabel="share of events")
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.invert_xaxis()
    axes.legend(loc="lower left")
grid[0].set(yscale="log", title="Effective draws for each iteration")
grid[1].set(ylim=(0, 1.1), title="Smallest sd, over the true one")
last = rare[-1]
say(f"""Each data set has {found["rows"]:,} rows and one predictor. With {last["events"]:.1%} events, Gibbs needs
{1 / last["ess"]["Gibbs"]:.0f} sweeps for one effective draw, a well-tuned random walk needs
{1 / last["ess"]["random walk"]:.0f} steps, and the default needs {1 / last["ess"]["default"]:.1f}. CAVI's narrowest
interval is {last["sd"]["CAVI"]:.0%} of its true width.""")

# %%
figure, grid = plt.subplots(3, figsize=(7.4, 3.8), sharex=True, sharey=True)
for axes, name in zip(grid, ("Gibbs", "random walk", "default"), strict=True):
    axes.plot(last["chains"][name][:, 0], color=colours[name], lw=0.6)
    axes.set_title(name, loc="left")
_ = grid[1].set_ylabel("intercept, with the rarest events"), grid[2].set_xlabel("iteration")

# %% [markdown]
# ## Separation
#
# When a predictor splits the outcomes perfectly, the likelihood keeps rising as the slope grows. The posterior is a
# wedge: the data make its sides, and only the prior closes its far end. Every $|\psi|$ is large there, so this is the
# worst case for the augmentation. It is also a shape that no Gaussian fits.

# %%
case = found["separated"]
figure, grid = plt.subplots(1, 3, figsize=(7.4, 2.8), sharex=True, sharey=True)
for axes, name in zip(grid, ("Gibbs", "random walk", "default"), strict=True):
    axes.plot(*case["chains"][name].T, ".", color=colours[name], markersize=2)
    ellipse(axes, case["cavi"]["mean"], case["cavi"]["cov"], color="black")
    axes.set(xlabel="intercept", title=name)
grid[0].set_ylabel("slope")
say(f"""The first {len(case["chains"]["Gibbs"]):,} draws of each sampler, with CAVI's 95% ellipse in black. Their effective
draws for each iteration are {", ".join(f"{value:.3f} ({name})" for name, value in case["ess"].items())}. The default
approximation {"passed" if case["check"]["passed"] else "failed"} its own test, by {case["check"]["test"]}, and after
any correction its narrowest sd is {case["sd"]["default"]:.0%} of the truth. CAVI's is {case["sd"]["CAVI"]:.0%}.""")

# %% [markdown]
# ## On real data
#
# In `ISLR/Default`, a small share of customers default on their credit cards. This is the coefficient of their
# standardised balance by each method. The chains are of equal length.

# %%
show(pd.DataFrame(found["real"]).T[["mean", "sd", "lower", "upper", "ess_bulk", "r_hat"]])

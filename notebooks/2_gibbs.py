# %% [markdown]
# # II. Gibbs sampling
#
# One extra variable for each row turns logistic regression into weighted linear regression, and the posterior can
# then be sampled with nothing to tune.
#
# ## A problem whose answer we know
#
# Points of class 1 come from $\mathcal N(1, 1^2)$, and as many of class 0 from $\mathcal N(0, 2^2)$. By Bayes' rule
# the probability of class 1 at $x$ is the first density over the sum of both. Its log odds are a difference of two
# quadratics, so a logistic regression on $1, x, x^2$ contains the truth.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit

from polyaglm.distribution.moments import lam
from polyaglm.fit.style import BLUE, ORANGE
from polyaglm.study.figures import coloured_lines, result, rug, say, show
from polyaglm.study.primer import basis, class_density, true_probability

data, gibbs = result("primer/data"), result("primer/gibbs")
x, names = np.linspace(-8, 8, 161), ["β₀", "β₁", "β₂"]
figure, (left, right) = plt.subplots(1, 2)
for label, colour, height in ((1, BLUE, -0.015), (0, ORANGE, -0.04)):
    points = data["x"][data["y"] == label]
    left.plot(x, class_density(label, x), color=colour, label=f"class {label}")
    left.plot(points, np.full(len(points), height), "|", color=colour, markersize=7)
left.set(xlabel="$x$", title="The class densities and their points")
left.legend()
right.plot(x, true_probability(x), color="black")
rug(right, data)
_ = right.set(xlabel="$x$", title="The true probability of class 1")

# %% [markdown]
# ## The augmented model
#
# Write $\psi_i = x_i^\top\beta$ for row $i$'s log odds and $\kappa_i = y_i - \tfrac12$. By Part I, its likelihood is
#
# $$p(y_i \mid \beta) = \int \tfrac12\, e^{\kappa_i\psi_i - \omega_i\psi_i^2/2}\, \mathrm{PG}(\omega_i; 1, 0)\, d\omega_i.$$
#
# Do not do the integral. Keep $\omega_i$ as an unknown, and read the integrand as a joint density of $y_i$ and
# $\omega_i$. The model for $y$ has not changed. With the prior $\mathcal N(m_0, P_0^{-1})$,
#
# $$\log p(y, \omega, \beta) = \sum_i \left[\kappa_i\psi_i - \tfrac12\omega_i\psi_i^2 + \log \mathrm{PG}(\omega_i; 1, 0)\right]
# - \tfrac12 (\beta - m_0)^\top P_0 (\beta - m_0) + \text{const}.$$
#
# Each conditional can be read off by keeping the terms that hold its variable.
#
# **$\omega$ given $\beta$.** The terms in $\omega_i$ are $e^{-\omega_i\psi_i^2/2}\,\mathrm{PG}(\omega_i; 1, 0)$, which
# is the definition of a tilt. The label does not appear.
#
# $$\omega_i \mid \beta \sim \mathrm{PG}(1, \psi_i), \quad \text{independently.}$$
#
# **$\beta$ given $\omega$.** The terms in $\beta$ are $h^\top\beta - \tfrac12\beta^\top Q\beta$, so
#
# $$\beta \mid \omega, y \sim \mathcal N(Q^{-1}h,\ Q^{-1}), \qquad Q = P_0 + X^\top \mathrm{diag}(\omega) X,
# \qquad h = P_0 m_0 + X^\top\kappa.$$
#
# This is Bayesian linear regression on pseudo-observations $\kappa_i/\omega_i$ with precisions $\omega_i$. A Gibbs
# *sweep* draws from one conditional and then the other. Each draw leaves the joint posterior unchanged, so after a
# while the $\beta$ draws follow $p(\beta \mid y)$.

# %%
draws, burn_in = gibbs["draws"], gibbs["burn_in"]
sweeps, stride = np.arange(1, draws.shape[1] + 1), max(draws.shape[1] // 1000, 1)
figure, grid = plt.subplots(1, 3, figsize=(7.4, 2.5))
for axes, (i, j) in zip(grid, ((0, 1), (0, 2), (1, 2)), strict=True):
    dots = axes.scatter(draws[0, ::stride, i], draws[0, ::stride, j], 4, sweeps[::stride])
    axes.set(xlabel=names[i], ylabel=names[j])
figure.colorbar(dots, label="sweep")
kept = draws[:, burn_in:].reshape(-1, 3)
say(f"""The figure shows one of {len(draws)} chains of {len(sweeps):,} sweeps. Early and late colours are mixed
throughout, as they should be. β₁ and β₂ have a correlation of {np.corrcoef(kept.T)[1, 2]:.2f}; the sampler draws all of
β at once, so that does not slow it. The table leaves out the first {burn_in:,} sweeps.""")
show(pd.DataFrame(gibbs["summary"], names))

# %% [markdown]
# ## Gaussian given ω, but not Gaussian
#
# It is tempting to conclude that the posterior of $\beta$ is Gaussian. It is Gaussian *given* $\omega$. With $\omega$
# integrated out it is a mixture of Gaussians with different means and covariances, and such a mixture can be skewed.

# %%
figure, grid = plt.subplots(1, 3, figsize=(7.4, 2.2))
for axes, name, values in zip(grid, names, kept.T, strict=True):
    z, t = (values - values.mean()) / values.std(), np.linspace(-4.5, 4.5, 91)
    axes.hist(z, t[::2], density=True, color="0.8")
    axes.plot(t, np.exp(-(t**2) / 2) / np.sqrt(2 * np.pi))
    axes.set(xlabel=f"{name}, standardised", yticks=[], title=f"skewness {np.mean(z**3):.2f}")

# %% [markdown]
# ## What ω means
#
# $\omega_i$ is the weight of row $i$ in the regression. Its mean $\lambda(\psi_i)$ is $\tfrac14$ where the model is
# undecided, and falls like $1/(2|\psi_i|)$ where the model is sure. So the points far out on either side, which are
# plainly of class 0, get little weight.

# %%
figure, (left, right) = plt.subplots(1, 2)
rows = np.broadcast_to(data["x"], gibbs["omega"].shape)
colours = np.broadcast_to(gibbs["omega_sweeps"][:, None], rows.shape)
figure.colorbar(left.scatter(rows, gibbs["omega"], 1.5, colours, linewidths=0), label="sweep")
inside = np.linspace(data["x"].min(), data["x"].max(), 100)
left.plot(inside, lam(kept[::20] @ basis(inside).T).mean(axis=0), color=ORANGE, label="posterior mean")
left.set(xlabel="$x$", ylabel=r"$\omega$", yscale="log", title="The weights")
left.set_ylim(bottom=0.004)
left.legend(loc="lower center")
shown = np.unique(np.geomspace(1, len(sweeps), 50).astype(int))
figure.colorbar(coloured_lines(right, x, expit(draws[0, shown - 1] @ basis(x).T), shown, lw=0.7), label="sweep")
right.plot(x, true_probability(x), "k--", label="truth")
rug(right, data)
right.set(xlabel="$x$", title="The predicted curve at each sweep")
_ = right.legend(loc="center left")

# %% [markdown]
# Each draw of $\beta$ is a whole curve. The chain forgets its start within a few sweeps. The curves
# scatter about the truth, and their spread is the posterior's uncertainty. Part III replaces each random draw by an
# expectation, and asks what that costs.

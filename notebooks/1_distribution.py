# %% [markdown]
# # I. The Pólya-gamma distribution
#
# A sigmoid is an average of Gaussian curves. This notebook finds the distribution to average over, and shows how to
# draw from it exactly.
#
# ## Why logistic regression is awkward
#
# A Gaussian prior and a Gaussian likelihood give a Gaussian posterior, because both are exponentials of quadratics.
# The logistic likelihood $\sigma(u) = 1/(1 + e^{-u})$ is not one. But multiply its top and bottom by $e^{u/2}$:
#
# $$\sigma(u) = \frac{e^{u/2}}{2\cosh(u/2)}.$$
#
# The numerator is the exponential of something linear, which a Gaussian absorbs. All the trouble is in
# $1/\cosh(u/2)$, which is even, and so is a function of $u^2$.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit

from polyaglm.distribution.frozen import PolyaGamma
from polyaglm.fit.style import BLUE, GREY, ORANGE
from polyaglm.study.figures import coloured_lines, result, say, show

audit, identities = result("distribution/audit"), result("primer/identities")
u = np.linspace(-7, 7, 201)
figure, (left, right) = plt.subplots(1, 2)
left.plot(u, np.cosh(u / 2), label=r"$\cosh(u/2)$")
left.plot(u, np.exp(u / 2) / 2, "--", label="$e^{u/2}/2$")
left.set(xlabel="$u$", ylim=(0, 8), title="Two curves")
right.plot(u, expit(u), color="black", label=r"$\sigma(u)$")
right.plot(u, 1 / np.cosh(u / 2), color=BLUE, label=r"$1/\cosh(u/2)$")
right.set(xlabel="$u$", title="Their ratio, and the awkward factor")
left.legend()
_ = right.legend(loc="upper left")

# %% [markdown]
# ## A distribution made to order
#
# We want a random $\omega > 0$ with $\mathrm E\, e^{-\omega u^2/2} = 1/\cosh(u/2)$. Put $t = u^2/2$: this asks for
# the distribution whose Laplace transform is $1/\cosh\sqrt{t/2}$. Like a polynomial, $\cosh$ factors over its zeros:
#
# $$\cosh^{-b}\sqrt{t/2} = \prod_{k=1}^\infty \left(1 + \frac{t}{d_k}\right)^{-b}, \qquad d_k = 2\pi^2(k - \tfrac12)^2.$$
#
# Each factor is the Laplace transform of a gamma variable with shape $b$ and rate $d_k$, and a product of
# transforms is the transform of a sum. So
#
# $$\omega = \sum_{k=1}^\infty \frac{g_k}{d_k}, \qquad g_k \sim \mathrm{Gamma}(b, 1),$$
#
# does the job. This is the Pólya-gamma distribution $\mathrm{PG}(b, 0)$. Shapes add: a $\mathrm{PG}(b, 0)$ with whole
# $b$ is a sum of $b$ draws of $\mathrm{PG}(1, 0)$.
#
# The second parameter is a *tilt*. Multiply the density by $e^{-c^2\omega/2}$, and the Laplace transform itself says
# how to normalise it:
#
# $$\mathrm{PG}(\omega; b, c) = \cosh^b(c/2)\, e^{-c^2\omega/2}\, \mathrm{PG}(\omega; b, 0).$$
#
# Tilting adds $c^2/2$ to every rate $d_k$, so it pulls $\omega$ towards zero, and the sign of $c$ does not matter.
# Differentiating the normaliser in $c^2$ gives the mean,
#
# $$\mathrm E\,\omega = b\,\lambda(c), \qquad \lambda(c) = \frac{\tanh(c/2)}{2c}, \qquad \lambda(0) = \tfrac14.$$

# %%
figure, grid = plt.subplots(1, 4, figsize=(7.4, 2.3))
for axes, example in zip(grid, audit["examples"], strict=True):
    law = PolyaGamma(example["b"], example["c"])
    x = np.linspace(0, law.ppf(0.998), 200)
    axes.hist(example["draws"], x[::6], density=True, color="0.8")
    axes.plot(x, law.pdf(x))
    axes.axvline(law.mean(), color=ORANGE, ls="--", lw=1)
    axes.set(title=f"PG({example['b']}, {example['c']})", xlabel=r"$\omega$", yticks=[])
say(f"Histograms of {len(example['draws']):,} draws each, under the density. The dashed line is the mean.")

# %% [markdown]
# ## The sigmoid as an average
#
# Putting the two steps together, for $\omega \sim \mathrm{PG}(1, 0)$,
#
# $$\sigma(u) = \mathrm E\left[\tfrac12\, e^{u/2 - \omega u^2/2}\right].$$
#
# For each $\omega$ the bracket is a Gaussian curve in $u$, with its peak at $1/(2\omega)$. Every such curve falls
# back to zero, yet their average levels off at one: the rare small $\omega$ give tall, far-away bumps that hold up
# the right-hand side. That is also why the average converges more slowly there.

# %%
omega = audit["examples"][0]["draws"]
curves = np.exp(u / 2 - omega[:, None] * u**2 / 2) / 2
counts = np.unique(np.geomspace(1, len(omega), 12).astype(int))
figure, (left, right) = plt.subplots(1, 2, sharey=True)
figure.colorbar(coloured_lines(left, u, curves[:40], omega[:40], lw=0.8), label=r"$\omega$")
averages = [curves[:count].mean(axis=0) for count in counts]
figure.colorbar(coloured_lines(right, u, averages, counts, lw=1), label="curves averaged")
for axes, title in ((left, "One curve for each draw"), (right, "Their running average")):
    axes.plot(u, expit(u), "k--", label=r"$\sigma(u)$")
    axes.set(xlabel="$u$", ylim=(0, 1.6), title=title)
_ = left.legend(loc="upper left")

# %% [markdown]
# The same argument with a general shape covers every likelihood in this study. With $\kappa = a - b/2$,
#
# $$\frac{e^{a\psi}}{(1 + e^\psi)^b} = 2^{-b}\, e^{\kappa\psi}\, \mathrm E\, e^{-\omega\psi^2/2},
# \qquad \omega \sim \mathrm{PG}(b, 0).$$
#
# ## Why the draws are exact
#
# The defining sum never ends, and cutting it off biases every draw downwards. The sampler here does not use it.
#
# **For $b = 1$** it uses rejection. $\mathrm{PG}(1, c)$ is a sum of exponentials, so its density is log-concave and
# has one peak. On a strip that lies to one side of the peak, the density is therefore greatest at one end and least
# at the other. A table of such strips gives a roof that is certain to cover the density and a floor that is certain
# to lie under it. A point under the floor is accepted at once. Only the few between floor and roof need the density.
#
# **For other $b$** it uses the fact that shapes add, so that $\omega$ is the sum of the jumps of a Poisson process.
# There are infinitely many small jumps, but they can be taken out whole: they add up to an inverse Gaussian. A finite
# number are left. Most of those are covered by a few gamma-shaped pieces, each of which sums to one gamma draw, and
# the rest are drawn one at a time by thinning. Nothing is truncated. The only conditions are inequalities between
# known functions, and the tests prove them in interval arithmetic.
#
# Above $b = 10^4$ the sampler approximates, with a cdf error below $10^{-6}$.
#
# A proof does not protect against a typing error, so the pipeline also audits the draws, on both sides of the
# switches between methods. The cdf that judges them is computed by a separate route.

# %%
figure, grid = plt.subplots(1, 2, figsize=(7.4, 4.2), sharey=True)
for axes, key, title in zip(grid, ("cdf", "mean"), ("Whole cdf", "Mean"), strict=True):
    image = axes.imshow(audit[key], cmap="PuOr", vmin=-6, vmax=6, origin="lower", aspect="auto")
    axes.set_xticks(range(len(audit["tilts"])), [f"{c:g}" for c in audit["tilts"]], rotation=60)
    axes.set_yticks(range(len(audit["shapes"])), [f"{b:g}" for b in audit["shapes"]])
    axes.set(xlabel="tilt $c$", title=title, facecolor=GREY)
grid[0].set_ylabel("shape $b$")
figure.colorbar(image, label="error, in standard errors")
scores = np.concatenate([audit["cdf"].ravel(), audit["mean"].ravel()])
scores = scores[~np.isnan(scores)]
say(f"""Each cell tests {audit["draws"]:,} draws. If the sampler is exact, the {len(scores)} scores are standard normal.
Their mean is {scores.mean():.2f}, their sd is {scores.std():.2f}, and the largest in size is {np.abs(scores).max():.1f}.
In the grey cells the mean of the draws is too skewed to score.""")

# %% [markdown]
# ## The identities, checked
#
# These notebooks rest on thirteen identities. The pipeline computes both sides of each by different routes, and stops
# if they differ.

# %%
table = pd.DataFrame(identities["identities"]).set_index(["number", "statement"]).rename_axis([None, None])
show(table["error"].map("{:.0e}".format).to_frame("largest error"))

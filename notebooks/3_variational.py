# %% [markdown]
# # III. The local variational method
#
# Replace each draw of the Gibbs sampler by an expectation and you get a fast, deterministic algorithm. It turns out
# to be a classic bound on the sigmoid, and it is overconfident for one identifiable reason.
#
# ## Coordinate ascent
#
# Variational inference looks for the member $q$ of a simple family that maximises the evidence lower bound,
#
# $$\mathrm{ELBO} = \mathrm E_q \log p(y, \omega, \beta) - \mathrm E_q \log q = \log p(y) - \mathrm{KL}[q \,\|\, \text{posterior}].$$
#
# We assume only that $q(\beta, \omega) = q(\beta)\,q(\omega)$. With one factor held fixed, the best choice of the
# other is the exponential of the expected log joint. Coordinate ascent (CAVI) alternates between the two.
#
# The log joint of Part II holds $\omega_i$ in $-\tfrac12\omega_i\psi_i^2$, which is *linear* in $\omega_i$. Averaging
# over $q(\beta)$ therefore only replaces $\psi_i^2$ by its mean:
#
# $$q(\omega_i) \propto e^{-\omega_i\, \mathrm E[\psi_i^2]/2}\, \mathrm{PG}(\omega_i; 1, 0) = \mathrm{PG}(\omega_i; 1, \xi_i),
# \qquad \xi_i^2 = \mathrm E[\psi_i^2] = (x_i^\top\mu)^2 + x_i^\top\Sigma x_i.$$
#
# We did not choose a tilted Pólya-gamma for convenience. **That family is derived:** no other $q(\omega)$ does better.
# By the same linearity, $q(\beta) = \mathcal N(\mu, \Sigma)$ is the Gaussian of the Gibbs sampler, with each $\omega_i$
# replaced by its mean $\lambda(\xi_i)$.

# %%
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import LogNorm
from scipy.special import expit, ndtri

from polyaglm.distribution.frozen import PolyaGamma
from polyaglm.distribution.moments import kl, lam, log_cosh, sigmoid_bound, softplus_bound
from polyaglm.fit.style import BLUE, GREY, ORANGE
from polyaglm.study.comparison import as_table
from polyaglm.study.figures import band, coloured_lines, ellipse, result, rug, say, show
from polyaglm.study.primer import basis, true_probability

data, gibbs, cavi = result("primer/data"), result("primer/gibbs"), result("primer/cavi")
comparison = result("primer/comparison")
xi = np.linspace(0, 12, 121)
figure, axes = plt.subplots(figsize=(7.4, 2.6))
for share, shade in ((0.95, "0.88"), (0.5, "0.72")):
    ends = PolyaGamma(1, xi).ppf([[0.5 - share / 2], [0.5 + share / 2]])
    axes.fill_between(xi, *ends, color=shade, label=f"central {share:.0%}")
axes.plot(xi, lam(xi), label=r"mean $\lambda(\xi)$")
axes.set(xlabel=r"$\xi$", ylabel=r"$\omega$", title=r"PG(1, $\xi$) against its tilt")
_ = axes.legend()

# %% [markdown]
# ## The same thing as a bound
#
# Take one row with $y = 1$, hold $\psi$ fixed, and use $q(\omega) = \mathrm{PG}(1, \xi)$. The ratio of two tilts is
# elementary, so their divergence is too:
#
# $$\mathrm{KL}[\mathrm{PG}(1, \xi) \,\|\, \mathrm{PG}(1, \psi)] = \log\cosh\tfrac\xi2 - \log\cosh\tfrac\psi2
# - \tfrac12\lambda(\xi)(\xi^2 - \psi^2).$$
#
# The row's term in the ELBO is $\tfrac\psi2 - \tfrac12\lambda(\xi)\psi^2 - \log 2$, less the divergence from the prior
# $\mathrm{PG}(1, 0)$. Collecting terms, it is the logarithm of
#
# $$\ell(\psi, \xi) = \sigma(\xi) \exp\left(\tfrac12(\psi - \xi) - \tfrac12\lambda(\xi)(\psi^2 - \xi^2)\right) \le \sigma(\psi).$$
#
# This is the bound of Jaakkola and Jordan (2000): a Gaussian curve under the sigmoid that touches it at
# $\psi = \pm\xi$. Since $\log\sigma(-\psi) = -\mathrm{softplus}(\psi)$, it is also a parabola over the softplus.

# %%
psi, tilts = np.linspace(-9, 9, 241), np.array([0.5, 2, 4, 7])
colours = plt.cm.viridis(np.linspace(0, 0.85, len(tilts)))
figure, (left, right) = plt.subplots(1, 2)
for tilt, colour in zip(tilts, colours, strict=True):
    touch = np.array([-tilt, tilt])
    for axes, bound in ((left, sigmoid_bound), (right, softplus_bound)):
        axes.plot(psi, bound(psi, tilt), color=colour, lw=1, label=rf"$\xi = {tilt:g}$")
        axes.plot(touch, bound(touch, tilt), "o", color=colour)
left.plot(psi, expit(psi), "k--")
right.plot(psi, np.logaddexp(0, psi), "k--")
left.set(xlabel=r"$\psi$", title="Under the sigmoid")
right.set(xlabel=r"$\psi$", ylim=(-0.3, 9), title="Over the softplus")
_ = left.legend()

# %% [markdown]
# Two views explain the gap. First, the true conditional of $\omega$ is $\mathrm{PG}(1, \psi)$, and an ELBO always
# falls short by the divergence from the true conditional:
#
# $$\log\sigma(\psi) - \log\ell(\psi, \xi) = \mathrm{KL}[\mathrm{PG}(1, \xi) \,\|\, \mathrm{PG}(1, \psi)].$$
#
# So the bound is tight exactly where $\xi = \pm\psi$, and the gap is the same for either label. Second, Jaakkola and
# Jordan's own route: $f(t) = -\log(2\cosh(\sqrt t/2))$ is convex in $t = \psi^2$, so it lies above its tangents. The
# tangent at $\xi^2$ has slope $-\lambda(\xi)/2$, and is the bound. Their coefficient
# $(\sigma(\xi) - \tfrac12)/(2\xi)$ is half a Pólya-gamma mean, and their EM algorithm is CAVI, iterate for iterate
# (Durante and Rigon, 2019).

# %%
t = np.linspace(0, 81, 200)
figure, (left, right) = plt.subplots(1, 2)
for tilt, colour in zip(tilts, colours, strict=True):
    left.plot(psi, kl(tilt, psi), color=colour, label=rf"$\xi = {tilt:g}$")
    height = -np.log(2) - log_cosh(tilt / 2)
    right.plot(t, height - lam(tilt) / 2 * (t - tilt**2), color=colour, lw=1)
    right.plot(tilt**2, height, "o", color=colour)
right.plot(t, -np.log(2) - log_cosh(np.sqrt(t) / 2), "k--")
left.set(xlabel=r"$\psi$", ylim=(0, 3), title="The slack is a KL divergence")
right.set(xlabel=r"$t = \psi^2$", ylabel="$f(t)$", ylim=(-5, -0.5), title=r"The bound is a tangent in $\psi^2$")
_ = left.legend(loc="upper center")

# %% [markdown]
# ## CAVI at work
#
# Start with every $\xi$ small, so that every row has nearly the largest weight. The first $q(\beta)$ is then too
# timid. It still shows which rows are far from the boundary; their $\xi$ grow, their weights fall, and the curve is
# free to bend further.

# %%
path, order, x = cavi["path"], np.argsort(data["x"]), np.linspace(-8, 8, 161)
steps = np.arange(1, len(path["elbo"]) + 1)
figure, ((first, second), (third, fourth)) = plt.subplots(2, 2, figsize=(7.4, 5))
coloured_lines(first, data["x"][order], path["xi"][:, order], steps, lw=1)
coloured_lines(second, data["x"][order], lam(path["xi"][:, order]), steps, lw=1)
third.plot(*path["mean"][:, 1:].T, color=GREY, lw=0.6, zorder=0)
third.scatter(*path["mean"][:, 1:].T, 16, steps, norm=LogNorm())
lines = coloured_lines(fourth, x, expit(path["mean"] @ basis(x).T), steps, lw=1)
fourth.plot(x, true_probability(x), "k--", label="truth")
first.set(xlabel="$x$", ylabel=r"$\xi$", title="Where each bound touches")
second.set(xlabel="$x$", ylabel=r"$\lambda(\xi)$", title="Each row's weight")
third.set(xlabel="β₁", ylabel="β₂", title="The path of the mean")
fourth.set(xlabel="$x$", title="The predicted curve")
fourth.legend()
_ = figure.colorbar(lines, ax=figure.axes, label="iteration", shrink=0.6)

# %% [markdown]
# After an update of $\xi$ the quadratic terms cancel, and the bound takes a short form. Each step maximises it over
# one factor, so it can never fall:
#
# $$\mathrm{ELBO} = \sum_i \left[\kappa_i\, \mathrm E\psi_i - \log(2\cosh(\xi_i/2))\right] - \mathrm{KL}[q(\beta) \,\|\, \text{prior}].$$

# %%
evidence = comparison["exact"]["log_evidence"]
figure, (left, right) = plt.subplots(1, 2, figsize=(7.4, 2.5))
left.plot(steps[:15], path["elbo"][:15], "o-", label="ELBO")
left.axhline(evidence, color="black", ls="--", label="log evidence")
left.set(xlabel="iteration")
left.legend()
right.semilogy(steps[1:], np.abs(np.diff(path["xi"], axis=0)).max(axis=1))
right.set(xlabel="iteration", ylabel=r"largest change of a $\xi$")
say(f"""CAVI {"converged" if cavi["converged"] else "had not converged"} after {len(steps)} iterations, with an ELBO of
{cavi["elbo"]:.4f}. The log evidence, by quadrature, is {evidence:.4f}. The gap of {evidence - cavi["elbo"]:.2f} is the
divergence of q from the posterior.""")

# %% [markdown]
# ## Gibbs against CAVI
#
# With three coefficients the posterior can be integrated numerically, so both methods can be judged from outside.
# The published values are those of Tiao's primer, for the default data.

# %%
show(as_table(comparison))
ratios = cavi["sd"] / comparison["exact"]["sd"]
say(f"""The Gibbs means are within {np.abs(comparison["gibbs"]["errors_in_mcse"]).max():.1f} Monte Carlo errors of the
exact ones. CAVI's means are close too, but its sds are only {ratios.min():.0%} to {ratios.max():.0%} of the truth.""")
kept, names = gibbs["draws"][:, gibbs["burn_in"] :].reshape(-1, 3), ["β₀", "β₁", "β₂"]
figure, grid = plt.subplots(1, 3, figsize=(7.4, 2.6))
for axes, pair in zip(grid, ([0, 1], [0, 2], [1, 2]), strict=True):
    axes.plot(*kept[:: 1 + len(kept) // 2000, pair].T, ".", color=BLUE, markersize=1.5, alpha=0.5)
    for share in (0.5, 0.95):
        ellipse(axes, cavi["mean"][pair], path["cov"][-1][np.ix_(pair, pair)], share, color=ORANGE)
    axes.set(xlabel=names[pair[0]], ylabel=names[pair[1]])
_ = figure.suptitle("CAVI's 50% and 95% ellipses over the Gibbs draws", fontsize=10)

# %%
curves = expit(kept @ basis(x).T)
centre, spread = basis(x) @ cavi["mean"], np.sqrt(np.einsum("ij,jk,ik->i", basis(x), path["cov"][-1], basis(x)))
bound = expit(centre + ndtri((np.arange(2000)[:, None] + 0.5) / 2000) * spread)
figure, grid = plt.subplots(1, 2, sharey=True)
for axes, values, colour, title in zip(grid, (curves, bound), (BLUE, ORANGE), ("Gibbs", "CAVI"), strict=True):
    lower, upper = np.quantile(values, [0.025, 0.975], axis=0)
    band(axes, x, {"mean": values.mean(axis=0), "lower": lower, "upper": upper}, colour, "mean and 95% band")
    axes.plot(x, true_probability(x), "k--", label="truth")
    rug(axes, data)
    axes.set(xlabel="$x$", title=title)
    axes.legend(loc="upper left", bbox_to_anchor=(0, 0.92), fontsize=8)

# %% [markdown]
# ## Where the uncertainty went
#
# Mean-field methods are often blamed for ignoring correlations between parameters. That is not what happened here.
# $q(\beta)$ has a full covariance, and the $\omega_i$ are independent given $\beta$ anyway. **CAVI gives up one thing:
# the dependence between $\beta$ and $\omega$.** The law of total variance shows why that is enough:
#
# $$\mathrm{Var}(\beta) = \mathrm E\,\mathrm{Var}(\beta \mid \omega) + \mathrm{Var}\,\mathrm E(\beta \mid \omega).$$
#
# CAVI fixes the weights, so it reports something like the first term and loses the second. In the true posterior a
# steeper curve makes the weights smaller, which in turn permits a steeper curve. *Linear response* puts that feedback
# back, by asking how far CAVI's mean moves when the posterior is nudged. *Gaussian VI* drops $\omega$ and maximises
# the ELBO of $\beta$ alone. The table shows that both recover nearly all of the missing spread.

# %% [markdown]
# # VII. Gaussian processes and stochastic inference
#
# Put the prior on the function itself, and the same algorithms learn curves and surfaces. Mini-batches then carry
# them to hundreds of thousands of rows.
#
# ## A process is a design
#
# A Gaussian process says that the values of $f$ at any inputs are jointly Gaussian, with covariance $k(x, x')$. Choose
# *inducing points* $Z$ and factor their covariance as $K_{ZZ} = LL^\top$. Then $f(Z) = L\beta$ with
# $\beta \sim \mathcal N(0, I)$, and at any other input
#
# $$f(x) \mid \beta \sim \mathcal N\big(\phi(x)^\top\beta,\ k(x, x) - \|\phi(x)\|^2\big), \qquad \phi(x) = L^{-1}k(Z, x).$$
#
# This is a linear model with features $\phi$, plus a little variance in each row, which simply adds to $\xi^2$. If $Z$
# is all the inputs, that variance is zero and the process is exact. The kernel's parameters are learned by maximising
# the ELBO.
#
# ## The primer's problem again

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from polyaglm.fit.style import BLUE, GREEN, GREY, ORANGE
from polyaglm.study.figures import band, result, rug, say, show
from polyaglm.study.primer import true_probability

data, primer = result("primer/data"), result("processes/primer")
x = primer["x"]
figure, grid = plt.subplots(1, 3, figsize=(7.4, 2.6), sharey=True)
for axes, (name, table), colour in zip(grid, primer["mean"].items(), (BLUE, ORANGE, GREEN), strict=True):
    band(axes, x, table, colour)
    axes.plot(x, true_probability(x), "k--")
    rug(axes, data)
    axes.set(xlabel="$x$", title=name)
widths = {name: table["upper"] - table["lower"] for name, table in primer["link"].items()}
say(f"""The learned kernel is `{primer["kernel"]}`, and the truth is dashed. Unlike the polynomial, the process admits that
it knows little beyond the data. On the log-odds scale, CAVI's band shrinks to {(widths["CAVI"] / widths["Gibbs"]).min():.0%}
of the sampler's at its worst, and the default approximation's to {(widths["default"] / widths["Gibbs"]).min():.0%}.""")

# %% [markdown]
# ## Ripley's data
#
# Each class in `MASS/synth.tr` is a mixture of two Gaussians, so the best boundary is curved.

# %%
ripley = result("processes/ripley")
surface = ripley["surface"]
figure, grid = plt.subplots(1, 2, figsize=(7.4, 3.1), sharey=True)
panels = (
    (surface["mean"], "cividis", "Probability of class 1"),
    (surface["upper"] - surface["lower"], "viridis", "Width of its 95% interval"),
)
for axes, (values, colours, title) in zip(grid, panels, strict=True):
    figure.colorbar(axes.contourf(*ripley["axes"], values, np.linspace(0, 1, 11), cmap=colours))
    axes.contour(*ripley["axes"], surface["mean"], [0.5], colors="white")
    for label, marker, colour in ((0, "o", "white"), (1, "^", ORANGE)):
        axes.plot(*ripley["X"][ripley["y"] == label].T, marker, color=colour, markersize=3, mec="black", mew=0.3)
    axes.set(title=title, xlabel="xs")
grid[0].set_ylabel("ys")
say(f"""Triangles are class 1, and the white line is even odds. The model is unsure where that line runs through empty space.
Its log loss on the test set, `MASS/synth.te`, is {ripley["loss"]:.3f}.""")

# %% [markdown]
# ## Three classes
#
# Give each class its own process. The softmax can be used as it is. *One-vs-each* (see Snell and Zemel,
# 2020) replaces it by a product of sigmoids that lies below it,
#
# $$\frac{e^{f_y}}{\sum_k e^{f_k}} \ \ge\ \prod_{k \ne y} \sigma(f_y - f_k),$$
#
# which is a binary problem, so all classes are drawn in one Gaussian update. The price is that each row counts once
# for every rival class. The result is not the softmax posterior, and its calibration has to be measured. Here both
# predict the vote in `carData/BEPS` from two attitudes.

# %%
classes = result("processes/classes")
figure, grid = plt.subplots(1, 3, figsize=(7.4, 2.5), sharey=True)
for axes, (party, values) in zip(grid, classes["multinomial"]["surface"].items(), strict=True):
    image = axes.contourf(*classes["axes"], values, np.linspace(0, 1, 11))
    axes.set(title=party, xlabel="scepticism about Europe")
grid[0].set_ylabel("rating of Blair")
_ = figure.colorbar(image, label="probability, by softmax")

# %%
families = {"softmax": classes["multinomial"], "one-vs-each": classes["one_vs_each"]}
figure, axes = plt.subplots(figsize=(4, 3.2))
for (name, found), marker in zip(families.items(), "os", strict=True):
    axes.plot(*found["curve"], marker=marker, lw=0.8, label=name)
axes.axline((0, 0), slope=1, color=GREY, lw=0.8)
axes.set(xlabel="predicted probability", ylabel="observed share")
axes.legend()
scores = pd.DataFrame({name: found["scores"] for name, found in families.items()}).T
show(scores)
say(f"""These are scores on {classes["held"]} held-out voters. One-vs-each's intervals are
{scores["mean interval width"].iloc[1] / scores["mean interval width"].iloc[0]:.0%} as wide as the softmax's.""")

# %% [markdown]
# ## Stochastic variational inference
#
# CAVI's $Q$ and $h$ are sums over rows, so a random batch, scaled up, estimates them without bias. Move only part of
# the way towards the estimate:
#
# $$Q \leftarrow (1 - \rho)\,Q + \rho\,\hat Q, \qquad h \leftarrow (1 - \rho)\,h + \rho\,\hat h.$$
#
# $Q$ and $h$ are the Gaussian's natural parameters, and this is a step of size $\rho$ along the natural gradient of the
# ELBO. With all the rows and $\rho = 1$ it is CAVI. With inducing points it is the classifier of Wenzel et al. (2019).
# The step sets itself: it stays large while successive batches agree on a direction, and shrinks when they only
# disagree by noise.

# %%
svi = result("processes/svi")
figure, axes = plt.subplots()
axes.semilogx(*svi["SVI"].T, "o-", color=BLUE, label="SVI")
axes.semilogx(*svi["CAVI"].T, "s-", color=ORANGE, label="CAVI")
axes.set(xlabel="passes over the training rows", ylabel="test log loss")
axes.legend()
final = svi["CAVI"][-1, 1]
near = svi["SVI"][svi["SVI"][:, 1] < final + 0.001, 0]
say(f"""The task is to predict whether a flight from New York arrives late (`nycflights13/flights`), from {svi["rows"]:,}
flights and with {svi["inducing"]} inducing points; the kernel is learned beforehand. On {svi["held"]:,} others, the overall rate alone has a log loss of
{svi["base"]:.4f}, and CAVI ends at {final:.4f}. SVI
{f"is within 0.001 of that after {near[0]:.2f} of a pass" if len(near) else "does not reach that in this run"}.""")

"""Where the default prior, and not the data, decides the fixed effects.

In coordinates z in which that prior is standard normal, take an eigenvector of the posterior's covariance, with
eigenvalue c and posterior mean m. Were the likelihood Gaussian, then in that direction

- c is the prior's share of the posterior's precision;
- t = m / √(1 − c) is the data's own estimate in its prior predictive sds, which is Box's (1980) test of conflict;
- the prior has moved that estimate by t √(c / (1 − c)) posterior sds.
"""

from dataclasses import dataclass

import numpy as np

from polyaglm.runtime.jit import Floats, Indices
from polyaglm.runtime.messages import listing

MOSTLY_PRIOR = 0.8  # a share c above which the data say next to nothing
SURPRISE, PULL = 2.0, 0.5  # a conflict has both a larger t and a larger move
FEWEST_DRAWS, DRAWS_EACH = 200, 10  # with fewer for each coefficient eigenvalues are noise, so each is judged alone


@dataclass(frozen=True)
class DefaultPrior:
    """Over the working coefficients of each output in turn: z = (root · β − mean) / sd."""

    names: list[str]
    mean: Floats
    sd: Floats
    root: Floats | None  # over one output's dense coefficients; None for the identity
    anchor: int | None  # the intercept, whose row of `root` is replaced by `level`
    level: Floats  # the dense columns' means over the intercept's column
    applies: Indices  # booleans: False where the user gave a prior
    outputs: int
    noted: int = 0  # directions of each output that the model's notes have already left to the prior

    def standardised(self, draws: Floats) -> Floats:
        """z (S, ·) for draws of the coefficients, where the default applies."""
        beta = draws.reshape(len(draws), self.outputs, -1)
        z, dense = beta.copy(), beta[..., : len(self.level)]
        if self.root is not None:
            z[..., : len(self.level)] = dense @ self.root.T
        if self.anchor is not None:
            z[..., self.anchor] = dense @ self.level
        return ((z.reshape(len(draws), -1) - self.mean) / self.sd)[:, self.applies]


def prior_note(prior: DefaultPrior, draws: Floats) -> str | None:
    """For draws (S, ·) of the working fixed effects."""
    count, size = len(draws), int(prior.applies.sum())
    if count < FEWEST_DRAWS or not size:
        return None
    jointly = size * DRAWS_EACH <= count
    z = prior.standardised(draws if jointly else draws[:: 1 + count // 1000])
    shares, vectors = np.linalg.eigh(np.atleast_2d(np.cov(z.T))) if jointly else (z.var(axis=0), np.empty(0))
    means = z.mean(axis=0) @ vectors if jointly else z.mean(axis=0)

    def named(chosen: Indices) -> str:
        loading = np.linalg.norm(vectors[:, chosen], axis=1) if jointly else 1.0 * chosen
        return listing(np.array(prior.names)[prior.applies][loading > 0.25 * loading.max()].tolist())

    weak, rest = shares > MOSTLY_PRIOR, np.maximum(1 - shares, 1 - MOSTLY_PRIOR)
    surprise = np.abs(means) / np.sqrt(rest)
    remedy = "Give your own prior; or look for a rare reference level, or a product of uncentred columns in a matrix."
    if (conflict := ~weak & (surprise > SURPRISE) & (surprise * np.sqrt(np.abs(shares) / rest) > PULL)).any():
        return f"The default prior conflicts with the data over {named(conflict)}, and moves the estimates. {remedy}"
    if weak.sum() > prior.noted * prior.outputs:
        return (
            f"The data say little about {named(weak)}, alone or in some combination, so the default prior decides it "
            f"and may conflict with them. {remedy}"
        )
    return None

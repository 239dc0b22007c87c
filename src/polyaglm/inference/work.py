"""The arrays that a chain's steps share."""

from typing import NamedTuple

import numpy as np

from polyaglm.algebra.dense import BLOCK
from polyaglm.algebra.problem import Problem
from polyaglm.runtime.jit import Floats

SINGULAR = (
    "The posterior precision is singular to rounding. Some columns are redundant, or all but so, "
    "and the prior is too wide to tell them apart: drop one, or narrow the prior."
)


class Work(NamedTuple):
    eta: Floats  # the linear predictor, (K, n)
    slope: Floats  # a gradient in it, (K, n)
    moved: Floats  # a first output's predictor under a proposed θ, (1, n)
    omega: Floats  # (n + q,), ending in the ones that weigh the prior's rows
    gradient: Floats  # as long as the coefficients
    scratch: Floats  # likewise
    rows: Floats  # (2, BLOCK): scratch for `Likelihood.total`


def new_work(problem: Problem) -> Work:
    shape, size = problem.likelihood.events.shape, len(problem.design.mean)
    omega, moved = np.ones(problem.rows + size - problem.size), np.empty((1, problem.rows * problem.prior_moves))
    return Work(np.empty(shape), np.empty(shape), moved, omega, np.empty(size), np.empty(size), np.empty((2, BLOCK)))

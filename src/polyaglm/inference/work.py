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
    omega: Floats  # (n + q,), ending in the ones that weigh the prior's rows
    gradient: Floats  # as long as the coefficients
    scratch: Floats  # likewise
    rows: Floats  # (2, BLOCK), for the softmax


def new_work(problem: Problem) -> Work:
    shape, size = problem.terms.events.shape, len(problem.design.mean)
    omega = np.ones(problem.rows + size - problem.size)
    return Work(np.empty(shape), np.empty(shape), omega, np.empty(size), np.empty(size), np.empty((2, BLOCK)))

"""One Markov chain: its state, and the compiled loop that advances it."""

import math
from typing import NamedTuple

import numpy as np

from polyaglm.algebra.dense import assign
from polyaglm.algebra.design import Design
from polyaglm.algebra.gaussian import Factor, new_factor
from polyaglm.algebra.likelihood import Terms
from polyaglm.algebra.problem import Problem
from polyaglm.algebra.scales import Scales, dispersion, roots, set_prior_rows
from polyaglm.distribution.stream import Stream
from polyaglm.inference.gibbs import sweep
from polyaglm.inference.hamiltonian import Reference, move, refit
from polyaglm.inference.slices import update_scales
from polyaglm.inference.work import SINGULAR, Work, new_work
from polyaglm.runtime.jit import Floats, jit

TURN = 1.8  # a little over a quarter turn, since a posterior's tails are slower than its Gaussian's


class Plan(NamedTuple):
    """What an iteration does."""

    every: int = 1  # iterations from one Pólya-gamma sweep to the next
    steps: float = 0.0  # mean gradient steps in a Hamiltonian move; 0 for no such move
    turn: float = TURN
    thin: int = 1  # iterations for each stored draw
    rate: float = 0.0  # at which slice widths adapt; 0 after warm-up


@jit()
def _advance(
    stream: Stream,
    terms: Terms,
    design: Design,
    scales: Scales | None,
    reference: Reference,
    plan: Plan,
    grouped: bool,
    done: int,
    state: tuple[Floats, Floats, Floats, Floats],
    factor: Factor,
    work: Work,
    out: tuple[Floats, Floats, Floats],
) -> float:
    """Fill the rows of `out` with x, θ and ω. Returns the summed chances of acceptance, or NaN if Q was singular."""
    x, theta, widths, path = state
    value, accepted = math.nan, 0.0
    for step in range(len(out[0]) * plan.thin):
        it, swept = step // plan.thin, (done + step + 1) % plan.every == 0
        if swept and not sweep(stream, terms, design, dispersion(scales, theta), x, factor, work, out[2][it]):
            return math.nan
        update_scales(scales, stream, terms, design, x, theta, widths, plan.rate, work)
        if plan.steps:
            if grouped and not refit(stream, design, reference, work):
                return math.nan
            if swept or theta.size:
                value = math.nan
            r = dispersion(scales, theta)
            value, chance = move(stream, terms, design, r, x, reference, plan.turn, plan.steps, value, path, work)
            accepted += chance
        assign(out[0][it], x)
        assign(out[1][it], theta)
    return accepted


class Chain:
    def __init__(self, problem: Problem, stream: Stream, x: Floats, theta: Floats, reference: Reference | None) -> None:
        self.problem, self.stream, self.x, self.theta = problem, stream, x, theta
        self.design, self.widths, self.done = problem.design, np.full((2, len(theta)), 3.0), 0
        if reference is None:
            empty, none = np.empty(0), new_factor(self.design, 0)
            reference = Reference(empty, empty, empty, none, empty, none)
        if problem.scales is not None and problem.grouped:  # the prior, and so the reference, move with θ
            self.design = self.design._replace(values=self.design.values.copy())
            reference = reference._replace(centre=np.empty(len(x)), factor=new_factor(self.design, problem.size))
            for group in problem.scales.groups:
                matrices = np.empty((2, group[0], group[0]))
                roots(theta[group[3] :], group[0], matrices)
                set_prior_rows(self.design.layout, self.design.values, group, matrices[1])
        self.reference = reference

    def advance(self, plan: Plan, xs: Floats, thetas: Floats, omegas: Floats) -> float:
        """Make a draw for each row of `xs`, and store there as much of x as fits. Likewise θ and ω."""
        problem = self.problem
        state = self.x, self.theta, self.widths, np.zeros((6, len(self.x)))
        factor = new_factor(self.design, len(self.design.columns))
        model = problem.terms, self.design, problem.scales, self.reference
        settings = plan, problem.grouped, self.done
        accepted = _advance(self.stream, *model, *settings, state, factor, new_work(problem), (xs, thetas, omegas))
        if math.isnan(accepted):
            raise ValueError(SINGULAR)
        self.done += len(xs) * plan.thin
        return accepted / plan.thin

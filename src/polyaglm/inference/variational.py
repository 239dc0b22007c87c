"""Iterate the variational update to its fixed point, never letting the ELBO fall."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from polyaglm.algebra.problem import Problem
from polyaglm.inference import sites as site_functions
from polyaglm.inference.bound import Point, Singular, State, evaluate
from polyaglm.inference.sites import Sites

MEMORY = 8  # of Anderson's acceleration


@dataclass(frozen=True)
class Optimum:
    point: Point
    trace: list[float]  # the ELBO at each iteration
    converged: bool


def first_state(problem: Problem, sites: Sites) -> State:
    """Where one update with a starting site function leads from the prior."""
    design, scales = problem.design, problem.scales
    initial = np.empty(0) if scales is None else scales.initial
    theta = np.array([initial, np.full(len(initial), -1.5)])
    weights = np.ones(0 if design.layout is None else problem.rows + len(design.mean) - problem.size)
    weights[: problem.rows] = 0
    state = State(design.mean, np.diag(design.precision.diagonal()), weights, theta)
    return evaluate(problem, sites, state).target._replace(theta=theta)


def warm_state(problem: Problem, sites: Sites) -> State:
    """A start for the best `sites`: on many rows, the optimum on a subsample."""
    rows = max(10_000, 100 * problem.size, problem.rows // 40)
    if problem.design.layout is not None or problem.rows < 5 * rows:
        return first_state(problem, site_functions.first_guess)
    return optimise(problem.subsample(rows), sites, tolerance=0.02).point.target


def _extrapolate(point: Point, history: list[tuple[State, State]], share: float) -> State:
    """Anderson's step: the mix of recent updates whose residual is least."""
    residuals = np.array([point.residual(*pair) for pair in history])
    mix = np.linalg.lstsq((residuals[:-1] - residuals[-1]).T, -residuals[-1], rcond=1e-9)[0]
    steps = [state.toward(target, share) for state, target in history]
    return State(
        *(
            field[-1] + sum(weight * (each - field[-1]) for weight, each in zip(mix, field, strict=False))
            for field in zip(*steps, strict=True)
        )
    )


def _attempt(problem: Problem, sites: Sites, state: State, old: Point) -> Point | None:
    """`state` evaluated, if it is no worse than `old`."""
    if (state.weights < 0).any() or (np.abs(state.theta - old.state.theta) > 5).any():
        return None
    try:
        new = evaluate(problem, sites, state)
    except (Singular, np.linalg.LinAlgError):
        return None
    fall = old.elbo - new.elbo
    if fall <= 1e-14 * (abs(old.elbo) + abs(problem.constant)):
        return new
    # Under quadrature the update's fixed point is not quite the computed bound's maximum.
    inexact = sites is site_functions.gaussian or problem.scales is not None
    return new if inexact and fall < 1e-3 and new.change < old.change else None


def iterates(problem: Problem, sites: Sites, state: State, accelerate: bool = True) -> Iterator[Point]:
    """Ever better points. A step that would lower the ELBO is halved; they end when no step helps."""
    point: Point | None = evaluate(problem, sites, state)
    history: list[tuple[State, State]] = []
    share = 1.0
    while point is not None:
        yield point
        old, point = point, None
        history = [*history[-MEMORY:], (old.state, old.target)] if accelerate else []
        if len(history) > 1 and old.change > 0.03 * np.abs(old.residual(*history[-2])).max():
            point = _attempt(problem, sites, _extrapolate(old, history, share), old)
            history = history if point else history[-1:]
        while point is None and share > 1e-6:
            point = _attempt(problem, sites, old.state.toward(old.target, share), old)
            share = min(1.0, 1.3 * share) if point else share / 2


def optimise(
    problem: Problem,
    sites: Sites,
    state: State | None = None,
    tolerance: float = 1e-8,
    most: int = 300,
    accelerate: bool = True,
) -> Optimum:
    """Converged means that a whole update moves no mean or sd by more than `tolerance` sds."""
    trace = []
    for point in iterates(problem, sites, state or warm_state(problem, sites), accelerate):
        trace.append(point.elbo)
        if point.change <= tolerance or len(trace) >= most:
            break
    return Optimum(point, trace, point.change <= tolerance)

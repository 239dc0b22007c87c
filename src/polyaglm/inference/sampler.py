"""Several chains on threads: warm-up, tuning, progress and the stored draws.

Tuning uses counts and the draws themselves, never the clock, so a seed fixes the result.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyaglm.algebra.gaussian import backward
from polyaglm.algebra.problem import Problem
from polyaglm.distribution.stream import new_stream
from polyaglm.inference.chain import TURN, Chain, Plan
from polyaglm.inference.hamiltonian import Reference
from polyaglm.runtime.jit import Floats
from polyaglm.runtime.messages import progress
from polyaglm.runtime.threads import spans, thread_map

ACCEPTANCE = 0.9
MOST_STEPS = 200.0


@dataclass(frozen=True)
class Start:
    """What the self-tuning sampler takes from an approximation."""

    reference: Reference
    sd: Floats  # of the dense coefficients
    theta: Floats
    theta_sd: Floats


@dataclass(frozen=True)
class Chains:
    x: Floats  # (chain, draw, coefficient)
    theta: Floats  # (chain, draw, len θ)
    omega: Floats  # (chain, draw, K · n), or of length 0
    settings: dict[str, Any]


def costs(problem: Problem) -> tuple[float, float]:
    """Rough nanoseconds for a gradient and for a Pólya-gamma sweep."""
    design, n, k = problem.design, problem.rows, problem.outputs
    p, entries = len(design.columns), len(design.values)
    gradient = 400 + n * k * (2.5 + 0.25 * p) + 0.6 * problem.size**2 + 3 * entries
    draw = 10 if not problem.counts and problem.terms.trials[:1000].max() == 1 else 200
    sweep = 800 + k * (n * (draw + 25 * (k - 1) + 0.06 * p * p) + 0.06 * p**3) + entries * (4 + p)
    return gradient, sweep + (0 if design.iterative is None else 40 * gradient)


def _new_chain(problem: Problem, start: Start | None, rng: np.random.Generator) -> Chain:
    """A chain at a random point: wider than the approximation if there is one, else near the prior mean."""
    scales = problem.scales
    x = rng.standard_normal(len(problem.design.mean))
    theta = np.empty(0) if scales is None else scales.free * rng.standard_normal(len(scales.free))
    if start is None:
        spread = np.sqrt(np.einsum("ji,ji->j", problem.design.columns, problem.design.columns) / problem.rows)
        spread = np.tile(spread, problem.outputs) + np.sqrt(problem.design.precision.diagonal())
        x[: problem.size] /= spread * math.sqrt(max(problem.size, 1))
        x = problem.design.mean + x * (np.arange(len(x)) < problem.size)
        return Chain(problem, new_stream(rng), x, theta if scales is None else scales.initial + theta / 2, None)
    backward(problem.design.layout, start.reference.factor, x)
    x = start.reference.anchor + x * (1 + 1 / math.sqrt(len(x)))
    return Chain(problem, new_stream(rng), x, start.theta + theta * np.minimum(start.theta_sd, 0.5), start.reference)


def _retune(plan: Plan, accepted: float, xs: Floats, start: Start) -> Plan:
    """The energy error falls as the square of the step. A posterior wider than the reference needs a longer turn."""
    step = plan.turn / plan.steps / np.clip(math.sqrt((1 - accepted) / (1 - ACCEPTANCE)), 0.5, 2.5)
    turn, count = plan.turn, xs.shape[0] * xs.shape[1]
    if count >= 100 and accepted > 0.5 and len(start.sd):
        widest = (xs.reshape(count, -1).std(axis=0) / start.sd).max() - 2 / math.sqrt(count)
        turn = float(np.clip(math.pi / 2 * widest, TURN, 2 * math.pi))
    return plan._replace(steps=float(np.clip(turn / step, 1, MOST_STEPS)), turn=turn)


def _thinning(thetas: Floats, cost: float) -> int:
    """Iterations for each draw, so that group sds keep a correlation of about ½ at most, while that is cheap."""
    if thetas.shape[1] < 20:
        return 1
    jumps = (np.diff(thetas, axis=1) ** 2).mean(axis=(0, 1)) + 1e-12
    slowest = (thetas.var(axis=(0, 1)) / jumps).max()  # 1 / (2 (1 − correlation))
    return int(np.clip(round(slowest), 1, min(8, 1 + 2e6 // cost)))


def run_chains(
    problem: Problem,
    start: Start | None,
    draws: int,
    warmup: int,
    chains: int,
    rng: np.random.Generator,
    keep_omega: bool = False,
    thin: int = 1,
) -> Chains:
    """Plain Gibbs if `start` is None; otherwise sweeps and Hamiltonian moves, tuned in warm-up."""
    running = [_new_chain(problem, start, rng) for _ in range(chains)]
    gradient, sweep = costs(problem)
    bar = progress("sampling", warmup + draws, "iterations")

    def advance(plan: Plan, count: int, size: int, kept: int) -> tuple[Floats, Floats, Floats, float]:
        """`count` iterations of every chain, in calls short enough for Ctrl-C to be seen."""
        if start is not None and problem.design.iterative is None:  # sweeps then take about a twentieth of the time
            plan = plan._replace(
                every=int(np.clip(20 * sweep / ((plan.steps + 8 * len(start.theta)) * gradient), 2, 100))
            )
        out = [np.empty((chains, count, width)) for width in (size, len(running[0].theta), kept)]
        cost = sweep / plan.every + (plan.steps + 5 * len(running[0].theta)) * gradient
        accepted, cost = 0.0, cost * plan.thin
        for span in spans(count, int(2e8 / cost)):

            def one(c: int, span: slice = span) -> float:
                return running[c].advance(plan, *(each[c, span] for each in out))

            threads = problem.threads if cost * count > 1e6 else 1
            accepted += sum(thread_map(one, range(chains), threads))
            bar.update(span.stop - span.start)
        return out[0], out[1], out[2], accepted / max(chains * count, 1)

    with bar:
        plan = Plan(steps=0.0 if start is None else 2.0, rate=0.05)
        done, accepted = 0, 0.0
        for share in (0.05, 0.1, 0.18, 0.3, 0.6, 1):
            if share in (0.1, 0.18, 0.6) and (start is None or (accepted > 0.8 and plan.steps < 4)):
                continue  # an easy posterior needs fewer windows
            count, done = round(share * warmup) - done, round(share * warmup)
            xs, thetas, _, accepted = advance(plan, count, problem.size, 0)
            if start is not None and count:
                plan = _retune(plan, accepted, xs, start)
        if start is not None and problem.grouped:
            thin = max(thin, _thinning(thetas, sweep + plan.steps * gradient))
        plan = plan._replace(rate=0.0, thin=thin)
        kept = problem.terms.events.size if keep_omega else 0
        xs, thetas, omegas, accepted = advance(plan, draws, len(problem.design.mean), kept)
    tuned = {} if start is None else {"steps": plan.steps, "turn": plan.turn, "thin": plan.thin, "acceptance": accepted}
    return Chains(xs, thetas, omegas, {"warmup": warmup, **tuned})

"""Gaussian-process models. A process is one more design, so the same samplers and approximations serve it."""

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from polyaglm.algebra.design import Design
from polyaglm.algebra.priors import DefaultDispersion
from polyaglm.algebra.problem import Block, Problem, extra_covariance
from polyaglm.data.arrays import ArrayEncoder, as_matrix, labels_of, transposed, upright
from polyaglm.data.kernels import Kernel, ProcessEncoder, SquaredExponential, independent
from polyaglm.data.observed import ArrayData
from polyaglm.data.response import Response
from polyaglm.fit.parts import Spec, Training
from polyaglm.model.assemble import constant_of, likelihood_block, scales_of
from polyaglm.model.base import BaseModel
from polyaglm.model.coordinates import Coordinates
from polyaglm.model.learning import MANY_ROWS, learn_kernel, spread_points
from polyaglm.model.tally import INTERCEPT_SD, Tally, count_table
from polyaglm.runtime.jit import Floats
from polyaglm.runtime.limits import MOST_DENSE, check_room
from polyaglm.runtime.threads import serial_blas

EXACT_ROWS = 500  # up to here the default is the exact process
POINTS = 100  # inducing points on which a kernel is learned, and the default for many rows


def _problem(response: Response, tally: Tally, intercept: bool, block: Block) -> Problem:
    """From features. Outputs are differences from the first class of independent processes, so no class is special."""
    p, outputs = len(block.columns), response.outputs
    own = np.diag(np.r_[[INTERCEPT_SD**-2.0] * intercept, np.ones(p - intercept)])
    mean, precision = np.zeros(outputs * p), np.kron(np.linalg.inv(extra_covariance(outputs)), own)
    mean[:intercept] = -tally.offset_sum / tally.dense.weight
    scales = scales_of([], DefaultDispersion(), count_table(block.terms)) if response.counts else None
    design = Design(block.columns, mean, precision, None, np.empty(0), None)
    return Problem(block.terms, design, scales, constant_of(tally, response), block.extra)


def _first_scales(kernel: Kernel, tally: Tally) -> Floats:
    """The kernel's length scales, or where to start learning them. Many rows can support finer detail."""
    d = len(tally.dense.mean)
    if kernel.length_scale is None:
        units = np.where(tally.dense.constant, 1.0, tally.dense.sd)
        return units * np.sqrt(d if tally.rows <= MANY_ROWS else max(d / 5, 1))
    if np.shape(kernel.length_scale) not in ((), (1,), (d,)):
        raise ValueError(f"The kernel has {np.size(kernel.length_scale)} length scales, but X has {d} columns.")
    return np.full(d, kernel.length_scale, dtype=float)


class GaussianProcess(BaseModel):
    """A latent function of the inputs X (n, d): an intercept plus a zero-mean process with this kernel.

    kernel: `SquaredExponential()` by default, or `Matern()`. Parameters left as None are learned here, by maximising
        the variational bound, and are fixed from then on; `model.kernel` holds them.
    inducing: a count, an (m, d) array of points, or "all" for the exact process. By default it suits the data's size.
    intercept: whether to add one to the process.
    The other arguments are those of `Model.from_arrays`.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        family: str = "binomial",
        trials: Any = None,
        offset: Any = None,
        kernel: Kernel | None = None,
        inducing: Any = None,
        *,
        weights: Any = None,
        event: Any = None,
        intercept: bool = True,
        weight_kind: str | None = None,
    ) -> None:
        matrix, kernel = upright(X), SquaredExponential() if kernel is None else kernel
        if not isinstance(kernel, Kernel):
            raise ValueError(f"kernel must be pg.SquaredExponential() or pg.Matern(), not {kernel!r}.")
        d, source = (matrix := as_matrix(matrix)).shape[1], ArrayData(family, event, weights, weight_kind)
        inputs, response, outcome, left_out = source.read(
            ArrayEncoder(d, False, False), matrix, y, trials, weights, offset
        )
        n, tally = len(inputs), Tally.of(inputs, outcome, response)
        scales, given = _first_scales(kernel, tally), self._points(inducing, inputs.columns, response.outputs)
        count = given.shape[1] if isinstance(given, np.ndarray) else given or (300 if n <= 5000 else POINTS)
        check_room(n * min(count, n) * 2, f"{n:,} rows by {count:,} inducing points", "Use fewer inducing points.")
        data = Block(response.terms(outcome, inputs.offset), inputs.columns, None)
        build, origin = partial(_problem, response, tally, intercept), tally.dense.mean
        nu = kernel.nu

        def encoder_of(sd: float, scales: Floats, points: Floats, root: Floats) -> ProcessEncoder:
            return ProcessEncoder(nu, sd, origin, scales, points, root, intercept, offset is not None, labels_of(X))

        def choose(count: int, scales: Floats) -> Floats:
            centred = inputs.columns - origin[:, None]
            return spread_points(centred / scales[:, None], count, outcome.frequency) * scales[:, None]

        with serial_blas():
            points = given - origin[:, None] if isinstance(given, np.ndarray) else None
            if kernel.length_scale is None or kernel.sd is None:
                few = points if points is not None and count <= POINTS else choose(min(count, POINTS), scales)
                start = encoder_of(kernel.sd or 1.5, scales, few / scales[:, None], np.empty((0, 0)))
                move = points is None and count <= POINTS and n > 20 * count
                kernel, few = learn_kernel(kernel, start, data, build, move)
                scales, points = kernel.length_scale, few if move else points
            points = (choose(count, scales) if points is None else points) / scales[:, None]
            kept, root = independent(kernel.nu, points)
            encoder = encoder_of(float(kernel.sd or 0), scales, points[:, kept], root)
            rows = encoder.features(inputs.columns, inputs.offset)
            block, p = Block(data.terms, rows.columns, rows.extra), len(rows.columns)
            problem, block = build(block), likelihood_block(block, response)
        self.problem = problem.with_block(block)
        self.kernel, self.inducing_points = kernel, (encoder.points * scales[:, None]).T + origin
        self.coordinates = Coordinates(np.zeros(p), 0, 1.0, np.ones(p, dtype=bool), np.zeros(p))
        priors = {"function": f"{kernel}, on {len(kept)} inducing points"}
        priors |= {"Intercept": f"Normal({problem.design.mean[0] + 0:.4g}, {INTERCEPT_SD:g})"} if intercept else {}
        priors |= {"dispersion": str(DefaultDispersion())} if response.counts else {}
        counting = replace(source.counting(outcome.varied), observations=float(tally.dense.weight))
        self.spec = Spec(f"y ~ Gaussian process of {d} inputs", encoder, response, n, left_out, priors, [], counting)
        self.training = Training(rows, outcome, pd.DataFrame(inputs.columns.T, columns=labels_of(X), copy=False))

    @staticmethod
    def _points(inducing: Any, inputs: Floats, outputs: int) -> Floats | int | None:
        """The inducing points (d, m) if they are known, else their number if that is."""
        d, n = inputs.shape
        if (isinstance(inducing, (str, float, bool)) and inducing != "all") or (
            isinstance(inducing, Integral) and int(inducing) < 1
        ):
            raise ValueError(f'inducing must be a positive count, an array of points or "all", not {inducing!r}.')
        if inducing is None:
            return (
                inputs if n <= min(EXACT_ROWS, MOST_DENSE // outputs - 1) else None if outputs < 8 else 2000 // outputs
            )
        if isinstance(inducing, Integral) and int(inducing) < n:
            found: Any = int(inducing)
        elif isinstance(inducing, (str, Integral)):
            found = inputs if n * outputs <= MOST_DENSE else np.unique(inputs, axis=1)
        elif len(found := transposed(as_matrix(upright(inducing)))) != d or not found.size:
            raise ValueError(f"The inducing points have the shape {found.T.shape}, but X has {d} columns.")
        if (count := found if isinstance(found, int) else found.shape[1]) * outputs > MOST_DENSE:
            raise ValueError(
                f"A process on {count:,} points is too large for memory and time: the limit is "
                f"{MOST_DENSE // outputs:,}. Use inducing points, such as inducing=300."
            )
        return found

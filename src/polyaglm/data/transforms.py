"""Transforms that learn from the training data: centring, scaling, orthogonal polynomials and splines.

formulaic computes them from a `state`. It knows no weights, so whatever depends on those is learned here: a value of
weight 3 counts as three copies, and the state moves smoothly with the weights.
"""

from typing import Any

import numpy as np

from polyaglm.runtime.jit import Floats
from polyaglm.runtime.messages import check_known

_CUBIC = ("df", "knots", "lower_bound", "upper_bound", "constraints", "extrapolation")
OPTIONS = {  # of each transform, in the order in which they may be given without their names
    "center": (),
    "scale": ("center", "scale", "ddof"),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree", "include_intercept", "lower_bound", "upper_bound", "extrapolation"),
    "cr": _CUBIC,
    "cc": (*_CUBIC, "period"),
}
MOST_DEGREES = 200
COARSE_GRID = 60  # steps; on a grid of no more, a cycle that is one step short is visibly wrong


def bind(name: str, given: list[Any], named: dict[str, Any]) -> dict[str, Any]:
    """A transform's options by name, checked."""
    if len(given) > len(OPTIONS[name]) or (named and not OPTIONS[name]):
        raise ValueError(f"{name}() has too many arguments.")
    for key in named:
        check_known(f"argument of {name}()", key, OPTIONS[name][len(given) :])
    options = dict(zip(OPTIONS[name], given, strict=False)) | named
    if any((options.get(key) or 0) > MOST_DEGREES for key in ("df", "degree")):
        raise ValueError(f"In {name}(), df and degree can be at most {MOST_DEGREES}.")
    return {"extrapolation": "extend"} | options if name == "bs" else options


def sums_to_one(name: str, options: dict[str, Any]) -> bool:
    """Whether the transform's columns add up to 1, as a factor's dummies do."""
    whole = (
        options.get("include_intercept") if name == "bs" else name in ("cr", "cc") and not options.get("constraints")
    )
    return bool(whole) and options.get("extrapolation") != "zero"


def apply(name: str, values: Floats, options: dict[str, Any], state: dict[str, Any]) -> Any:
    from formulaic.transforms import TRANSFORMS

    options = {key: value for key, value in options.items() if key != "period"}  # the state's bounds hold it
    result = TRANSFORMS[name](values, **options, _state=state)
    return getattr(result, "__wrapped__", result)


def learn(name: str, values: Floats, weights: Floats, options: dict[str, Any]) -> dict[str, Any]:
    """The state of a transform, from its argument's `values` (n,) and their frequencies."""
    if name in ("center", "scale"):
        return _moments(values, weights, **{"scale": name == "scale"} | options)
    if name == "poly":
        return {} if options.get("raw") else _recurrence(values, weights, options.get("degree", 1))
    if name == "bs":
        options = _with_weighted_knots(values, weights, options)
    if name == "cc":
        values, options = _with_period(values, options)
    state: dict[str, Any] = {}
    apply(name, values if name != "bs" or options.get("df") else np.array([values.min(), values.max()]), options, state)
    if options.get("constraints") == "center":
        free = apply(name, values, options, state | {"constraints": None})
        state["constraints"] = np.array([[np.average(column, weights=weights) for column in free.values()]])
    return state


def _moments(values: Floats, weights: Floats, center: Any = True, scale: Any = True, ddof: float = 1) -> dict[str, Any]:
    total = weights.sum()
    if isinstance(center, bool):
        center = float(np.average(values, weights=weights)) if center else None
    if isinstance(scale, bool):
        count = total - ddof if total > ddof else total
        scale = float(np.sqrt(weights @ (values - (center or 0)) ** 2 / count)) if scale else None
    return {"ddof": ddof, "center": center, "scale": scale}


def _recurrence(values: Floats, weights: Floats, degree: int) -> dict[str, Any]:
    """The three-term recurrence of the monic polynomials that are orthogonal under the weights."""
    alpha, norms = {}, {}
    previous, current = np.zeros(len(values)), np.ones(len(values))
    for k in range(degree + 1):
        mass = weights * current**2
        norms[k] = float(mass.sum())
        if not norms[k] > 1e-20 * norms.get(k - 1, 0) * norms.get(1, 0) / norms[0]:
            raise ValueError(f"poly() of degree {degree} needs {degree + 1} distinct values, but there are {k}.")
        alpha[k] = float(mass @ values) / norms[k]
        previous, current = current, (values - alpha[k]) * current - norms[k] / norms.get(k - 1, np.inf) * previous
    return {"alpha": alpha, "norms2": norms}


def quantiles(values: Floats, weights: Floats, shares: Floats) -> list[float]:
    """NumPy's linear quantiles of the values, each repeated by its weight."""
    if (weights == 1).all():
        return np.quantile(values, shares).tolist()
    order = np.argsort(values)
    values, edges = values[order], np.r_[0, np.cumsum(weights[order])]
    edges *= 1 if edges[-1] >= 2 else len(values) / edges[-1]  # shares, rather than counts
    found = []
    for start in shares * (edges[-1] - 1):  # the mean of the one copy that starts there
        first, last = np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, start + 1)
        overlap = np.diff(np.clip(edges[first : last + 1], start, start + 1))
        found.append(float(np.average(values[first:last], weights=overlap)))
    return found


def _with_weighted_knots(values: Floats, weights: Floats, options: dict[str, Any]) -> dict[str, Any]:
    """bs()'s options with `df` replaced by knots at quantiles. Options that make no sense are left to be refused."""
    count = (options.get("df") or 0) - options.get("degree", 3) - options.get("include_intercept", False)
    if count < 1 or options.get("knots") is not None:
        return options
    if options["extrapolation"] != "extend":
        inside = (values >= options.get("lower_bound", -np.inf)) & (values <= options.get("upper_bound", np.inf))
        values, weights = values[inside], weights[inside]
    return options | {"df": None, "knots": quantiles(values, weights, np.linspace(0, 1, count + 2)[1:-1])}


def _with_period(values: Floats, options: dict[str, Any]) -> tuple[Floats, dict[str, Any]]:
    """cc()'s values within one cycle, and its options with that cycle's bounds.

    Without a period the least and the greatest value would be the same point, which is wrong for months or hours.
    """
    low, high, period = (options.get(key) for key in ("lower_bound", "upper_bound", "period"))
    if period is not None:
        if high is not None or not period > 0:
            raise ValueError("cc() takes a positive period, or an upper_bound, and not both.")
        low = float(values.min()) if low is None else low
        return low + (values - low) % period, options | {"lower_bound": low, "upper_bound": low + period}
    distinct = np.unique(values)
    if low is None and high is None and len(distinct) > 1:
        step = np.diff(distinct).min()
        steps = (distinct - distinct[0]) / step
        if np.allclose(steps, np.round(steps), rtol=0, atol=1e-6) and (steps[-1] <= COARSE_GRID or step % 1 == 0):
            raise ValueError(
                f"cc() would take {distinct[0]:g} and {distinct[-1]:g} for the same point of the cycle. "
                f"Give its length, as in period={distinct[-1] - distinct[0] + step:g}."
            )
    return values, options


def condensed(values: Floats, weights: Floats, most: int) -> tuple[Floats, Floats]:
    """At most about `most` values and weights, from which transforms learn as from all.

    They are the distinct values if those are few enough. Otherwise the extremes stay, and each run of neighbours
    between them becomes two points with its weight, mean and variance.
    """
    values, where = np.unique(values, return_inverse=True)
    weights, ends = np.bincount(where, weights), most // 4
    if len(values) <= most:
        return values, weights
    inner, mass = values[ends:-ends], weights[ends:-ends]
    run = np.arange(len(inner)) * ends // len(inner)
    total = np.bincount(run, mass)
    mean = np.bincount(run, mass * inner) / total
    sd = np.sqrt(np.bincount(run, mass * (inner - mean[run]) ** 2) / total)
    pairs = np.clip(np.r_[mean - sd, mean + sd], values[0], values[-1])
    return np.r_[values[:ends], pairs, values[-ends:]], np.r_[weights[:ends], total / 2, total / 2, weights[-ends:]]

"""Log density, log cdf and log survival function of PG(b, c), and its quantiles. See docs/exactness.md.

The alternating series serves while it keeps enough digits. Elsewhere the Laplace transform is inverted by the
trapezoid rule on a parabola through its saddlepoint, where nothing cancels.
"""

import cmath
import math

from polyaglm.runtime.jit import Floats, jit

PDF, CDF, SF = 0, 1, 2
HALF_PI2 = math.pi**2 / 2
MOST_CANCELLED = 2e5  # the largest ratio of the terms' sizes to their sum


@jit(inner=True)
def _series_pdf(x: float, b: float, c: float) -> float:
    """log of (1 + e^−c)^b Σ (−1)ⁿ (b)ₙ/n! · h/√(2πx³) · exp(−h²/(2x) + bc/2 − c²x/2), h = n + b/2; or NaN."""
    step, decay = math.exp(-1.0 / x), math.exp(-(b + 1.0) / (2.0 * x))
    total = size = b
    term = 1.0
    for n in range(1, 200):
        term *= -(n - 1 + b) / n * decay
        decay *= step
        total += term * (2 * n + b)
        size += abs(term) * (2 * n + b)
        if size > MOST_CANCELLED * b:  # the sum is at most its first term
            break
        if abs(term) * (2 * n + b) < 1e-17 * size:
            if size > MOST_CANCELLED * total:
                break
            gap = b - 2.0 * c * x
            return b * math.log(1.0 + math.exp(-c)) - gap / (8.0 * x) * gap + _log_scaled(total, x)
    return math.nan


@jit(inner=True, inline=True)
def _log_scaled(total: float, x: float) -> float:
    """log(total / √(8πx³))."""
    if x > 1e-90:
        return 0.5 * math.log(total * total / (8.0 * math.pi * x * x * x))
    return math.log(total / math.sqrt(8.0 * math.pi)) - 1.5 * math.log(x)


@jit(inner=True)
def _series_cdf(x: float, b: float, c: float, kind: int) -> float:
    """The same series integrated: each term is an inverse Gaussian's cdf. NaN if digits are lost."""
    if b * c > 400.0 or b > 200.0:
        return math.nan
    decay, scale = math.exp(-c), 1.0 / math.sqrt(2.0 * x)
    below, above = 0.5, 0.5 * math.exp(b * c)
    total = size = 0.0
    for n in range(100):
        h = n + 0.5 * b
        term = below * math.erfc((h - c * x) * scale) + above * math.erfc((h + c * x) * scale)
        total += term
        size += abs(term)
        if abs(term) < 1e-16 * size:
            front = (1.0 + decay) ** b
            wanted = total * front if kind == CDF else 1.0 - total * front
            if total < 1e-100 or size * front > 0.05 * MOST_CANCELLED * wanted:
                break
            return min(math.log(wanted), 0.0)
        below *= -(n + b) / (n + 1) * decay
        above *= -(n + b) / (n + 1) / decay
    return math.nan


@jit(inner=True)
def _saddle(mean: float) -> tuple[float, float]:
    """Solve λ = `mean` for the lowest rate d₁ of a tilted PG(1, ·). Returns d₁ and that law's variance."""
    rate = max(1.0 / mean, 0.125 / mean / mean)
    variance = 1.0
    for _ in range(60):
        square = 0.5 * (rate - HALF_PI2)
        root = math.sqrt(abs(square))
        if root < 1e-3:
            found, variance = 0.25 - square / 12.0, 1.0 / 24.0
        else:
            found = (math.tanh(root) if square > 0 else math.tan(root)) / (4.0 * root)
            variance = (found - 0.25 + 4.0 * square * found * found) / (4.0 * square)
            if root > 20.0:
                variance = found / (4.0 * square)
        change = math.log(found / mean) * found / (rate * variance)
        if abs(change) < 1e-7:
            break
        rate *= math.exp(change)
    return rate, variance


@jit(inner=True)
def _contour(x: float, b: float, c: float, kind: int) -> float:
    """Invert L(s) = (cosh(c/2) / cosh √(c²/4 + s/2))^b along s = −d₁ + μ(1 + iu)², at the midpoints of steps in u."""
    lowest = HALF_PI2 + 0.5 * c * c
    mu, variance = _saddle(x / b)
    width = 1.0 / (2.0 * (mu * math.sqrt(b * variance)))  # of the integrand's peak
    if mu * x < 3.0:  # keep clear of the singularity at −d₁
        mu, width = 3.0 / x, 1.0
    step = min(0.6 * width, 0.12)
    start = mu - lowest
    level = math.log1p(math.exp(-c))
    total = peak = 0.0
    for node in range(2000):
        u = (node + 0.5) * step
        move = mu * complex(-u * u, 2.0 * u)
        s = start + move
        root = cmath.sqrt(0.5 * (mu - HALF_PI2 + move))
        exponent = move * x - b * (0.5 * s / (root + 0.5 * c) + cmath.log(1.0 + cmath.exp(-2.0 * root)) - level)
        if node == 0:
            peak = exponent.real
        term = cmath.exp(exponent - peak) * complex(1.0, u)
        total += term.real if kind == PDF else (term / s).real
        if exponent.real - peak < -36.0:
            break
    total *= 2.0 * step * mu / math.pi
    peak += start * x  # kept out of the loop, where its size would swamp the rest
    if kind == PDF:
        return peak + math.log(total)
    # The integrand has a pole at s = 0. Near the path it shifts the trapezoid sum by a known amount.
    distance = 1.0 - math.sqrt(lowest / mu)
    mean = b * (math.tanh(0.5 * c) / (2.0 * c) if c > 1e-9 else 0.25)
    left = distance > 0.0
    if abs(x - mean) * math.sqrt(mu) * math.sqrt(lowest) < math.pi / step:
        tail = (total if left else -total) * math.exp(peak) + 1.0 / (1.0 + math.exp(2 * math.pi * abs(distance) / step))
        log_tail = math.log(tail)
    else:
        log_tail = peak + math.log(abs(total))
    return log_tail if left == (kind == CDF) else math.log1p(-math.exp(log_tail))


@jit(inner=True)
def log_value(x: float, b: float, c: float, kind: int) -> float:
    """The log of PG(b, c)'s density, cdf or survival function at x, for c ≥ 0."""
    if math.isnan(x):
        return math.nan
    if x <= 0.0 or x == math.inf:
        return 0.0 if kind == (SF if x <= 0.0 else CDF) else -math.inf
    lowest = HALF_PI2 + 0.5 * c * c
    if x > 1e8 * max(b, 1.0):  # the first gamma of the defining sum is all that is left
        front = b * (math.log(math.pi) + 0.5 * c + math.log1p(math.exp(-c)))
        log_pdf = front + (b - 1.0) * math.log(x) - lowest * x - math.lgamma(b)
        return log_pdf if kind == PDF else 0.0 if kind == CDF else log_pdf - math.log(lowest)
    value = _series_pdf(x, b, c) if kind == PDF else _series_cdf(x, b, c, kind)
    if not math.isnan(value):
        return value
    gap = b - 2.0 * c * x
    if kind != PDF and x < 0.01 and gap / x * gap > 1e11:  # so far out that the tail is the density over its slope
        log_tail = _series_pdf(x, b, c) - math.log(abs(gap) * (b + 2.0 * c * x) / 8.0) + 2.0 * math.log(x)
        return log_tail if (gap > 0.0) == (kind == CDF) else 0.0
    return _contour(x, b, c, kind)


@jit(inner=True)
def quantile(q: float, b: float, c: float) -> float:
    """Newton's method in log x on the log of the nearer tail, kept inside a bracket."""
    if not 0.0 < q < 1.0:
        return 0.0 if q == 0.0 else math.inf if q == 1.0 else math.nan
    kind, goal, sign = (CDF, math.log(q), 1.0) if q < 0.5 else (SF, math.log1p(-q), -1.0)
    at = math.log(b / (2.0 * c + 4.0 / (1.0 + c)))
    if b * c > 1e24:  # narrower than rounding
        return math.exp(at)
    low, high = -math.inf, math.inf
    for _ in range(200):
        x = math.exp(at)
        tail = log_value(x, b, c, kind)
        miss = sign * (tail - goal)
        low, high = (at, high) if miss < 0.0 else (low, at)
        change = -miss * math.exp(tail - log_value(x, b, c, PDF) - at)
        if abs(change) < 1e-12:
            return x + x * change
        if high - low < 1e-14:
            break
        at += max(-2.0, min(2.0, change))
        if not low < at < high:
            at = max(high - 2.0, low) if low == -math.inf else min(low + 2.0, 0.5 * (low + high))
    return math.exp(at)


@jit()
def fill_log_values(x: Floats, b: Floats, c: Floats, kind: int, out: Floats) -> None:
    for i in range(out.size):
        out[i] = log_value(x[i], b[i], abs(c[i]), kind)


@jit()
def fill_quantiles(q: Floats, b: Floats, c: Floats, out: Floats) -> None:
    for i in range(out.size):
        out[i] = quantile(q[i], b[i], abs(c[i]))

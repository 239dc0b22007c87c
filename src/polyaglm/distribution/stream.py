"""A random stream that compiled code can inline, and the textbook draws made from it.

A stream is the four words of an SFC64 generator. NumPy's own Generator costs microseconds to pass into compiled
code, and a call through a pointer for each word.
"""

import math

import numpy as np
from numpy.random import PCG64, Generator
from numpy.typing import NDArray

from polyaglm.runtime.jit import Floats, jit

type Stream = NDArray[np.uint64]
type Seed = int | np.random.SeedSequence | np.random.BitGenerator | np.random.Generator | np.random.RandomState | None

U = np.uint64


def draw_key(seed: Seed) -> int:
    """63 random bits, which name a family of streams. A Generator is advanced."""
    generator = seed if type(seed) is Generator else np.random.default_rng(seed)
    if type(bits := generator.bit_generator) is PCG64:  # its raw output is 64 bits wide, and much the quickest
        return bits.random_raw() >> 1
    return int(generator.integers(2**63))


def new_stream(seed: Seed = None) -> Stream:
    """The state that compiled draws take and advance, from a `seed` or a NumPy generator. Give each thread its own."""
    return keyed_stream(draw_key(seed), 0)


@jit(inner=True, inline=True)
def next_word(stream: Stream) -> np.uint64:
    a, b, c = stream[0], stream[1], stream[2]
    word = a + b + stream[3]
    stream[0] = b ^ (b >> U(11))
    stream[1] = c + (c << U(3))
    stream[2] = ((c << U(24)) | (c >> U(40))) + word
    stream[3] += U(1)
    return word


@jit(allocates=True)
def keyed_stream(key: int, index: int) -> Stream:
    """Stream number `index` of the family `key`, seeded as SFC64's author advises: twelve words are dropped."""
    stream = np.empty(4, np.uint64)
    stream[0], stream[1], stream[2], stream[3] = U(key), U(index) * U(0x9E3779B97F4A7C15), U(key), U(1)
    for _ in range(12):
        next_word(stream)
    return stream


@jit(inner=True, inline=True)
def fraction(word: np.uint64) -> float:
    """The top 52 bits of a word as a number strictly between 0 and 1."""
    return (np.int64(word >> U(12)) + 0.5) * 2.0**-52


@jit(inner=True, inline=True)
def uniform(stream: Stream) -> float:
    return fraction(next_word(stream))


def _ziggurat(tail: float = 3.6541528853610088) -> tuple[Floats, Floats]:
    """Half-widths and heights of 256 layers of equal area under exp(-x²/2) (Marsaglia and Tsang, 2000)."""
    height = math.exp(-(tail**2) / 2)
    area = tail * height + math.sqrt(math.pi / 2) * math.erfc(tail / math.sqrt(2))
    widths = [area / height, tail]
    while len(widths) < 256:
        height += area / widths[-1]
        widths.append(math.sqrt(-2 * math.log(height)))
    edges = np.array([*widths, 0.0])
    return edges, np.exp(-(edges**2) / 2)


_WIDTH, _HEIGHT = _ziggurat()


@jit(inner=True, inline=True)
def normal(stream: Stream) -> float:
    word = next_word(stream)
    x = (2.0 * fraction(word) - 1.0) * _WIDTH[word & U(255)]
    return x if abs(x) < _WIDTH[(word & U(255)) + U(1)] else _normal_from(stream, word)


@jit(inner=True)
def _normal_from(stream: Stream, word: np.uint64) -> float:
    while True:
        layer = word & U(255)
        x = (2.0 * fraction(word) - 1.0) * _WIDTH[layer]
        if abs(x) < _WIDTH[layer + U(1)]:
            return x
        if layer == 0:
            while True:
                excess = -math.log(uniform(stream)) / _WIDTH[1]
                if -2.0 * math.log(uniform(stream)) > excess * excess:
                    return math.copysign(_WIDTH[1] + excess, x)
        low = _HEIGHT[layer]
        if low + uniform(stream) * (_HEIGHT[layer + U(1)] - low) < math.exp(-0.5 * x * x):
            return x
        word = next_word(stream)


@jit(inner=True)
def gamma(stream: Stream, shape: float) -> float:
    """Gamma(shape, 1) for shape ≥ 1 (Marsaglia and Tsang, 2000) or shape = ½."""
    if shape == 0.5:
        return 0.5 * normal(stream) ** 2
    d = shape - 1.0 / 3.0
    scale = 1.0 / math.sqrt(9.0 * d)
    while True:
        z = normal(stream)
        v = (1.0 + scale * z) ** 3
        u = uniform(stream)
        if v > 0.0 and (u < 1.0 - 0.0331 * z**4 or math.log(u) < 0.5 * z * z + d * (1.0 - v + math.log(v))):
            return d * v


@jit(inner=True, inline=True)
def inverse_gaussian(stream: Stream, variance: float) -> float:
    """An inverse Gaussian of mean 1, from the larger root, which does not cancel (Michael, Schucany and Haas)."""
    y = normal(stream) ** 2 * (0.5 * variance)
    root = 1.0 + y + math.sqrt(y * (y + 2.0))
    small = 1.0 / root
    return root if uniform(stream) * (1.0 + root) < 1.0 else small


_LOG_FACTORIAL = np.array([math.lgamma(k + 1) for k in range(1024)])
_RECIPROCAL = 1.0 / np.arange(1, 129)


@jit(inner=True, inline=True)
def poisson(stream: Stream, mean: float) -> int:
    """By inversion for a small mean, otherwise by Hörmann's transformed rejection (1993)."""
    if mean < 16.0:
        u = uniform(stream)
        if u < 1.0 - mean * (1.0 - mean * (0.5 - mean * (1 / 6))):  # below exp(−mean)
            return 0
        mass = math.exp(-mean)
        for count in range(128):
            if u <= mass:
                return count
            u -= mass
            mass *= mean * _RECIPROCAL[count]
        return int(mean)  # rounding left u above the summed masses: once in 10¹⁵ draws
    return _large_poisson(stream, mean)


@jit(inner=True)
def _large_poisson(stream: Stream, mean: float) -> int:
    b = 0.931 + 2.53 * math.sqrt(mean)
    a = -0.059 + 0.02483 * b
    while True:
        u, v = uniform(stream) - 0.5, uniform(stream)
        edge = 0.5 - abs(u)
        count = math.floor((2.0 * a / edge + b) * u + mean + 0.43)
        if edge >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2.0):
            return count
        if count >= 0 and (edge >= 0.013 or v <= edge):
            log_factorial = _LOG_FACTORIAL[count] if count < 1024 else math.lgamma(count + 1.0)
            height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b)
            if math.log(height) <= count * math.log(mean) - mean - log_factorial:
                return count

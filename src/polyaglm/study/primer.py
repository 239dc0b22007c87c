"""The primer's experiment: two Gaussian classes on a line, and a polynomial logistic regression."""

import numpy as np

from polyaglm.runtime.jit import Floats
from polyaglm.study.stage import Result

CLASSES = {1: (1.0, 1.0), 0: (0.0, 2.0)}  # label: (mean, sd)


def basis(x: Floats) -> Floats:
    """1, x and x²."""
    return np.vander(x, 3, increasing=True)


def class_density(label: int, x: Floats) -> Floats:
    mean, sd = CLASSES[label]
    return np.exp(-0.5 * ((x - mean) / sd) ** 2) / (sd * np.sqrt(2 * np.pi))


def true_probability(x: Floats) -> Floats:
    return class_density(1, x) / (class_density(1, x) + class_density(0, x))


def simulate(seed: int, per_class: int) -> Result:
    rng = np.random.RandomState(seed)
    x = np.concatenate([rng.normal(mean, sd, per_class) for mean, sd in CLASSES.values()])
    return {"x": x, "y": np.repeat(list(CLASSES), per_class)}

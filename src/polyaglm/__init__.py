"""Bayesian logistic and count regression by exact Pólya-gamma augmentation.

Names are imported on first use, so that drawing from the distribution does not load pandas.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "distribution.draws": ["draw_polyagamma", "random_polyagamma"],
    "distribution.frozen": ["PolyaGamma"],
    "distribution.moments": ["sigmoid_bound", "softplus_bound"],
    "distribution.stream": ["new_stream"],
    "algebra.priors": ["Exponential", "Gamma", "HalfNormal", "HalfStudentT", "LogNormal", "Normal"],
    "algebra.update": ["gaussian_update"],
    "data.files": ["read_table"],
    "data.kernels": ["Matern", "SquaredExponential"],
    "fit.fit": ["Fit"],
    "fit.loo": ["compare"],
    "fit.storage": ["load"],
    "model.linear": ["Model"],
    "model.process": ["GaussianProcess"],
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("polyaglm")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'polyaglm' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"polyaglm.{_HOME_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__

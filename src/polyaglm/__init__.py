"""Bayesian logistic and count regression by exact Pólya-gamma augmentation.

The public names are listed in __init__.pyi, where editors and mypy see them. Each is imported on first use, so that
drawing from the distribution does not load pandas.
"""

import lazy_loader

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version("polyaglm")
    globals()[name] = _load(name)  # kept, because a second look-up would cost as much as a draw
    return globals()[name]

"""What the notebooks share: the style, the way to the results, and a few ways to draw."""

from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from IPython.display import HTML, Markdown, display
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm

from polyaglm.fit.style import STYLE
from polyaglm.runtime.jit import Floats
from polyaglm.study.stage import Result, read_result

RESULTS = Path("../results")
plt.rcParams.update(STYLE | {"figure.dpi": 105, "figure.figsize": (7.4, 3.0)})


def result(name: str) -> Result:
    if not (path := RESULTS / f"{name}.json").exists():
        raise FileNotFoundError(f"{path} is missing. Run snakemake -j4 first.")
    return read_result(path)


def say(text: str) -> None:
    """Prose that quotes results."""
    display(Markdown(" ".join(text.split())))


def show(table: pd.DataFrame, digits: int = 3) -> None:
    def number(value: float) -> str:
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.{digits}f}"

    counts = {name: "{:,.0f}".format for name in table.columns if str(name).startswith("ess_")}
    display(HTML(table.to_html(float_format=number, formatters=counts, na_rep="", border=0)))


def coloured_lines(axes: Any, x: Floats, curves: Floats, order: Any, **style: Any) -> Any:
    """One line for each row of `curves`, coloured by its place in `order` on a log scale."""
    lines = LineCollection([np.column_stack([x, y]) for y in curves], array=np.asarray(order), norm=LogNorm(), **style)
    axes.add_collection(lines)
    axes.autoscale_view()
    return lines


def ellipse(axes: Any, mean: Floats, cov: Floats, share: float = 0.95, **style: Any) -> None:
    """The contour that holds `share` of a bivariate Gaussian."""
    angle = np.linspace(0, 2 * np.pi, 100)
    circle = np.sqrt(-2 * np.log(1 - share)) * np.array([np.cos(angle), np.sin(angle)])
    axes.plot(*(mean[:, None] + np.linalg.cholesky(cov) @ circle), **style)


def band(axes: Any, x: Floats, table: Any, colour: str, label: str | None = None) -> None:
    axes.fill_between(x, table["lower"], table["upper"], color=colour, alpha=0.22, lw=0)
    axes.plot(x, table["mean"], color=colour, label=label)


def rug(axes: Any, data: Result) -> None:
    """The primer's points at their labels."""
    axes.plot(data["x"], data["y"], "|", color="black", alpha=0.5, markersize=7)

"""The one style of every figure: Okabe and Ito's colour-blind-safe colours, and viridis for order."""

from typing import Any

from cycler import cycler

COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
BLUE, ORANGE, GREEN = COLOURS[:3]
GREY = "#666666"
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "figure.constrained_layout.use": True,
    "figure.figsize": (6.4, 3.2),
    "font.size": 9,
    "image.cmap": "viridis",
    "legend.frameon": False,
    "lines.markersize": 4,
}


def colour(k: int) -> str:
    """Of the k-th class. matplotlib's own "C0" is looked up only when a figure is shown, outside this style."""
    return COLOURS[k % len(COLOURS)]

"""The look that this package's figures share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "0.35"
STYLE: Any = {
    "text.parse_math": False,  # labels hold users' text
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "axes.titlelocation": "left",
    "legend.frameon": False,
    "legend.fontsize": "small",
}


@contextmanager
def new_figure(width: float, height: float, *, shown: bool = True) -> Iterator["Figure"]:
    """A figure of that size in inches, to be drawn inside the block; pyplot's own if `shown`."""
    import matplotlib.figure
    import matplotlib.pyplot as plt

    # Made outside the block, whose end would undo a notebook's switch to showing figures.
    make: Any = plt.figure if shown else matplotlib.figure.Figure
    figure = make(figsize=(width, height), layout="constrained")
    with matplotlib.rc_context(STYLE):
        yield figure

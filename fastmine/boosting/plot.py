"""The learning curve of gradient boosting."""

import numpy as np

from fastmine.plot.marks import titled
from fastmine.plot.style import BLUE, ORANGE, canvas, label, styled

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure


@styled
def draw(measure: str, training: np.ndarray, held_out: np.ndarray, ax: Axes | None) -> Figure:
    figure, ax = canvas(ax)
    ax.plot(training, color=ORANGE, linewidth=1.3, label="training rows")
    if len(held_out):
        ax.plot(held_out, color=BLUE, linewidth=2, label="held-out rows")
    ax.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    ax.margins(x=0.01)
    ax.set(xlabel="iteration", ylabel=label(measure))
    ax.legend()
    titled(ax, "Learning curve", f"the last is {(held_out if len(held_out) else training)[-1]:.4g}")
    return figure

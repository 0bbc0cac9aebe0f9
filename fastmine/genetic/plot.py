"""How a genetic algorithm's fitness moved, generation by generation."""

import numpy as np
import pandas as pd

from fastmine.plot.marks import titled
from fastmine.plot.style import BLUE, GRID, ORANGE, canvas, styled, with_commas

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_MAX_POINTS = 2000


@styled
def draw(history: pd.DataFrame, ax: Axes | None) -> Figure:
    figure, ax = canvas(ax)
    last = len(history) - 1
    shown = history.iloc[np.unique(np.linspace(0, last, _MAX_POINTS).round().astype(int))]
    shown = shown.where(np.isfinite(shown))
    marker = "o" if last < 20 else ""
    ax.plot(shown["population_mean"], color=ORANGE, linewidth=1.1, marker=marker, ms=3, label="population's mean")
    ax.plot(shown["best"], color=BLUE, linewidth=2, marker=marker, ms=3, label="best so far")
    if infeasible := int((history["violation"] != 0).sum()):
        ax.axvspan(0, min(infeasible, last), color=GRID, linewidth=0, zorder=0, label="no feasible point yet")
    fitness = shown[["best", "population_mean"]].stack()
    if fitness.min() >= 0 and fitness.max() > 100 * (least := fitness[fitness > 0].min()):
        if fitness.min() > 0:
            ax.set_yscale("log")
        else:
            ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(max(least, fitness.max() * 1e-12))))
            ax.locator_params(axis="y", numticks=8)
    else:
        with_commas(ax.yaxis)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    with_commas(ax.xaxis)
    ax.margins(x=0.01)
    ax.set(xlabel="generation", ylabel="fitness")
    ax.legend()
    best, found = history["best"].iloc[-1], history[["best", "violation"]]
    first = int((found == found.iloc[-1]).all(axis=1).argmax())
    titled(ax, f"Best fitness {best:.6g}", f"first reached in generation {first:,} of {last:,}")
    return figure

"""The results of `fastmine experiment` along one factor."""

from typing import Any

import numpy as np
import pandas as pd

from fastmine.core.style import COLOURS, counted
from fastmine.plot.style import INK, MUTED, legend, panels, styled

from matplotlib import ticker
from matplotlib.figure import Figure

_MB = 1 << 20
_FACTORS = {"rows": "rows", "columns": "columns", "memory_limit": "memory limit, MB", "workers": "workers"}
_MEASURES = {  # a title, a unit, and whether the scale is logarithmic
    "seconds": ("Time, seconds", 1, True),
    "peak_bytes": ("Peak memory, MB", _MB, False),
    "passes": ("Passes over the data", 1, False),
    "bytes_moved": ("Read, written and sent, MB", _MB, True),
    "accuracy": ("Accuracy on new rows, %", 0.01, False),
}
# Exact trees have solid lines. The first is wide, so that it shows behind its equals.
_METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "memory": ("in memory", {"color": INK, "linewidth": 3.2, "alpha": 0.45, "marker": "o"}),
    "sliq": ("SLIQ", {"color": COLOURS[0], "marker": "o"}),
    "sprint": ("SPRINT", {"color": COLOURS[1], "marker": "s"}),
    "rainforest": ("RainForest", {"color": COLOURS[2], "marker": "D"}),
    "dask": ("RainForest on Dask", {"color": COLOURS[9], "marker": "P"}),
    "sampling": ("a sample", {"color": COLOURS[3], "marker": "v", "linestyle": "--"}),
    "binning": ("binning first", {"color": COLOURS[4], "marker": "^", "linestyle": "--"}),
    "chunks": ("a tree for each chunk", {"color": COLOURS[5], "marker": "x", "linestyle": "--"}),
}
_PLAIN = ticker.FuncFormatter(lambda value, _: f"{value:,.10g}")


@styled
def draw(results: pd.DataFrame, factor: str) -> Figure:
    """A panel for each measure, and a line for each method. A run that was refused leaves a gap.

    Of repeats, a point is the mean, and its bar reaches from the least to the greatest.
    """
    figure, [*axes, key] = panels(len(_MEASURES) + 1, 3.3, 2.6)
    results = results.assign(x=results[factor].astype(float) / (_MB if factor == "memory_limit" else 1))
    n_repeats = int(results["repeat"].max())
    limits, lines = results.groupby("x")["memory_limit"].first() / _MB, {}
    for ax, (measure, (title, unit, logarithmic)) in zip(axes, _MEASURES.items(), strict=True):
        for method, runs in results.groupby("method", sort=False):
            name, look = _METHODS[method]
            values = pd.Series(runs[measure].to_numpy(float, na_value=np.nan) / unit, runs["x"]).groupby("x")
            means = values.mean()
            [lines[name]] = ax.plot(means.index, means, markersize=4, **look)
            if n_repeats > 1:
                reach = [(means - values.min()).abs(), (values.max() - means).abs()]
                ax.errorbar(means.index, means, reach, fmt="none", ecolor=look["color"], elinewidth=0.9, capsize=2.5)
        if measure == "peak_bytes":
            [limit] = ax.plot(limits.index, limits.to_numpy(float), ":", color=MUTED)
        ax.set(title=title, xlabel=_FACTORS[factor], xscale="log")
        ax.set_xticks(limits.index, [f"{value:,.10g}" if value >= 1 else f"{value:.2g}" for value in limits.index])
        if logarithmic and results[measure].notna().any():
            ax.set_yscale("log")
            ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        elif measure != "accuracy":
            ax.set_ylim(bottom=0)
        ax.yaxis.set_major_formatter(_PLAIN)
        ax.minorticks_off()
    key.set_axis_off()
    legend(key, [*lines.values(), limit], [*lines, "the limit"], loc="center", handlelength=3)
    first = results.iloc[0]
    fixed = {
        "rows": f"{first['rows']:,} rows",
        "columns": f"{first['columns']} columns",
        "memory_limit": f"a limit of {first['memory_limit'] / _MB:,.4g} MB",
        "workers": counted(int(first["workers"]), "worker"),
    }
    del fixed[factor]
    title = f"By {factor.replace('_', ' ')}, with {', '.join(fixed.values())}"
    if n_repeats > 1:
        title += f"; the mean and the range of {n_repeats} repeats"
    figure.suptitle(title, x=0.01, ha="left")
    return figure

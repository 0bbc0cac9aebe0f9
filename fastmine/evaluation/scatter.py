"""Predictions against actual values, as a grid of shaded cells in SVG, whose size does not grow with the rows."""

import numpy as np

from fastmine.core.style import COLOURS
from fastmine.html.parts import Html, tag

_CELLS, _CELL = 48, 5  # along each side, and in pixels
_SIDE = _CELLS * _CELL
_SHADES = 5


def against_actual(actual: np.ndarray, predicted: np.ndarray) -> Html | None:
    finite = np.isfinite(actual) & np.isfinite(predicted)
    both = np.array([actual[finite], predicted[finite]])
    low, high = both.min(initial=np.inf), both.max(initial=-np.inf)
    if not 0 < high - low < np.inf:
        return None
    across, up = np.minimum((both - low) / (high - low) * _CELLS, _CELLS - 1).astype(int)
    counts = np.bincount(across * _CELLS + up, minlength=_CELLS**2).reshape(_CELLS, _CELLS)
    shades = np.ceil(_SHADES * np.log1p(counts) / np.log1p(counts.max()))
    marks = []
    for shade in range(1, _SHADES + 1):
        cells = "".join(
            f"M{x * _CELL} {_SIDE - y * _CELL - _CELL / 2}h{_CELL}" for x, y in np.argwhere(shades == shade)
        )
        marks.append(
            tag("path", d=cells, style=f"stroke:{COLOURS[0]};stroke-width:{_CELL};opacity:{0.1 + 0.18 * shade:.2f}")
        )
    ticks = {f"{tick:,.12g}": (tick - low) / (high - low) * _SIDE for tick in round_ticks(low, high)}
    left = 30 + 7 * max(map(len, ticks), default=0)
    for text, place in ticks.items():
        marks.insert(0, tag("path.grid", d=f"M{place:.1f} 0v{_SIDE}M0 {_SIDE - place:.1f}h{_SIDE}"))
        marks.append(tag("text", text, x=f"{place:.1f}", y=_SIDE + 15))
        marks.append(tag("text.end", text, x=-6, y=f"{_SIDE - place + 4:.1f}"))
    marks += [
        tag("path.guide", d=f"M0 {_SIDE}L{_SIDE} 0"),
        tag("text", "actual", x=_SIDE // 2, y=_SIDE + 33),
        tag("text", "predicted", transform=f"translate({12 - left} {_SIDE // 2})rotate(-90)"),
    ]
    width = left + _SIDE + 25
    title = tag("title", "Predicted against actual values")
    return tag("svg", title, marks, viewBox=f"{-left} -10 {width} {_SIDE + 48}", width=width, role="img")


def round_ticks(low: float, high: float) -> np.ndarray:
    """Two to four round numbers."""
    unit = 10 ** np.floor(np.log10((high - low) / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if (high - low) / (unit * factor) < 4)
    return np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step + 0.0

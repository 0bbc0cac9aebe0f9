"""The curves of two classes, in SVG."""

from typing import Any

from fastmine.evaluation import curves
from fastmine.evaluation.scatter import round_ticks
from fastmine.html.parts import Html, join, note, tag

_SIDE, _LEFT = 180, 46  # in pixels


def curves_html(evaluations: list[Any]) -> Html | None:
    if not evaluations or not curves.has_curves(evaluations[0]):
        return None
    charts = curves.charts(evaluations, "all")
    key = [[tag("b", "━ ", style=f"color:{line.colour}"), line.name, "\u2003"] for line in charts[0].lines]
    return join(
        tag("p", key) if len(evaluations) > 1 else None,
        tag("div.beside", [_svg(chart) for chart in charts]),
        note(
            f"The positive class is {evaluations[0].positive_class!r}. "
            "A dashed line shows guessing or, under calibration, probabilities that are right."
        ),
    )


def _svg(chart: curves.Chart) -> Html:
    def height(y: float) -> float:
        return round(_SIDE * (1 - y / chart.top), 1)

    def path(xs: Any, ys: Any) -> str:
        return "M" + " ".join(f"{x * _SIDE:.1f},{height(y)}" for x, y in zip(xs, ys, strict=True))

    marks = []
    for x in (0, 0.5, 1):
        marks += [tag("path.grid", d=path([x, x], [0, chart.top])), tag("text", x, x=f"{x * _SIDE}", y=_SIDE + 15)]
    for y in round_ticks(0, chart.top):
        marks += [tag("path.grid", d=path([0, 1], [y, y])), tag("text.end", f"{y:g}", x=-6, y=f"{height(y) + 4:.1f}")]
    marks.append(tag("path.guide", d=path([0, 1], chart.guide)))
    for line in reversed(chart.lines):  # the best on top
        name = tag("title", f"{line.name}: {chart.kind.measure} {line.figure}" if line.figure else line.name)
        marks.append(
            tag("path", name, d=path(line.x, line.y), style=f"fill:none;stroke:{line.colour};stroke-width:1.6")
        )
        if chart.has_dots:
            marks += [
                tag("circle", cx=f"{x * _SIDE:.1f}", cy=f"{height(y)}", r="2.5", style=f"fill:{line.colour}")
                for x, y in zip(line.x, line.y, strict=True)
            ]
    marks += [
        tag("text", chart.kind.title, x=_SIDE // 2, y=-10, style="font-weight:600"),
        tag("text", chart.kind.x, x=_SIDE // 2, y=_SIDE + 33),
        tag("text", chart.kind.y, transform=f"translate({12 - _LEFT} {_SIDE // 2})rotate(-90)"),
    ]
    width = _LEFT + _SIDE + 10
    frame = f"{-_LEFT} -26 {width} {_SIDE + 66}"
    return tag("svg", tag("title", chart.kind.title), marks, viewBox=frame, width=width, role="img")

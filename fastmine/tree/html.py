"""A tree whose branches fold and unfold, as nested `details`."""

from fastmine.core.style import counted, largest, percent, short, terms, width
from fastmine.html.parts import Html, bar, join, note, tag
from fastmine.tree.base import TreeEstimator
from fastmine.tree.outline import DisplayNode, Outline, open_nodes

_FIRST_ENDS = 12  # that show before any click
_LONGEST_ANSWER, _LONGEST_TEXT = 22, 600


def tree_html(model: TreeEstimator, max_leaves: int) -> Html:
    outline = Outline(model, max_leaves, letters=160)
    key, unfolded = outline.key, open_nodes(model.tree_, _FIRST_ENDS)
    answers = {twig: outline.mean(twig) if outline.has_equations else twig.answer for twig in outline.twigs}

    def branch(twig: DisplayNode) -> Html:
        hidden = twig.folded and tag("span.faint", f" … {counted(twig.folded, 'leaf', 'leaves')}")
        cells = [
            tag("span.test", short(twig.condition, _LONGEST_TEXT), hidden or None),
            bar(outline.bar(twig), _shares(model, twig) if key else ""),
            tag("span.answer", short(answers[twig], _LONGEST_ANSWER)),
            tag("span.share", percent(twig.value.max()) if twig.weight else None) if key else None,
            tag("span.rows", twig.rows),
        ]
        if twig.children:
            below = tag("div", list(map(branch, twig.children)))
            return tag("details", tag("summary.row", cells), below, open=twig.node in unfolded and "open")
        if outline.has_equations and not twig.folded:
            equation = [tag("span", term) for term in terms(short(twig.answer, _LONGEST_TEXT))]
            return join(tag("div.row", cells), tag("div.equation", equation))
        return tag("div.row", cells)

    bars, answer = outline.headings[0], "mean" if outline.has_equations else outline.headings[1]
    head = [tag("span.test"), tag("span.bar", bars), tag("span.answer", answer), tag("span.share") if key else None]
    letters = min(_LONGEST_ANSWER, max(map(width, [answer, *answers.values()])))
    tests = (
        70
        if outline.has_equations
        else max(width(t.condition) + 2 * t.depth + 12 * bool(t.folded) for t in outline.twigs)
    )
    sizes = f"--width:{min(max(tests, 26), 76) + letters + 38}ch;--answer:{letters + 2}ch;"
    sizes += f"--rows:{max(4, len(outline.root.rows)) + 1}ch"
    names = zip(key.names, key.colours, strict=True) if key else ()
    return join(
        note(outline.caption),
        tag("p", [tag("span.key", tag("i", style=f"background:{colour}"), short(name)) for name, colour in names]),
        tag("div.scroll.tree", tag("div.row.head", head, tag("span.rows", "rows")), branch(outline.root), style=sizes),
    )


def _shares(model: TreeEstimator, twig: DisplayNode) -> str:
    heaviest = [index for index in largest(twig.value, 4) if twig.value[index]]
    return ", ".join(f"{short(model.classes_[index], 20)}: {percent(twig.value[index])}" for index in heaviest)

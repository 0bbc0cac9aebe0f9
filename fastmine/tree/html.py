"""A tree whose branches fold and unfold, as nested `details`."""

from fastmine.core.style import counted, largest, percent, short, terms, width
from fastmine.html.parts import Html, bar, join, note, tag
from fastmine.tree.base import TreeEstimator
from fastmine.tree.outline import DisplayNode, Outline, open_nodes

_FIRST_LEAVES = 12  # that show before any click
_LONGEST_ANSWER, _LONGEST_TEXT = 22, 600


def tree_html(model: TreeEstimator, max_leaves: int) -> Html:
    outline = Outline(model, max_leaves, letters=160)
    key, unfolded = outline.key, open_nodes(model.tree_, _FIRST_LEAVES)
    answers = {node: outline.mean(node) if outline.has_equations else node.answer for node in outline.nodes}

    def branch(node: DisplayNode) -> Html:
        hidden = tag("span.faint", f" … {counted(node.folded, 'leaf', 'leaves')}") if node.folded else None
        cells = [
            tag("span.test", short(node.condition, _LONGEST_TEXT), hidden),
            bar(outline.bar(node), _shares(model, node) if key else ""),
            tag("span.answer", short(answers[node], _LONGEST_ANSWER)),
            tag("span.share", percent(node.value.max()) if node.weight else None) if key else None,
            tag("span.rows", node.rows),
        ]
        if node.children:
            below = tag("div", list(map(branch, node.children)))
            return tag("details", tag("summary.row", cells), below, open=node.index in unfolded and "open")
        if outline.has_equations and not node.folded:
            equation = [tag("span", term) for term in terms(short(node.answer, _LONGEST_TEXT))]
            return join(tag("div.row", cells), tag("div.equation", equation))
        return tag("div.row", cells)

    bars, answer = outline.headings[0], "mean" if outline.has_equations else outline.headings[1]
    head = [tag("span.test"), tag("span.bar", bars), tag("span.answer", answer), tag("span.share") if key else None]
    letters = min(_LONGEST_ANSWER, max(map(width, [answer, *answers.values()])))
    tests = 70 if outline.has_equations else max(map(_condition_width, outline.nodes))
    sizes = f"--width:{min(max(tests, 26), 76) + letters + 38}ch;--answer:{letters + 2}ch;"
    sizes += f"--rows:{max(4, len(outline.root.rows)) + 1}ch"
    names = zip(key.names, key.colours, strict=True) if key else ()
    return join(
        note(outline.caption),
        tag("p", [tag("span.key", tag("i", style=f"background:{colour}"), short(name)) for name, colour in names]),
        tag("div.scroll.tree", tag("div.row.head", head, tag("span.rows", "rows")), branch(outline.root), style=sizes),
    )


def _condition_width(node: DisplayNode) -> int:
    """With its indentation, and any note of the leaves that it hides."""
    return width(node.condition) + 2 * node.depth + (12 if node.folded else 0)


def _shares(model: TreeEstimator, node: DisplayNode) -> str:
    heaviest = [index for index in largest(node.value, 4) if node.value[index]]
    return ", ".join(f"{short(model.classes_[index], 20)}: {percent(node.value[index])}" for index in heaviest)

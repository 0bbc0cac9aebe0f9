"""Results as Markdown tables, and their places in the pages under docs/benchmarks."""

import functools
import platform
import re
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

OURS = "fastmine"
ROOT = Path(__file__).parent.parent
PAGES = ROOT / "docs" / "benchmarks"
LOST = ["lost", OURS, "fastest peer", "ratio"]  # the headings of a list of rows that a peer wins
_BLOCK = re.compile(r"<!-- table (\S+) -->\n(.*?)<!-- end of table -->", re.DOTALL)


class Table(NamedTuple):
    """The arguments of the marker `table`."""

    name: str
    packages: tuple[str, ...] = ()  # the peers' distributions, for their versions
    against: dict[str, list[str]] | None = None  # ratio columns: a heading and its peers; by default, all peers in one
    render: Callable | None = None  # from the results to Markdown tables, in place of the usual ones


class Case(NamedTuple):
    table: str
    row: str
    contestant: str


@functools.cache
def setting(packages):
    """The release, the hardware and the other versions of this run."""
    import joblib

    import fastmine

    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    hardware = f"{joblib.cpu_count()} cores of {model[1] if model else platform.machine()}"
    versions = [
        f"{name} {found.version}" for name in ("numba", *packages) for found in metadata.distributions(name=name)
    ]
    return [f"{OURS} {fastmine.__version__} on {hardware}", f"Python {platform.python_version()}", *versions]


def render(table, results):
    """Times and ratios, the answers, and the setting. With one contestant, times and answers share a table."""
    rows = {}
    for case, result in results.items():
        rows.setdefault(case.row, {})[case.contestant] = result
    contestants = sorted(_distinct(case.contestant for case in results), key=lambda name: not name.startswith(OURS))
    if table.render:
        parts = table.render(results)
    elif len(contestants) == 1:
        parts = [_figures({row: cells[contestants[0]] for row, cells in rows.items()})]
    else:
        timed = any("seconds" in result for result in results.values())
        parts = [timed and _times(table, rows, contestants), _answers(rows, contestants)]
    used = _distinct(part for result in results.values() for part in result.get("setting", ()))
    return "\n\n".join(filter(None, [*parts, used and f"<sub>Measured with {', '.join(used)}.</sub>"]))


def published():
    """The page and the text of each table, by its name."""
    return {name: (page, text) for page in sorted(PAGES.glob("*.md")) for name, text in blocks(page).items()}


def blocks(page):
    """The text between each pair of a page's markers, by their name."""
    return {name: text.strip() for name, text in _BLOCK.findall(page.read_text(encoding="utf-8"))}


def publish(page, name, text):
    """Puts a table between its markers."""
    opening, closing = f"<!-- table {name} -->", "<!-- end of table -->"
    before, rest = page.read_text(encoding="utf-8").split(opening)
    page.write_text(f"{before}{opening}\n{text}\n{closing}{rest.partition(closing)[2]}", encoding="utf-8")


def _peers(contestants):
    return [name for name in contestants if not name.startswith(OURS) and name != "reference"]


def _times(table, rows, contestants):
    groups = {"the fastest peer": _peers(contestants)} if table.against is None else table.against
    seconds = {row: {name: cell.get("seconds") for name, cell in cells.items()} for row, cells in rows.items()}
    ratios = {row: [_ratio(times, group) for group in groups.values()] for row, times in seconds.items()}
    lines = [
        [row, *(duration(times.get(name)) for name in contestants), *map(factor, ratios[row])]
        for row, times in seconds.items()
    ]
    if len(rows) > 2 and groups:
        columns = [list(filter(None, column)) for column in zip(*ratios.values(), strict=True)]
        means = [geometric_mean(column) if column else None for column in columns]
        lines.append(["geometric mean", *[""] * len(contestants), *map(factor, means)])
    return markdown(["", *contestants, *(f"against {group}" for group in groups)], lines)


def _ratio(times, peers):
    known = [times[name] for name in peers if times.get(name)]
    return min(known) / times[OURS] if known and times.get(OURS) else None


def _answers(rows, contestants):
    names = _distinct(name for cells in rows.values() for cell in cells.values() for name in cell["answer"])
    lines = []
    for row, cells in rows.items():
        shown = [name for name in names if any(name in cell["answer"] for cell in cells.values())]
        answers = [cells.get(contestant, {}).get("answer") for contestant in contestants]
        texts = [" / ".join(_figure(answer.get(name, "-")) for name in shown) if answer else "" for answer in answers]
        if shown:
            lines.append([f"{row}: {' / '.join(shown)}".replace("_", " "), *texts])
    return lines and markdown(["answer", *contestants], lines)


def _figures(rows):
    timed = any("seconds" in result for result in rows.values())
    names = _distinct(name for result in rows.values() for name in result["answer"])
    lines = [
        [row, *[duration(result.get("seconds"))] * timed, *(_figure(result["answer"].get(name, "")) for name in names)]
        for row, result in rows.items()
    ]
    return markdown(["", *["time"] * timed, *(name.replace("_", " ") for name in names)], lines)


def _distinct(values):
    return list(dict.fromkeys(values))


def duration(seconds):
    if seconds is None:
        return ""
    unit, scale = ("s", 1) if seconds >= 0.1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def factor(ratio):
    return "" if ratio is None else f"**{ratio:,.{2 if ratio < 2 else 1}f}x**"


def _figure(value):
    return f"{value:.4g}" if isinstance(value, float) else f"{value:,}" if type(value) is int else str(value)


def markdown(header, lines, rule=None):
    rule = rule or ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *lines))

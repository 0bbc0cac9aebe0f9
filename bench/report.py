"""Results as the Markdown tables of docs/benchmarks.md."""

import functools
import platform
import re
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

OURS = "fastmine"
OVERVIEW = "overview"  # the place on the page for what all the tables have in common


class Table(NamedTuple):
    """The arguments of the marker `table`."""

    name: str
    packages: tuple[str, ...] = ()  # the peers' distributions, for their versions
    against: dict[str, list[str]] | None = None  # ratio columns: a heading and its peers; by default, all peers in one
    render: Callable | None = None  # from the results to Markdown tables, in place of the usual ones
    contests: Callable | None = None  # from the results to each row's seconds by contestant, if a case has several
    yardsticks: tuple[str, ...] = ()  # contestants that are no peers: they do another job, or are our own


class Case(NamedTuple):
    table: str
    row: str
    contestant: str


@functools.cache
def setting(packages):
    """The hardware and the versions of this run."""
    import joblib

    import fastmine

    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    hardware = f"{joblib.cpu_count()} cores of {model[1] if model else platform.machine()}"
    versions = [
        f"{name} {found.version}" for name in ("numba", *packages) for found in metadata.distributions(name=name)
    ]
    return [hardware, f"Python {platform.python_version()}", f"fastmine {fastmine.__version__}", *versions]


def render(table, results):
    """Times and ratios, then the answers. With one contestant, times and answers share a table."""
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
    return "\n\n".join(filter(None, parts))


def overview(results_by_table):
    """The setting, and every row that a peer wins, the worst first. `results_by_table` has (table, results) pairs."""
    timed = [result for _, results in results_by_table for result in results.values() if "setting" in result]
    used = _distinct(part for result in timed for part in result["setting"])
    n_runs = len({result.get("run") for result in timed})
    ratios = []
    for table, results in results_by_table:
        for row, times in (table.contests or _contests)(results).items():
            peers = [name for name in _peers(times) if times[name] and name not in table.yardsticks]
            if ratio := _ratio(times, peers):
                fastest = min(peers, key=times.get)
                ratios.append((ratio, [row, table.name, duration(times[OURS]), fastest, factor(ratio)]))
    lost = [line for ratio, line in sorted(ratios) if ratio < 1]
    parts = [
        f"Measured in {'one run' if n_runs == 1 else f'{n_runs} runs'} on {', '.join(used)}.",
        f"Of {len(ratios):,} rows that have a peer, fastmine loses {len(lost) or 'none'}.",
        lost and markdown(["lost", "table", "fastmine", "fastest peer", "ratio"], lost),
    ]
    return "\n\n".join(filter(None, parts))


def published(page):
    """The names of the tables on a page."""
    return set(re.findall(r"<!-- table (\S+) -->", page.read_text(encoding="utf-8"))) - {OVERVIEW}


def publish(page, name, text):
    """Puts a table between its markers, or with new markers at the end of the page."""
    opening, closing = f"<!-- table {name} -->", "<!-- end of table -->"
    before, _, rest = page.read_text(encoding="utf-8").partition(opening)
    after = rest.partition(closing)[2] or "\n"
    page.write_text(f"{before.rstrip()}\n\n{opening}\n{text}\n{closing}{after}", encoding="utf-8")


def _contests(results):
    rows = {}
    for case, result in results.items():
        rows.setdefault(case.row, {})[case.contestant] = result.get("seconds")
    return rows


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


def markdown(header, lines):
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *lines))

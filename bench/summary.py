"""`python -m bench.summary` makes the headline table, its chart and the list of lost rows from the published tables."""

import re
from statistics import geometric_mean
from typing import NamedTuple

from bench import report
from bench.report import OURS, PAGES, ROOT

CHART = ROOT / "docs" / "images" / "speed.png"
# Columns of times that are no peer's: they do another job, or are our own.
YARDSTICKS = {"reference", "kd_tree", "brute", "argsort", "CART", "C4.5", "Arrow, then a warm fit"}
_SECONDS = {"s": 1, "ms": 1e-3, "µs": 1e-6}


class Headline(NamedTuple):
    job: str
    than: str
    tables: str  # their names, with spaces between
    against: str = "the fastest peer"  # how the ratio column's heading ends. Of several that match, the least counts
    rows: str = ""  # how the rows' names begin, in a table that holds several jobs


HEADLINES = [
    Headline("gradient boosting", "LightGBM, XGBoost, scikit-learn, oneDAL", "boosting-fit"),
    Headline("boosting's predictions", "LightGBM, XGBoost, oneDAL", "boosting-predict", ".*"),
    Headline("Shapley values", "LightGBM, Woodelf, shap", "shapley-boosting shapley-forest", ".*"),
    Headline("an exact tree", "scikit-learn, YDF, XGBoost", "tree-fit tree-fit-small", "the fastest exact"),
    Headline("an exact tree", "binned: LightGBM, XGBoost, oneDAL", "tree-fit tree-fit-small", "the fastest binned"),
    Headline("a random forest", "scikit-learn", "ensemble-fit", "scikit-learn", "forest"),
    Headline("a random forest", "binned: oneDAL", "ensemble-fit", "oneDAL.*", "forest"),
    Headline("bagging and AdaBoost", "scikit-learn", "ensemble-fit", "scikit-learn", "bagging|adaboost"),
    Headline("cross-validating a tree", "scikit-learn", "evaluate-tree", "scikit-learn"),
    Headline("SLIQ and SPRINT from a file", "scikit-learn in memory", "lists"),
    Headline("RainForest from a file", "Spark MLlib", "rainforest"),
    Headline("C4.5", "Weka's J48", "c45-fit"),
    Headline("a model tree", "Weka's M5P, Cubist", "model-tree-fit", ".*"),
    Headline("least squares with its tests", "oneDAL, statsmodels", "linear-fit", ".*"),
    Headline("logistic regression with its tests", "scikit-learn, oneDAL, glum, statsmodels", "logistic-fit", ".*"),
    Headline("seasonal forecasts", "statsforecast", "forecast-seasons"),
    Headline("exact nearest neighbours", "pykdtree, SciPy, scikit-learn, oneDAL", "neighbors-float64"),
    Headline("naive Bayes", "scikit-learn", "naive-bayes"),
    Headline("Bayesian networks", "pyAgrum", "bayesian-networks"),
    Headline("a genetic algorithm", "pygmo, pymoo, DEAP", "genetic-speed genetic-bits", ".*"),
]


def rows_of(text):
    """The rows of all the Markdown tables in a text, each as its cells by heading."""
    for block in text.split("\n\n"):
        if block.startswith("|"):
            header, _, *lines = ([cell.strip() for cell in line.split("|")[1:-1]] for line in block.splitlines())
            yield from (dict(zip(header, line, strict=True)) for line in lines if line[0] != "geometric mean")


def _factor(cell):
    return float(cell.strip("*x").replace(",", ""))


def ratios_of(headline, tables):
    """One for each row that has a time of one of the peers."""
    rows = [row for name in headline.tables.split() for row in rows_of(tables[name][1])]
    cells = [
        [cell for heading, cell in row.items() if cell and re.fullmatch(f"against {headline.against}", heading)]
        for row in rows
        if re.match(headline.rows, row.get("", ""))
    ]
    return [min(map(_factor, own)) for own in cells if own]


def _short(ratio):
    return f"{ratio:.{0 if ratio >= 10 else 1 if ratio >= 1.1 else 2}f}x"


def _range(ratios):
    return " to ".join(dict.fromkeys([_short(min(ratios)), _short(max(ratios))]))


def _settings(names, tables):
    """The releases and machines that some tables were measured with."""
    return sorted({pair for name in names for pair in re.findall(rf"{OURS} (\S+) on ([^,]+),", tables[name][1])})


def headline_table(tables, folder):
    """For a page in `folder`. A row names its release only if the rows differ in that."""
    filled = {headline: ratios for headline in HEADLINES if (ratios := ratios_of(headline, tables))}
    settings = _settings([name for headline in filled for name in headline.tables.split()], tables)
    releases, machines = (sorted(set(part)) for part in zip(*settings, strict=True))
    lines = []
    for headline, ratios in filled.items():
        names = headline.tables.split()
        link = f"[{headline.job}]({tables[names[0]][0].relative_to(folder).as_posix()})"
        own = ", ".join(dict.fromkeys(release for release, _ in _settings(names, tables)))
        lines.append([link, _range(ratios), str(len(ratios)), headline.than, own])
    header = ["job", "times as fast", "cases", "as the fastest of", "release"]
    width = 5 if len(releases) > 1 else 4
    table = report.markdown(
        header[:width], [line[:width] for line in lines], ["---", "--:", "--:", "---", "---"][:width]
    )
    return f"{table}\n\n<sub>Measured with {OURS} {' and '.join(releases)} on {' and '.join(machines)}.</sub>"


def losses(tables):
    """Every row that a peer wins, the worst first."""
    lost = []
    for name, (page, text) in tables.items():
        for row in rows_of(text):
            times = {
                heading: float(found[1]) * _SECONDS[found[2]]
                for heading, cell in row.items()
                if (found := re.fullmatch(r"([\d.]+) (s|ms|µs)", cell))
            }
            peers = [heading for heading in times if not heading.startswith(OURS) and heading not in YARDSTICKS]
            if list(row) == report.LOST:
                lost.append([f"[{name}]({page.name})", *row.values()])
            elif OURS in times and "" in row and peers and times[fastest := min(peers, key=times.get)] < times[OURS]:
                ratio = report.factor(times[fastest] / times[OURS])
                lost.append([f"[{name}]({page.name})", row[""], row[OURS], fastest, ratio])
    lost.sort(key=lambda line: _factor(line[-1]))
    return report.markdown(["table", "row", *report.LOST[1:]], lost, ["---", "---", "--:", "---", "--:"])


def summaries():
    """The page, the name and the text of each table that is made from others."""
    tables = {name: table for name, table in report.published().items() if name != "losses"}
    fronts = ROOT / "README.md", ROOT / "docs" / "benchmarks.md"
    return [
        *((page, "speed", headline_table(tables, page.parent)) for page in fronts),
        (PAGES / "losses.md", "losses", losses(tables)),
    ]


def draw(tables):
    """A dot for each case, on a line from the worst to the best."""
    from PIL import Image

    from matplotlib.figure import Figure

    filled = {headline: ratios for headline in HEADLINES if (ratios := ratios_of(headline, tables))}
    figure = Figure(figsize=(8, 0.8 + 0.25 * len(filled)), layout="constrained")
    axes = figure.subplots()
    for place, ratios in enumerate(filled.values()):
        axes.plot([min(ratios), max(ratios)], [place] * 2, color="#b7d3ea", linewidth=6, solid_capstyle="round")
        axes.plot(ratios, [place] * len(ratios), "o", color="#1f6fb0", markersize=4)
        axes.plot(geometric_mean(ratios), place, "|", color="black", markersize=11)
    axes.axvline(1, color="#c0392b", linewidth=1)
    axes.set(xscale="log", ylim=(len(filled) - 0.4, -0.6))
    axes.set_xlabel("times as fast as the fastest peer: each case, and their geometric mean")
    axes.set_yticks(range(len(filled)), [h.job + ", against binned" * h.than.startswith("binned") for h in filled])
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.grid(axis="x", color="#e5e5e5")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(CHART)
    with Image.open(CHART) as image:
        image.convert("RGB").quantize(64, Image.Quantize.MAXCOVERAGE).save(CHART, optimize=True)


def update():
    for page, name, text in summaries():
        report.publish(page, name, text)
    draw(report.published())


if __name__ == "__main__":
    update()

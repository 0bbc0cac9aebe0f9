"""Writes the API pages from the docstrings: `python -m docs.api.make`."""

import functools
import inspect
import re
from collections import defaultdict
from pathlib import Path

from docstring_parser import numpydoc

import fastmine
from fastmine.evaluation.comparison import Comparison
from fastmine.evaluation.evaluate import Evaluation
from fastmine.evaluation.many_series import SeriesComparison
from fastmine.evaluation.study import Study
from fastmine.linear.summary import Summary

FOLDER = Path(__file__).parent
MODULES = [fastmine, fastmine.forecast, fastmine.genetic, fastmine.metrics, fastmine.datasets]
RESULTS = [Evaluation, Comparison, Study, SeriesComparison, Summary]  # users get them, but never build them
# A page for each package, in this order.
TITLES = {
    "boosting": "Gradient boosting",
    "tree": "Decision trees",
    "rules": "Rules",
    "ensemble": "Forests, bagging and AdaBoost",
    "out_of_core": "Trees beyond memory",
    "linear": "Regression",
    "model_tree": "Model trees",
    "forecast": "Forecasting",
    "neighbors": "Nearest neighbours",
    "bayes": "Bayes",
    "genetic": "Genetic algorithms",
    "discretize": "Discretisation",
    "evaluation": "Evaluation",
    "metrics": "Error measures",
    "files": "Files",
    "datasets": "Data sets",
}
# Methods that only other parts of fastmine call.
INTERNAL = {
    "check_state",
    "migrate_fields",
    "migrate_state",
    "points",
    "genomes",
    "holds_genomes",
    "can_read",
    "strings",
}
NOTICE = "<!-- Written by `python -m docs.api.make`. Edit the docstrings. -->"
INTRODUCTION = """These are all the public names, as `help()` describes them. Any other may change in any release.
Estimators also have scikit-learn's `score`, `get_params` and `set_params`.
`fastmine.reference` holds a short NumPy version of each method, which the tests check the kernels against."""


def public():
    """Each public class and function, by the name that a program uses."""
    named = {f"{module.__name__}.{name}": getattr(module, name) for module in MODULES for name in module.__all__}
    named["fastmine.linear.DependentColumnWarning"] = fastmine.linear.DependentColumnWarning
    named["fastmine.linear.SeparationError"] = fastmine.linear.SeparationError
    return named | {result.__name__: result for result in RESULTS}


def members(owner):
    """The public methods and properties that fastmine gives a class."""
    found = {}
    for base in reversed(owner.__mro__ if inspect.isclass(owner) else ()):
        found |= {name: (base, member) for name, member in vars(base).items() if name[0] != "_"}
    return {
        name: member
        for name, (base, member) in sorted(found.items())
        if base.__module__.startswith("fastmine") and name not in INTERNAL and not name.endswith("_request")
    }


def methods(owner):
    functions = {name: getattr(owner, name, None) for name in members(owner)}
    functions = {name: inspect.unwrap(getattr(each, "__func__", each)) for name, each in functions.items()}
    return {name: each for name, each in functions.items() if inspect.isfunction(each)}


@functools.cache
def parse(documented):
    return numpydoc.parse(inspect.cleandoc(documented.__doc__ or ""))


def entries(documented, section):
    """Those of "param", "attribute", "returns" or "yields"."""
    return [each for each in parse(documented).meta if each.args[0] == section]


def example(documented):
    return inspect.cleandoc(documented.__doc__ or "").partition("Examples\n--------\n")[2]


def signature(name, documented):
    parameters = [
        each for each in inspect.signature(documented).parameters.values() if each.name not in ("self", "cls")
    ]
    plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return f"```py\n{name}{plain}\n```"


def item(entry):
    name = f"`{entry.args[1]}`" if len(entry.args) > 1 else None
    kind = entry.type_name and re.sub(r"\s+", " ", entry.type_name)
    head = f"{name} ({kind})" if name and kind else name or kind
    return f"- {head}: {entry.description}".replace("\n", "\n  ")


class Writer:
    """It describes a parameter, attribute or method where it first appears, and links to that afterwards."""

    def __init__(self):
        self.first_seen = {}

    def list_of(self, title, items, link):
        new, repeated = [], defaultdict(list)
        for entry in items:
            home = self.first_seen.setdefault(item(entry), link)
            if home == link or len(entry.args) < 2:
                new.append(item(entry))
            else:
                repeated[home].append(f"`{entry.args[1]}`")
        lines = new + [f"- {', '.join(names)}: as in {home}." for home, names in repeated.items()]
        return [f"**{title}**", "\n".join(lines)] if lines else []

    def describe(self, name, documented, page, level):
        heading = name.removeprefix("fastmine.")
        link, text = link_to(heading, page), parse(documented)
        parts = [f"{'#' * level} `{heading}`"]
        if documented not in RESULTS and not (inspect.isclass(documented) and issubclass(documented, Exception)):
            parts.append(signature(name if level == 2 else name.rpartition(".")[2], documented))
        parts += filter(None, [text.short_description, text.long_description])
        for title, section in {
            "Parameters": "param",
            "Attributes": "attribute",
            "Returns": "returns",
            "Yields": "yields",
        }.items():
            parts += self.list_of(title, entries(documented, section), link)
        if example(documented):
            parts.append(f"```pycon\n{example(documented)}\n```")
        return parts + self.describe_methods(heading, documented, page)

    def describe_methods(self, heading, owner, page):
        links, parts = [], []
        for name, method in methods(owner).items():
            key = name, method.__doc__
            if key not in self.first_seen:
                self.first_seen[key] = link_to(f"{heading}.{name}", page, name)
                parts += self.describe(f"{heading}.{name}", method, page, 3)
            links.append(self.first_seen[key])
        return [f"**Methods**: {', '.join(links)}.", *parts] if links else []


def link_to(heading, page, text=None):
    return f"[`{text or heading}`]({page}#{heading.lower().replace('.', '')})"


def pages():
    """The text of each, by its path."""
    by_package = {package: {} for package in TITLES}
    for name, documented in public().items():
        by_package[documented.__module__.split(".")[1]][name] = documented
    writer, texts, index = Writer(), {}, ["| name | what it is |", "| --- | --- |"]
    for package, title in TITLES.items():
        page, parts = f"{package}.md", [f"# {title}", NOTICE]
        index.append(f"| **{title}** | |")
        for name, documented in by_package[package].items():
            parts += writer.describe(name, documented, page, 2)
            link = link_to(name.removeprefix("fastmine."), f"api/{page}")
            index.append(f"| {link} | {parse(documented).short_description} |")
        texts[FOLDER / page] = "\n\n".join(parts) + "\n"
    return texts | {FOLDER.with_suffix(".md"): "\n\n".join(["# API", NOTICE, INTRODUCTION, "\n".join(index)]) + "\n"}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")

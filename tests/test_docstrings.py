"""Every public class, method and function has a docstring that stands alone, and the API pages repeat it."""

import doctest
import functools
import inspect
import re
import typing

import pytest
from sklearn.base import BaseEstimator, RegressorMixin

from docs.api import make

PUBLIC = make.public()
METHODS = {method: method.__qualname__ for owner in PUBLIC.values() for method in make.methods(owner).values()}
DOCUMENTED = [*PUBLIC.values(), *METHODS]
# scikit-learn defines these, so their class's example is enough.
STANDARD = re.compile(r"(partial_)?fit.*|(staged_)?(predict(\w*_proba)?|score|decision_function)|transform|[gs]et_.*")

each_docstring = pytest.mark.parametrize(
    "documented", DOCUMENTED, ids=lambda each: f"{each.__module__.split('.')[1]}-{each.__qualname__}"
)


def names_in(documented, section):
    return [name.lstrip("*") for entry in make.entries(documented, section) for name in entry.args[1].split(", ")]


def parameters_of(documented):
    if documented in make.RESULTS or (inspect.isclass(documented) and issubclass(documented, Exception)):
        return {}
    return {
        name: each for name, each in inspect.signature(documented).parameters.items() if name not in ("self", "cls")
    }


def literals_in(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return set(typing.get_args(annotation))
    return set().union(*map(literals_in, typing.get_args(annotation)))


@each_docstring
def test_a_docstring_is_complete(documented):
    assert make.parse(documented).short_description.endswith(".")
    assert not re.search(r"^ *\{\w+\}$", documented.__doc__, re.MULTILINE), "it needs @fill_doc()"
    parameters = parameters_of(documented)
    assert sorted(names_in(documented, "param")) == sorted(parameters)
    assert all(entry.description for entry in make.parse(documented).meta if entry.args[0] != "examples")

    for entry in make.entries(documented, "param"):
        options = set(re.findall(r'"([^"]*)"', (entry.type_name or "").partition("default")[0]))
        for name in entry.args[1].split(", ") if options else ():
            annotation = parameters[name].annotation
            assert annotation is typing.Any or options <= literals_in(annotation), f"{name} needs a Literal"

    if inspect.isclass(documented):
        kinds = property | functools.cached_property
        properties = {name for name, member in make.members(documented).items() if isinstance(member, kinds)}
        if issubclass(documented, RegressorMixin):
            properties -= {"classes_", "n_classes_"}  # an ensemble's raise AttributeError there
        assert properties <= set(names_in(documented, "attribute"))
        assert names_in(documented, "attribute") or not issubclass(documented, BaseEstimator)
    elif inspect.signature(documented).return_annotation is not None:
        assert make.entries(documented, "returns") or make.entries(documented, "yields")


@each_docstring
def test_its_example_runs(documented, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = doctest.DocTestParser().get_doctest(make.example(documented), {}, documented.__qualname__, None, 0)
    assert examples.examples or (documented in METHODS and STANDARD.fullmatch(documented.__name__))
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(examples).failed == 0


def test_the_api_pages_are_up_to_date():
    stale = [path.name for path, text in make.pages().items() if path.read_text(encoding="utf-8") != text]
    assert stale == [], "Run python -m docs.api.make"

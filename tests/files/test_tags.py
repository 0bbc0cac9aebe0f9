"""Model files know classes and fields by tags, which must outlast any renaming of the code."""

import dataclasses
import inspect
import json
from dataclasses import dataclass
from pathlib import Path

import fastmine
from fastmine.core.saveable import Saveable

# Every tag that a file may hold, with the tags of its fields. Add to it; never change or remove an entry.
KNOWN = json.loads(Path(__file__).with_name("tags.json").read_text())


def current_tags():
    public = [getattr(fastmine, name) for name in fastmine.__all__] + list(vars(fastmine.forecast).values())
    tags = {tag: sorted(fields) for tag, fields in Saveable.retired.items()}
    for tag, kind in Saveable.registry.items():
        if dataclasses.is_dataclass(kind):
            names = [field.name for field in dataclasses.fields(kind)]
        elif kind in public:
            declared = {name for base in kind.__mro__ for name in inspect.get_annotations(base)}
            names = [*inspect.signature(kind).parameters, *(name for name in declared if name.endswith("_"))]
        else:
            continue
        tags[tag] = sorted(kind.field_tags.get(name, name) for name in names)
    return tags


def test_the_classes_have_the_tags_that_files_know():
    assert current_tags() == KNOWN


def test_a_class_and_its_field_can_be_renamed(tmp_path, monkeypatch):
    @dataclass
    class Before(Saveable, tag="Span"):
        low: int

    @dataclass
    class After(Saveable, tag="Span", field_tags={"start": "low"}):
        start: int

    monkeypatch.setitem(Saveable.registry, "Span", Before)
    fastmine.save(Before(3), tmp_path / "before.fm")
    monkeypatch.setitem(Saveable.registry, "Span", After)
    assert fastmine.load(tmp_path / "before.fm") == After(3)
    fastmine.save(After(3), tmp_path / "after.fm")
    assert (tmp_path / "after.fm").read_bytes() == (tmp_path / "before.fm").read_bytes()

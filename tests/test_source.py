"""Rules for the source that no linter checks."""

import re
from pathlib import Path

import fastmine


def test_no_pattern_repeats_a_group_possessively():
    """Python before 3.11.5, which Debian 12 has, matches those wrongly. An atomic group does the same job."""
    sources = list(Path(fastmine.__file__).parent.rglob("*.py"))
    assert len(sources) > 100
    assert [path.name for path in sources if re.search(r"\)[*+?]\+", path.read_text("utf-8"))] == []

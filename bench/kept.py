"""What is slow to make, is the same in every run and is no time: generated files, and the peers' seeded answers."""

import json
import os
from importlib import metadata
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("BENCH_KEPT") or Path(__file__).parent.parent / ".benchmarks" / "kept")


def file(name, write):
    """The path of a file that `write(path)` makes, unless it is there already."""
    if not (path := FOLDER / name).exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        write(draft := FOLDER / f"draft {os.getpid()} {name}")
        draft.rename(path)
    return path


def answer(package, name, work):
    """What `work()` gives with this version of a peer's package."""
    try:
        name = f"{package} {metadata.version(package)} {name}.json"
    except metadata.PackageNotFoundError:
        pytest.skip(f"{package} is not installed")
    return json.loads(file(name, lambda path: path.write_text(json.dumps(work()))).read_text())

"""Redraws the images in this folder by running the examples of four pages, and packs them into 256 colours."""

import contextlib
import re
import tempfile
from pathlib import Path

from PIL import Image

FOLDER = Path(__file__).resolve().parent
NAMES = ("pictures.md", "reasons.md", "studies.md", "tutorial.md")
PAGES = "".join((FOLDER.parent / name).read_text("utf-8") for name in NAMES)
EXAMPLES = re.findall(r"^```python\n(.*?)^```$", PAGES, re.M | re.S)

with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    exec("\n".join(EXAMPLES), {})
    for path in Path().glob("*.png"):
        with Image.open(path) as image:
            image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(FOLDER / path.name, optimize=True)

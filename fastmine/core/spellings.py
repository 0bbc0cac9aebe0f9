"""Labels, such as Yes and yes, that differ only in the ways in which typists do."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

# Printable ASCII and the escapes that Python writes, between quotes.
_PRINTED_BYTES = re.compile(r"""b(['"])(?:[ -\[\]-~]|\\[\\'tnr]|\\x[0-9a-f]{2})*\1""")


def decoded(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def decode_printed_bytes(category: object) -> str | None:
    """The text "red" for "b'red'", and None for whatever is not bytes as Python prints them."""
    if isinstance(category, str) and _PRINTED_BYTES.fullmatch(category):
        return decoded(category[2:-1].encode().decode("unicode_escape").encode("latin-1"))
    return None


def normal_form(text: str) -> str:
    """What is left of a label without its case, width, kind of apostrophe, extra spaces and closing full stop."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return " ".join(text.split()).removesuffix(".")


def near_duplicates(labels: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """Pairs of the first label with some normal form and each later one with the same. The labels are distinct."""
    firsts: dict[str, Any] = {}
    for label in labels:
        if (first := firsts.setdefault(normal_form(str(label)), label)) != label:
            yield first, label


def respellings(counts: Mapping[str, int]) -> dict[str, str]:
    """The commonest spelling for each rarer one."""
    return {rare: usual for usual, rare in near_duplicates(sorted(counts, key=lambda text: (-counts[text], text)))}

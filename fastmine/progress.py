"""A progress bar for long work, shown only on a terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator

_DELAY_SECONDS = 1.5


@contextlib.contextmanager
def progress(label: str, total: float) -> Iterator[Callable[[float], object]]:
    """Yields a function that any thread may call with the amount of work that it has just finished."""
    if not getattr(sys.stderr, "isatty", bool)():  # it may be None, or a logger with nothing but `write`
        yield lambda amount: None
        return

    from tqdm import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
    with tqdm(desc=label, total=total, delay=_DELAY_SECONDS, leave=False, miniters=0, bar_format=layout) as bar:

        def advance(amount: float) -> None:
            with bar.get_lock():
                bar.update(min(amount, total - bar.n))

        yield advance

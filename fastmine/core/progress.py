"""A progress bar for long work, shown on a terminal or on request."""

import contextlib
import sys
from collections.abc import Callable, Iterator

_DELAY_SECONDS = 1.5

Advance = Callable[[float], object]


@contextlib.contextmanager
def progress(label: str, total: float, *, verbose: bool = False) -> Iterator[Advance]:
    """Yields a function that any thread may call with the amount of work that it has just finished.

    With `verbose`, the bar shows at once, terminal or not, and stays.
    """
    is_terminal = getattr(sys.stderr, "isatty", bool)()  # it may be None, or a logger with nothing but `write`
    if sys.stderr is None or not (verbose or is_terminal):
        yield lambda amount: None
        return

    from tqdm import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
    delay = 0 if verbose else _DELAY_SECONDS
    with tqdm(desc=label, total=total, delay=delay, leave=verbose, miniters=0, bar_format=layout) as bar:

        def advance(amount: float) -> None:
            with bar.get_lock():
                bar.update(min(amount, total - bar.n))

        yield advance

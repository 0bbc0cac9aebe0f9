"""Long streams of work on the thread pool."""

import queue
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from fastmine.core import threads

Item = TypeVar("Item")


def run_steps(steps: Callable[[Item, int], Iterable[object]], items: Sequence[Item], n_threads: int) -> None:
    """Exhausts `steps(item, thread)` for each item, where `thread` numbers the caller's workspace from 0.

    An error or Ctrl-C stops the other threads at their next step, however long their items are.
    """
    free_threads: queue.SimpleQueue[int] = queue.SimpleQueue()
    for thread in range(n_threads):
        free_threads.put(thread)
    stop = threading.Event()

    def exhaust(item: Item) -> None:
        thread = free_threads.get()
        try:
            for _ in steps(item, thread):
                if stop.is_set():
                    return
        except BaseException:
            stop.set()
            raise
        finally:
            free_threads.put(thread)

    try:
        threads.run(exhaust, items, n_threads)
    finally:
        stop.set()

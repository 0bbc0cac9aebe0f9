"""Long streams of work on the thread pool."""

import queue
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from fastmine.core import threads

Item = TypeVar("Item")


def drive(steps: Callable[[Item, int], Iterable[object]], items: Sequence[Item], n_threads: int) -> None:
    """Exhausts `steps(item, slot)` for each item. Threads at work have different slots, below `n_threads`.

    An error or Ctrl-C stops the other threads at their next step, however long their items are.
    """
    slots: queue.SimpleQueue[int] = queue.SimpleQueue()
    for slot in range(n_threads):
        slots.put(slot)
    stop = threading.Event()

    def exhaust(item: Item) -> None:
        slot = slots.get()
        try:
            for _ in steps(item, slot):
                if stop.is_set():
                    return
        except BaseException:
            stop.set()
            raise
        finally:
            slots.put(slot)

    try:
        threads.run(exhaust, items, n_threads)
    finally:
        stop.set()

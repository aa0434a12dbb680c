"""Waiting for many slow things at once."""

import queue
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

Key = TypeVar("Key")
Job = TypeVar("Job")
Result = TypeVar("Result")


def as_finished(work: Callable[[Job], Result], jobs: Mapping[Key, Job], threads: int) -> Iterator[tuple[Key, Result]]:
    """Yield results as they finish. After an error no job starts, but those under way are still delivered.

    The threads are daemons, unlike those of `concurrent.futures`, so Ctrl-C never waits for a server that hangs.
    """
    waiting = list(jobs.items())[::-1]
    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    errors: list[Exception] = []

    def run() -> None:
        with suppress(IndexError):
            while not errors:
                key, job = waiting.pop()
                try:
                    finished.put((key, work(job)))
                except Exception as error:
                    errors.append(error)
        finished.put(None)

    count = min(threads, len(jobs))
    for _ in range(count):
        threading.Thread(target=run, daemon=True).start()
    try:
        for _ in range(count):
            yield from iter(finished.get, None)
    finally:
        waiting.clear()
    if errors:
        raise errors[0]

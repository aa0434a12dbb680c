"""Runs many slow jobs at once, in threads."""

import itertools
import queue
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any


class Pool[Key: Hashable, Job, Result]:
    """A pool of threads that take the most urgent job first.

    After a job has raised, no more are started, but the results of those under way are still delivered. The threads are
    daemons, unlike those of `concurrent.futures`, so Ctrl-C never waits for a server that hangs.
    """

    def __init__(self, work: Callable[[Job], Result], threads: int) -> None:
        self.work, self.room, self.started = work, threads, 0
        self.pending: set[Key] = set()
        self.waiting: queue.PriorityQueue[tuple[float, int, Any]] = queue.PriorityQueue()
        # A finished job's list holds its result, or is empty if the job failed or was skipped.
        self.finished: queue.SimpleQueue[tuple[Key, list[Result]]] = queue.SimpleQueue()
        self.errors: list[Exception] = []
        self.arrivals = itertools.count()

    def submit(self, key: Key, job: Job, urgency: float = 0.0) -> None:
        self.pending.add(key)
        self.waiting.put((-urgency, next(self.arrivals), (key, job)))
        if self.started < min(self.room, len(self.pending)):
            self.started += 1
            threading.Thread(target=self._serve, daemon=True).start()

    def results(self, wait_while: Callable[[], Any], patience: float | None = None) -> Iterator[tuple[Key, Result]]:
        """Yield the results that are ready, and wait for more as long as `wait_while()` is true.

        The wait also ends when no result has come for `patience` seconds. A job's exception is raised at the end.
        """
        while self.pending and (self.errors or not self.finished.empty() or wait_while()):
            try:
                key, result = self.finished.get(timeout=None if self.errors else patience)
            except queue.Empty:
                break
            self.pending.remove(key)
            if result:
                yield key, result[0]
        if self.errors:
            raise self.errors[0]

    def close(self) -> None:
        for _ in range(self.started):
            self.waiting.put((-float("inf"), next(self.arrivals), None))

    def _serve(self) -> None:
        while item := self.waiting.get()[2]:
            result = []
            try:
                result = [] if self.errors else [self.work(item[1])]
            except Exception as error:
                self.errors.append(error)
            self.finished.put((item[0], result))


def in_batches[Key: Hashable, Job, Result](
    work: Callable[[Job], Result], jobs: Mapping[Key, Job], threads: int
) -> Iterator[dict[Key, Result]]:
    """Yield results as they come. While none does, yield empty batches, so that the caller can do other work."""
    with closing(Pool[Key, Job, Result](work, threads)) as pool:
        for key, job in jobs.items():
            pool.submit(key, job)
        while pool.pending:
            yield from ({key: result} for key, result in pool.results(wait_while=lambda: True, patience=0.25))
            yield {}


def each_of[Job, Result](work: Callable[[Job], Result], jobs: Iterable[Job], threads: int) -> list[Result]:
    """Run all jobs, and return their results in the same order."""
    results = {n: result for batch in in_batches(work, dict(enumerate(jobs)), threads) for n, result in batch.items()}
    return [results[n] for n in range(len(results))]

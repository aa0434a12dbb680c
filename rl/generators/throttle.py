"""Sends fewer requests at a time while a server limits our rate."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

GROWTH = 0.25  # Each answer raises the limit by this much.


class Throttle:
    """A limit on the requests under way. There is none at first. It halves on a refusal, and grows back with answers.

    A request keeps its place while it pauses between tries, so that others do not run into the same rate limit.
    """

    def __init__(self) -> None:
        self.limit, self.active, self.slowdowns = math.inf, 0, 0
        self.changed = threading.Condition()

    @contextmanager
    def place(self) -> Iterator[None]:
        """Count a request as under way. It must call `wait_for_turn` before each try."""
        with self.changed:
            self.active += 1
        try:
            yield
        finally:
            with self.changed:
                self.active -= 1
                self.changed.notify_all()

    def wait_for_turn(self) -> int:
        """Step aside for as long as too many requests are under way. Returns the number of slowdowns so far."""
        with self.changed:
            self.active -= 1
            try:
                self.changed.wait_for(lambda: self.active + 1 <= self.limit)
            finally:
                self.active += 1
            return self.slowdowns

    def slow_down(self, slowdowns: int) -> int:
        """Halve the limit, unless that has happened since the refused try began, when there had been `slowdowns`.

        Returns the number of this slowdown, or 0 if none was needed.
        """
        with self.changed:
            if slowdowns != self.slowdowns:
                return 0
            self.limit = max(1, min(self.limit, self.active) / 2)
            self.slowdowns += 1
            return self.slowdowns

    def speed_up(self) -> None:
        with self.changed:
            self.limit += GROWTH

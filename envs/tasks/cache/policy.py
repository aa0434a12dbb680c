"""One copy of the policy in program.py, called in the order and with the snapshots that it was scored with."""

import runpy
from pathlib import Path
from types import ModuleType

DRIVER = runpy.run_path(str(Path(__file__).with_name("driver.py")))
PROGRAM = Path(__file__).with_name("program.py")


class Policy:
    def __init__(self, capacity: int) -> None:
        self.program = ModuleType("program")  # A policy keeps its state in globals, so each cache needs its own.
        exec(compile(PROGRAM.read_bytes(), PROGRAM, "exec"), vars(self.program))
        self.cache, self.missing = {}, None  # type: ignore[var-annotated]
        self.deleted = 0
        self.snapshot = DRIVER["Snapshot"](self.cache, capacity)

    def hit(self, key: str) -> None:
        self.snapshot.access_count += 1
        self.snapshot.hit_count += 1
        self.program.update_after_hit(self.snapshot, self.cache[key])

    def evict(self, key: str, size: int) -> str:
        """Remove one object to make room for this one, and return its key."""
        self._miss(key, size)
        # A policy need not expect deletions, so it may still name a key that the user has deleted.
        named = (self.program.evict(self.snapshot, self.missing) for _ in range(self.deleted + 1))
        victim = next((key for key in named if key in self.cache), next(iter(self.cache)))
        self.remove(victim)
        return victim

    def insert(self, key: str, size: int) -> None:
        self._miss(key, size)
        self.cache[key], self.missing = self.missing, None
        self.snapshot.size += size
        self.program.update_after_insert(self.snapshot, self.cache[key])

    def remove(self, key: str) -> None:
        removed = self.cache.pop(key)
        self.deleted += self.missing is None
        self.snapshot.size -= removed.size
        self.program.update_after_evict(self.snapshot, self.missing or removed, removed)

    def _miss(self, key: str, size: int) -> None:
        if self.missing is None:
            self.missing = DRIVER["Object"](key, size)
            self.snapshot.access_count += 1

"""One copy of the policy in program.py, called in the order and with the snapshots that it was scored with."""

import runpy
from pathlib import Path
from types import ModuleType
from typing import Any

HERE = Path(__file__).parent
DRIVER, RANDOMNESS = (runpy.run_path(str(HERE / name)) for name in ("driver.py", "randomness.py"))
CODE = compile((HERE / "program.py").read_bytes(), HERE / "program.py", "exec")
Replay: Any = DRIVER["Replay"]


def load() -> ModuleType:
    """A policy keeps its state in globals, so each cache needs its own."""
    module: ModuleType = RANDOMNESS["module_with_own_generators"]("_evolved_policy", 0)
    exec(CODE, vars(module))
    return module


class Policy(Replay):
    def __init__(self, capacity: float) -> None:
        super().__init__(capacity, load)
        self.missing: Any = None  # The object that room is being made for.
        self.deleted = 0

    def hit(self, key: str) -> None:
        self.count_request()
        self.snapshot.hit_count += 1
        self.policy.update_after_hit(self.snapshot, self.cache[key])

    def evict(self, key: str, size: float) -> str:
        """Remove one object to make room for this one, and return its key."""
        self._miss(key, size)
        self.remove(victim := self.victim())
        return victim

    def victim(self) -> str:
        newcomer = self.missing or DRIVER["Object"]("", 1)
        # A policy need not expect deletions, so it may still name a key that the user has deleted.
        for _ in range(self.deleted + 1):
            if (key := self.policy.evict(self.snapshot, newcomer)) in self.cache:
                return str(key)
        return str(next(iter(self.cache)))

    def insert(self, key: str, size: float) -> None:
        self._miss(key, size)
        new, self.missing = self.missing, None
        self.add(new)

    def remove(self, key: str) -> None:
        removed = self.cache.pop(key)
        self.deleted += self.missing is None
        self.snapshot.size -= removed.size
        self.policy.update_after_evict(self.snapshot, self.missing or removed, removed)

    def count_request(self) -> None:
        if self.snapshot.access_count >= self.next_check:
            self.limit_memory()
        self.snapshot.access_count += 1

    def _miss(self, key: str, size: float) -> None:
        if self.missing is None:
            self.count_request()
            self.missing = DRIVER["Object"](key, size)

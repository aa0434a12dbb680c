"""The evolved policy in program.py as one of cachetools' caches.

@cachetools.cached(EvolvedCache(maxsize=1000))
def fetch(url): ...
"""

import runpy
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, Self

from cachetools import Cache

Policy = runpy.run_path(str(Path(__file__).with_name("policy.py")))["Policy"]
COPIED_HITS = 8  # The most hits of each key that a copy of the cache replays to its policy.


class EvolvedCache(Cache):
    """Reading a cached key is a hit, and storing a new one a miss. Like cachetools' own, it is not thread-safe."""

    def __init__(self, maxsize: float, getsizeof: Callable[[Any], float] | None = None) -> None:
        super().__init__(maxsize, getsizeof)
        self._start_policy()

    def __getitem__(self, key: Hashable) -> Any:
        if key in self._names:
            self._hit(key)
        return super().__getitem__(key)

    def __setitem__(self, key: Hashable, value: Any) -> None:
        size = self.getsizeof(value)
        if not 0 <= size <= self.maxsize:
            self._policy.count_request()
            raise ValueError("value too large" if size > 0 else "value size must be non-negative")
        if key in self._names and self._policy.cache[self._names[key]].size == size:
            self._hit(key)
        else:
            self.pop(key, None)
            name = self._name_for(key)
            while self.currsize + size > self.maxsize:
                self._drop(self._keys[self._policy.evict(name, size)])
            self._insert(key, name, size)
        super().__setitem__(key, value)

    def __delitem__(self, key: Hashable) -> None:
        self._policy.remove(self._names[key])
        self._drop(key)

    def pop(self, key: Hashable, *default: Any, **named: Any) -> Any:
        """Unlike a read, this does not count as a hit."""
        if key not in self:
            return super().pop(key, *default, **named)
        value = super().__getitem__(key)
        del self[key]
        return value

    def popitem(self) -> tuple[Hashable, Any]:
        """Remove and return the pair that the policy would evict."""
        if not self:
            raise KeyError(f"{type(self).__name__} is empty")
        key = self._keys[self._policy.victim()]
        return key, self.pop(key)

    def clear(self) -> None:
        super().clear()
        self._start_policy()

    def items(self) -> Any:
        """Iterating over the cache does not count as a request."""
        return {key: Cache.__getitem__(self, key) for key in self}.items()

    def values(self) -> Any:
        return dict(self.items()).values()

    def __copy__(self) -> Self:
        copy, state = type(self).__new__(type(self)), self.__getstate__()
        copy.__setstate__({name: part.copy() if type(part) is dict else part for name, part in state.items()})
        return copy

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_policy", "_names", "_keys")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A policy's state may not be copyable, so a new policy is shown each key's arrival and latest hits."""
        vars(self).update(state)
        uses, values = self._uses, dict(self.items())
        events = [(arrival, key) for key, (arrival, _, _) in uses.items()]
        events += [(last, key) for key, (_, last, hits) in uses.items() for _ in range(min(hits, COPIED_HITS))]
        self._start_policy()
        for _, key in sorted(events, key=lambda event: event[0]):
            if key in self._names:
                self._hit(key)
            else:
                self._insert(key, self._name_for(key), self.getsizeof(values[key]))

    def _start_policy(self) -> None:
        self._policy = Policy(self.maxsize)
        self._names: dict[Hashable, str] = {}  # What the policy calls each key.
        self._keys: dict[str, Hashable] = {}
        self._uses: dict[Hashable, tuple[int, int, int]] = {}  # When a key came and was last hit, and how often.

    def _name_for(self, key: Hashable) -> str:
        name = repr(key)  # The same after an eviction, so that a policy can remember it.
        while name in self._keys:
            name += "'"
        return name

    def _insert(self, key: Hashable, name: str, size: float) -> None:
        self._policy.insert(name, size)
        self._names[key], self._keys[name], self._uses[key] = name, key, (self._policy.snapshot.access_count, 0, 0)

    def _hit(self, key: Hashable) -> None:
        self._policy.hit(self._names[key])
        arrival, _, hits = self._uses[key]
        self._uses[key] = arrival, self._policy.snapshot.access_count, hits + 1

    def _drop(self, key: Hashable) -> None:
        del self._keys[self._names.pop(key)], self._uses[key]
        super().__delitem__(key)

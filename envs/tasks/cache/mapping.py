"""The evolved policy in program.py as a mapping, to use wherever one of cachetools' caches would go.

@cachetools.cached(EvolvedCache(maxsize=1000))
def fetch(url): ...
"""

import runpy
from collections.abc import Callable, Hashable, Iterator, MutableMapping
from pathlib import Path
from typing import Any

Policy = runpy.run_path(str(Path(__file__).with_name("policy.py")))["Policy"]


class EvolvedCache(MutableMapping[Hashable, Any]):
    """Reading a cached key is a hit, and storing a new one a miss. Like cachetools' own, it is not thread-safe."""

    def __init__(self, maxsize: int, getsizeof: Callable[[Any], int] | None = None) -> None:
        self.maxsize, self.getsizeof, self.policy = maxsize, getsizeof or (lambda _: 1), Policy(maxsize)
        self.entries: dict[Hashable, tuple[str, Any]] = {}  # The policy's name for each key, and the value.
        self.named: dict[str, Hashable] = {}

    @property
    def currsize(self) -> int:
        return self.policy.snapshot.size

    def __getitem__(self, key: Hashable) -> Any:
        name, value = self.entries[key]
        self.policy.hit(name)
        return value

    def __setitem__(self, key: Hashable, value: Any) -> None:
        size = self.getsizeof(value)
        if key in self.entries and self.policy.cache[self.entries[key][0]].size == size:
            self.entries[key] = self.entries[key][0], value
            return self.policy.hit(self.entries[key][0])
        if size > self.maxsize:
            self.policy.snapshot.access_count += 1
            raise ValueError("value too large")
        self.pop(key, None)
        name = repr(key)  # The same after an eviction, so that a policy can remember it.
        while name in self.named:
            name += "'"
        while self.currsize + size > self.maxsize:
            del self.entries[self.named.pop(self.policy.evict(name, size))]
        self.policy.insert(name, size)
        self.entries[key], self.named[name] = (name, value), key

    def __delitem__(self, key: Hashable) -> None:
        name, _ = self.entries.pop(key)
        del self.named[name]
        self.policy.remove(name)

    def pop(self, key: Hashable, *default: Any) -> Any:
        if key not in self.entries:
            return self.entries.pop(key, *default)
        value = self.entries[key][1]
        del self[key]
        return value

    def items(self) -> Any:
        """Looking through the cache is no request."""
        return {key: value for key, (_, value) in self.entries.items()}.items()

    def values(self) -> Any:
        return dict(self.items()).values()

    def __contains__(self, key: object) -> bool:
        return key in self.entries

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

"""Runs beside the policy, in the sandbox: builds its snapshots and calls it in MetaMuse's order.

The policy could tamper with any of this, to no gain. Only its victims leave, and the verifier keeps the true cache.
"""

import gc
import sys
from collections.abc import Callable
from time import perf_counter
from types import BuiltinFunctionType, FunctionType, MappingProxyType, ModuleType
from typing import Any

# A policy may use a fixed amount of memory, plus an amount for each cached object.
STATE_BYTES, BYTES_PER_OBJECT = 2 << 20, 4 << 10
REQUESTS_BETWEEN_CHECKS = 10_000


class Object:
    __slots__ = ("key", "size")

    def __init__(self, key: str, size: int) -> None:
        self.key, self.size = key, size


class Snapshot:
    __slots__ = ("access_count", "cache", "capacity", "hit_count", "size")

    def __init__(self, cache: dict[str, Object], capacity: int) -> None:
        self.cache, self.capacity = MappingProxyType(cache), capacity
        self.size = self.access_count = self.hit_count = 0

    @property
    def miss_count(self) -> int:
        return self.access_count - self.hit_count


class Replay:
    """One cache under one copy of the policy. An exported cache is one too, so it behaves as it was scored."""

    def __init__(self, capacity: int, load: Callable[[], Any]) -> None:
        self.load, self.policy = load, load()
        self.cache: dict[str, Object] = {}
        self.snapshot = Snapshot(self.cache, capacity)
        self.next_check, self.first_bytes = REQUESTS_BETWEEN_CHECKS, 0

    def limit_memory(self) -> None:
        """A policy that never forgets would grow without end. It is replaced by a new copy that is shown the cache."""
        self.next_check += max(REQUESTS_BETWEEN_CHECKS, 20 * len(self.cache))
        size = _bytes_held(self.policy)
        self.first_bytes = self.first_bytes or size  # A large table that does not grow is no leak.
        if size > max(2 * self.first_bytes, STATE_BYTES + BYTES_PER_OBJECT * len(self.cache)):
            objects, self.policy, self.snapshot.size = list(self.cache.values()), self.load(), 0
            self.cache.clear()
            for cached in objects:
                self.add(cached)
            gc.collect()  # A module and its functions form a reference cycle.

    def add(self, new: Object) -> None:
        self.cache[new.key] = new
        self.snapshot.size += new.size
        self.policy.update_after_insert(self.snapshot, new)

    def serve(self, keys: list[int], sizes: list[int] | None) -> list[int]:
        policy, cache, snapshot, victims = self.policy, self.cache, self.snapshot, []
        for position, key in enumerate(map(str, keys)):
            if snapshot.access_count >= self.next_check:
                self.limit_memory()
                policy = self.policy
            snapshot.access_count += 1
            if key in cache:
                snapshot.hit_count += 1
                policy.update_after_hit(snapshot, cache[key])
                continue
            new = Object(key, sizes[position] if sizes else 1)
            if new.size > snapshot.capacity:
                continue
            while snapshot.size + new.size > snapshot.capacity:
                victim = policy.evict(snapshot, new)
                if not isinstance(victim, str) or victim not in cache:
                    return [-1]
                evicted = cache.pop(victim)
                snapshot.size -= evicted.size
                policy.update_after_evict(snapshot, new, evicted)
                victims.append(int(victim))
            self.add(new)
        return victims


def _bytes_held(policy: ModuleType) -> int:
    """The size of all objects that can be reached from the policy's variables, not counting libraries."""
    own = vars(policy)
    seen, size, layer = {id(own), id(own["__builtins__"])}, 0, [own[name] for name in own if name[:2] != "__"]
    while layer:
        new = {id(item): item for item in layer if id(item) not in seen}
        seen.update(new)
        layer = [item for item in new.values() if not isinstance(item, ModuleType | BuiltinFunctionType)]
        layer = [it for it in layer if not isinstance(it, type | FunctionType) or it.__module__ == policy.__name__]
        size += sum(map(sys.getsizeof, layer))
        layer = gc.get_referents(*layer)
    return size


replays: list[Replay] = []
seconds = 0.0


def start(capacities: list[int]) -> None:
    # Each copy has random numbers of its own, as each exported cache does.
    replays[:] = [Replay(capacity, lambda: sys.modules["program"].__again__(seed=0)) for capacity in capacities]


def serve(batches: list[tuple[int, list[int], Any]]) -> list[list[int]]:
    global seconds
    began = perf_counter()
    victims = [replays[trace].serve(keys, sizes) for trace, keys, sizes in batches]
    seconds += perf_counter() - began
    return victims

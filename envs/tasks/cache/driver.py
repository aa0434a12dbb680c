"""Runs beside the policy, in the sandbox: builds its snapshots and calls it in MetaMuse's order.

The policy could tamper with any of this, to no gain. Only its victims leave, and the verifier keeps the true cache.
"""

import sys
from time import perf_counter
from types import MappingProxyType
from typing import Any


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
    def __init__(self, capacity: int) -> None:
        self.policy = sys.modules["program"].__again__()
        self.cache: dict[str, Object] = {}
        self.snapshot = Snapshot(self.cache, capacity)

    def serve(self, keys: list[int], sizes: list[int] | None) -> list[int]:
        policy, cache, snapshot, victims = self.policy, self.cache, self.snapshot, []
        for position, key in enumerate(map(str, keys)):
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
            cache[key] = new
            snapshot.size += new.size
            policy.update_after_insert(snapshot, new)
        return victims


replays: list[Replay] = []
seconds = 0.0


def start(capacities: list[int]) -> None:
    replays[:] = map(Replay, capacities)


def serve(batches: list[tuple[int, list[int], Any]]) -> list[list[int]]:
    global seconds
    began = perf_counter()
    victims = [replays[trace].serve(keys, sizes) for trace, keys, sizes in batches]
    seconds += perf_counter() - began
    return victims

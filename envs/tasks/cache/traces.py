"""Traces: generated, cut in two by time, or sampled by key."""

import zlib
from concurrent.futures import Future
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

KINDS = ("zipf", "scans", "loops", "shifting")
SMALLEST_SAMPLED_CAPACITY = 20  # In objects. Policies cannot be told apart in a cache much smaller.


@dataclass
class Trace:
    name: str
    keys: np.ndarray  # From 0 to the number of distinct keys, in an order that means nothing.
    sizes: np.ndarray | None  # The size of each key's object.
    capacity: int
    baselines: Future[dict[int, dict[str, int]]] | None = None  # Each baseline's misses, by the trace's `id`.

    @property
    def footprint(self) -> int:
        return int(self.keys.max()) + 1 if self.sizes is None else int(self.sizes.sum())


def make(name: str, keys: np.ndarray, sizes: np.ndarray | None, capacity: float) -> Trace:
    """Renumber the keys at random. `sizes` has one entry for each request, and an object keeps its first."""
    _, first, numbers = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(first)  # By first request, so that the result does not depend on what the keys were.
    order = order[np.random.default_rng(zlib.crc32(np.sort(first).tobytes())).permutation(len(order))]
    renumbered = np.argsort(order).astype(np.int32)[numbers]
    trace = Trace(name, renumbered, None if sizes is None else sizes[first[order]].astype(np.int64), 0)
    trace.capacity = max(1, int(Fraction(str(capacity)) * trace.footprint if capacity < 1 else capacity))
    return trace


def part(trace: Trace, requests: slice | np.ndarray, capacity: float) -> Trace:
    keys = trace.keys[requests]
    return make(trace.name, keys, None if trace.sizes is None else trace.sizes[keys], capacity)


def sample(trace: Trace, requests: int) -> Trace:
    """All requests for a random share of the keys, at that share of the capacity, which keeps the miss ratio."""
    distinct = int(trace.keys.max()) + 1
    objects_cached = trace.capacity * distinct / trace.footprint
    share = min(1.0, max(requests / len(trace.keys), SMALLEST_SAMPLED_CAPACITY / objects_cached, 1 / distinct))
    chosen = np.flatnonzero(trace.keys < round(share * distinct))[: 2 * requests]
    return part(trace, chosen, max(1, round(share * trace.capacity)))


def generate(seed: int, index: int, requests: int, capacity: float, with_sizes: bool) -> Trace:
    random, kind = np.random.default_rng([seed, index]), KINDS[index % len(KINDS)]
    objects = requests // 3
    weights = np.arange(1, objects + 1) ** -random.uniform(0.7, 1.2)
    keys = random.choice(objects, requests, p=weights / weights.sum())
    if kind == "scans":  # Runs of keys that never come back.
        length = requests // 15
        for start in random.choice(15, 4, replace=False) * length:
            keys[start : start + length] = objects + start + np.arange(length)
    elif kind == "loops":  # Half of the requests go round a set that is about as large as the cache, or larger.
        looping = random.random(requests) < 0.5
        keys[looping] = objects + np.arange(looping.sum()) % max(2, int(objects * random.uniform(0.04, 0.12)))
    elif kind == "shifting":  # The popular keys change a few times.
        phases = int(random.integers(3, 9))
        keys = (keys + np.arange(requests) * phases // requests * (objects // phases)) % objects
    sizes = np.ceil(random.lognormal(3, 1, keys.max() + 1)).astype(np.int64)[keys] if with_sizes else None
    return make(f"{kind}-{index}", keys, sizes, capacity)

"""The baselines. Each counts the misses of one well-known policy, on requests for objects that fit the cache."""

import pickle
import sys
from collections import OrderedDict
from collections.abc import Callable, Sequence
from heapq import heapify, heappop, heappush

Keys = Sequence[int]
Sizes = Sequence[int]  # The size of each key's object.


class Queue(OrderedDict[int, int]):
    """Keys, oldest first, each with a counter, and the room that they take."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes, self.used = sizes, 0

    def push(self, key: int, counter: int = 0) -> None:
        self[key] = counter
        self.used += self.sizes[key]

    def take(self, key: int | None = None) -> tuple[int, int]:
        """Remove a key, by default the oldest, and return it with its counter."""
        key, counter = self.popitem(last=False) if key is None else (key, self.pop(key))
        self.used -= self.sizes[key]
        return key, counter


def _queued(keys: Keys, sizes: Sizes, capacity: int, on_hit: Callable[[Queue, int], None]) -> int:
    queue, misses = Queue(sizes), 0
    for key in keys:
        if key in queue:
            on_hit(queue, key)
            continue
        misses += 1
        while queue.used + sizes[key] > capacity:
            oldest, marked = queue.take()
            if marked:
                queue.push(oldest)
        queue.push(key)
    return misses


def fifo(keys: Keys, sizes: Sizes, capacity: int) -> int:
    return _queued(keys, sizes, capacity, lambda queue, key: None)


def lru(keys: Keys, sizes: Sizes, capacity: int) -> int:
    return _queued(keys, sizes, capacity, Queue.move_to_end)


def clock(keys: Keys, sizes: Sizes, capacity: int) -> int:
    return _queued(keys, sizes, capacity, lambda queue, key: queue.__setitem__(key, 1))


def _ranked(keys: Keys, sizes: Sizes, capacity: int, rank: Callable[[int, int], int]) -> int:
    """Evict the lowest rank, and of equals the least recent. `rank` gets the time, and the rank so far or 0."""
    cached: dict[int, tuple[int, int, int]] = {}
    heap: list[tuple[int, int, int]] = []
    used = misses = 0
    for now, key in enumerate(keys):
        if key not in cached:
            misses, used = misses + 1, used + sizes[key]
            while used > capacity:
                if cached.get((entry := heappop(heap))[2]) is entry:
                    used -= sizes[cached.pop(entry[2])[2]]
        entry = cached[key] = (rank(now, cached[key][0] if key in cached else 0), now, key)
        heappush(heap, entry)
        if len(heap) > 4 * len(cached) + 64:  # Clear out the entries that hits have outdated.
            heapify(heap := list(cached.values()))
    return misses


def lfu(keys: Keys, sizes: Sizes, capacity: int) -> int:
    return _ranked(keys, sizes, capacity, lambda now, count: count + 1)


def belady(keys: Keys, sizes: Sizes, capacity: int) -> int:
    """Evict the key that is next needed last. This knows the future, and with equal sizes no policy does better."""
    following, next_use = memoryview(bytearray(4 * len(keys))).cast("i"), [len(keys)] * len(sizes)
    for now in reversed(range(len(keys))):
        following[now], next_use[keys[now]] = next_use[keys[now]], now
    return _ranked(keys, sizes, capacity, lambda now, _: -following[now])


def sieve(keys: Keys, sizes: Sizes, capacity: int) -> int:
    passed, ahead, misses = Queue(sizes), Queue(sizes), 0  # SIEVE's hand points between these two queues.
    for key in keys:
        if key in ahead or key in passed:
            (ahead if key in ahead else passed)[key] = 1
            continue
        misses += 1
        while passed.used + ahead.used + sizes[key] > capacity:
            oldest, marked = ahead.take()
            if marked:
                passed.push(oldest)
            if not ahead:
                passed, ahead = ahead, passed
        ahead.push(key)
    return misses


def slru(keys: Keys, sizes: Sizes, capacity: int) -> int:
    segments, room, misses = [Queue(sizes) for _ in range(4)], max(1, capacity // 4), 0
    a, b, c, d = segments
    for key in keys:
        level = 0 if key in a else 1 if key in b else 2 if key in c else 3 if key in d else None
        if level is None:
            misses += 1
            while a.used + b.used + c.used + d.used + sizes[key] > capacity:
                next(filter(None, segments)).take()
            next((segment for segment in segments if segment.used + sizes[key] <= room), segments[0]).push(key)
            continue
        segments[level].take(key)
        segments[top := min(level + 1, 3)].push(key)
        for level in range(top, -1, -1):
            if segments[level].used <= room:
                break
            while segments[level].used > room:
                oldest, _ = segments[level].take()
                if level:
                    segments[level - 1].push(oldest)
    return misses


def arc(keys: Keys, sizes: Sizes, capacity: int) -> int:
    once, twice, once_ghosts, twice_ghosts = (Queue(sizes) for _ in range(4))
    target, misses = 0.0, 0
    for key in keys:
        if key in once or key in twice:
            twice.push((once if key in once else twice).take(key)[0])
            continue
        misses, size = misses + 1, sizes[key]
        ghosts = once_ghosts if key in once_ghosts else twice_ghosts if key in twice_ghosts else None
        if ghosts is once_ghosts:
            target = min(target + size * max(twice_ghosts.used / once_ghosts.used, 1), capacity)
        elif ghosts is twice_ghosts:
            target = max(target - size * max(once_ghosts.used / twice_ghosts.used, 1), 0)
        if ghosts:
            ghosts.take(key)
        else:
            while once.used + once_ghosts.used + size > capacity:
                (once_ghosts or once).take()
            while twice_ghosts and once.used + twice.used + once_ghosts.used + twice_ghosts.used + size > 2 * capacity:
                twice_ghosts.take()
        while once.used + twice.used + size > capacity:
            if once and (once.used > target or (ghosts is twice_ghosts and once.used == target) or not twice):
                once_ghosts.push(once.take()[0])
            else:
                twice_ghosts.push(twice.take()[0])
        (once if ghosts is None else twice).push(key)
    return misses


def s3fifo(keys: Keys, sizes: Sizes, capacity: int) -> int:
    small, main, ghosts = Queue(sizes), Queue(sizes), Queue(sizes)
    small_room, misses, has_evicted = max(1, capacity // 10), 0, False
    for key in keys:
        if key in small or key in main:
            (small if key in small else main)[key] += 1
            continue
        misses, was_ghost = misses + 1, key in ghosts and ghosts.take(key)
        while small.used + main.used + sizes[key] > capacity:
            has_evicted = True
            if main.used > capacity - small_room or not small:
                while (oldest := main.take())[1]:
                    main.push(oldest[0], min(oldest[1], 3) - 1)
                continue
            while small:
                if (oldest := small.take())[1] < 2:
                    ghosts.push(oldest[0])
                    break
                main.push(oldest[0])
            while ghosts.used > capacity * 9 // 10:
                ghosts.take()
        (main if was_ghost or (small.used >= small_room and not has_evicted) else small).push(key)
    return misses


def tinylfu(keys: Keys, sizes: Sizes, capacity: int) -> int:
    """W-TinyLFU: a 1% window, and a segmented main cache that admits by frequency. Counts are exact, not sketched."""
    window, probation, protected = Queue(sizes), Queue(sizes), Queue(sizes)
    window_room, misses = max(1, capacity // 100), 0
    main_room, counts = capacity - window_room, dict[int, int]()
    period = max(10, 10 * capacity * len(sizes) // sum(sizes))
    for now, key in enumerate(keys, 1):
        counts[key] = min(counts.get(key, 0) + 1, 15)
        if now % period == 0:
            counts = {other: count // 2 for other, count in counts.items() if count > 1}
        if key in window or key in protected:
            (window if key in window else protected).move_to_end(key)
        elif key in probation:
            protected.push(probation.take(key)[0])
            while protected.used > 0.8 * main_room:
                probation.push(protected.take()[0])
        else:
            misses += 1
            window.push(key)
        while window.used > window_room:
            leaving, _ = window.take()
            while (full := probation.used + protected.used + sizes[leaving] > main_room) and (
                queue := probation or protected
            ):
                if counts.get(leaving, 0) <= counts.get(next(iter(queue)), 0):
                    break
                queue.take()
            if not full:
                probation.push(leaving)
    return misses


BASELINES = {"FIFO": fifo, "LRU": lru, "LFU": lfu, "Clock": clock, "SLRU": slru, "ARC": arc, "SIEVE": sieve}
BASELINES |= {"S3-FIFO": s3fifo, "TinyLFU": tinylfu, "Belady": belady}


def all_misses(keys: bytes, sizes: bytes, capacity: int) -> dict[str, int]:
    requests, by_key = memoryview(keys).cast("i"), memoryview(sizes).cast("q")
    return {name: count(requests, by_key, capacity) for name, count in BASELINES.items()}


if __name__ == "__main__":  # The verifier runs this file beside the first replay, on another core.
    pickle.dump([all_misses(*trace) for trace in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)

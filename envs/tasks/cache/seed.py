# EVOLVE-BLOCK-START
from heapq import heapify, heappop, heappush

heap, entries = [], {}


def evict(cache_snapshot, obj):
    while True:
        _, last, key = heappop(heap)
        if key in entries and entries[key][1] == last:
            return key


def update_after_hit(cache_snapshot, obj):
    now = cache_snapshot.access_count
    inserted, last, hits = entries.get(obj.key, (now, now, -1))
    entries[obj.key] = inserted, now, hits + 1
    heappush(heap, (float(priority(now, inserted, now - last, hits + 1, cache_snapshot.capacity)), now, obj.key))
    if len(heap) > 2 * len(entries) + 100:  # Drop what hits have outdated.
        heap[:] = [item for item in heap if item[2] in entries and entries[item[2]][1] == item[1]]
        heapify(heap)


update_after_insert = update_after_hit


def update_after_evict(cache_snapshot, obj, evicted_obj):
    del entries[evicted_obj.key]


def priority(now, inserted, gap, hits, capacity):
    """Called on each request for an object. The object with the lowest priority is evicted."""
    value = 1.0 * inserted
    return value


# EVOLVE-BLOCK-END

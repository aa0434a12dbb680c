"""The baselines. Each counts the bins that one classic rule uses. Only the count matters, so ties need no rule."""

from bisect import bisect_left, insort
from collections.abc import Callable


def next_fit(items: list[int], capacity: int) -> int:
    bins = space = 0
    for item in items:
        if item > space:
            bins, space = bins + 1, capacity
        space -= item
    return bins


def first_fit(items: list[int], capacity: int) -> int:
    """A tree holds the most space in each run of bins, unused ones included, so the first fit is one walk down."""
    leaves = 1 << len(items).bit_length()
    most, bins = [capacity] * (2 * leaves), 0
    for item in items:
        node = 1
        while node < leaves:
            node = 2 * node + (most[2 * node] < item)
        most[node] -= item
        bins = max(bins, node - leaves + 1)
        while node := node // 2:
            most[node] = max(most[2 * node], most[2 * node + 1])
    return bins


def _by_space(items: list[int], capacity: int, choose: Callable[[int, int], int]) -> int:
    """Keep the bins sorted by free space. `choose` picks one, given the first and the last index with enough room."""
    spaces: list[int] = []
    for item in items:
        tightest = bisect_left(spaces, item)
        insort(spaces, (spaces.pop(choose(tightest, len(spaces) - 1)) if tightest < len(spaces) else capacity) - item)
    return len(spaces)


def best_fit(items: list[int], capacity: int) -> int:
    return _by_space(items, capacity, lambda tightest, roomiest: tightest)


def worst_fit(items: list[int], capacity: int) -> int:
    return _by_space(items, capacity, lambda tightest, roomiest: roomiest)


def almost_worst_fit(items: list[int], capacity: int) -> int:
    return _by_space(items, capacity, lambda tightest, roomiest: max(tightest, roomiest - 1))


def harmonic_4(items: list[int], capacity: int) -> int:
    """Items of which one, two, three, or more fit a bin are packed apart, each class by next fit."""
    return sum(next_fit([item for item in items if min(capacity // item, 4) == k], capacity) for k in (1, 2, 3, 4))


def refined_first_fit(items: list[int], capacity: int) -> int:
    """Yao's: first fit in classes above 1/2, 2/5, 1/3 and 0, with every sixth item of the third joining the first."""
    classes: list[list[int]] = [[], [], [], []]
    thirds = 0
    for item in items:
        kind = (2 * item <= capacity) + (5 * item <= 2 * capacity) + (3 * item <= capacity)
        thirds += kind == 2
        classes[0 if kind == 2 and thirds % 6 == 0 else kind].append(item)
    return sum(first_fit(members, capacity) for members in classes)


RULES = (next_fit, first_fit, best_fit, worst_fit, almost_worst_fit, harmonic_4, refined_first_fit)

"""Runs beside the policy, in the sandbox: builds its snapshots and calls it in MetaMuse's order.

The policy could tamper with any of this, to no gain. Only its choices leave, and the verifier keeps the true bins.
"""

import operator
import sys
from heapq import heappop, heappush

REFUSED = -2


class Bin:
    __slots__ = ("capacity", "id", "occupied_space", "remaining_space")

    def __init__(self, id: int, capacity: int) -> None:
        self.id, self.capacity, self.occupied_space, self.remaining_space = id, capacity, 0, capacity


class Packing:
    def __init__(self, capacity: int) -> None:
        self.policy, self.capacity = sys.modules["program"].__again__(), capacity
        self.bins: list[Bin] = []
        self.roomiest: list[tuple[int, int]] = []  # A heap, in which an entry is outdated once its bin gets an item.

    def place(self, item: int) -> int:
        bins, roomiest, choice = self.bins, self.roomiest, -1
        while roomiest and -roomiest[0][0] != bins[roomiest[0][1]].remaining_space:
            heappop(roomiest)
        if roomiest and -roomiest[0][0] >= item:
            answer = self.policy.select_bin(bins.copy(), item)
            choice = operator.index(answer) if hasattr(answer, "__index__") else REFUSED
        if not -1 <= choice < len(bins):
            return REFUSED
        if choice == -1:
            bins.append(Bin(len(bins), self.capacity))
        chosen = bins[choice]
        chosen.occupied_space += item
        chosen.remaining_space -= item
        heappush(roomiest, (-chosen.remaining_space, chosen.id))
        self.policy.update_after_select(bins.copy(), item, choice)
        return choice


packings: list[Packing] = []


def start(capacities: list[int]) -> None:
    packings[:] = map(Packing, capacities)


def place(items: list[tuple[int, int]]) -> list[int]:
    return [packings[instance].place(item) for instance, item in items]

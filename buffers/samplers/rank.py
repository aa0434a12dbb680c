"""Samplers for small budgets, which draw one of the few best programs."""

from bisect import insort
from random import Random

import msgspec

from upslope.buffers.samplers import Entry

NICHE = 0.02  # A program hides those that are worse by less than this share of the gain over the seed.


class Rank(msgspec.Struct, tag="rank"):
    """A program's chance falls exponentially with its rank."""

    mean_rank: float = 3.0
    floor: float | None = None  # The first seed's fitness.
    # The fitness, the negated length, and the id. So of equals, the shorter wins.
    members: list[tuple[float, int, int]] = []

    def add(self, entry: Entry) -> None:
        id, fitness, length = entry[:3]
        self.floor = fitness if self.floor is None else self.floor
        insort(self.members, (float(f"{fitness:.12g}"), -length, id))  # The last digits are rounding noise.
        # Slight variations of the best would otherwise fill every rank, so only one is kept from each niche.
        niche = NICHE * max(self.members[-1][0] - self.floor, 0.0)
        kept = [self.members[-1]]
        for member in reversed(self.members):
            if member[0] < kept[-1][0] - niche:
                kept.append(member)
        self.members = kept[: round(20 * self.mean_rank + 1)][::-1]  # Further down, the chance is below 1e-8.

    def draw(self, random: Random, turn: int = 0) -> int:
        return self.members[-1 - _rank(random, self.mean_rank) % len(self.members)][2]

    def remove(self, id: int) -> None:
        self.members = [member for member in self.members if member[2] != id]


class Diverse(msgspec.Struct, tag="diverse"):
    """Like `Rank`, but of programs that have the same score on every instance, only the shortest is kept."""

    mean_rank: float = 3.0
    members: dict[str, tuple[float, int, int]] = {}  # By behaviour. Each is a fitness, a negated length, and an id.

    def add(self, entry: Entry) -> None:
        member = (entry.fitness, -entry.length, entry.id)
        self.members[entry.behaviour] = max(member, self.members.get(entry.behaviour, member))
        if len(self.members) > 20 * self.mean_rank + 1:
            del self.members[min(self.members, key=self.members.__getitem__)]

    def draw(self, random: Random, turn: int = 0) -> int:
        return sorted(self.members.values())[-1 - _rank(random, self.mean_rank) % len(self.members)][2]

    def remove(self, id: int) -> None:
        self.members = {name: member for name, member in self.members.items() if member[2] != id}


def _rank(random: Random, mean: float) -> int:
    return int(random.expovariate(1 / mean))

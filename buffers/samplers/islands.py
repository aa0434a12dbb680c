"""ThetaEvolve's population: islands that take turns, an archive of the best, and migration round a ring."""

from bisect import bisect_left, insort
from random import Random

import msgspec

from upslope.buffers.samplers import Entry, Member


class Islands(msgspec.Struct, tag="islands", rename={"population": "capacity", "homes": "islands", "islands": "count"}):
    population: int
    archive: int
    islands: int = 0
    homes: list[list[Member]] = []  # The members of each island.
    everyone: list[Member] = []
    arrivals: int = 0
    ages: dict[int, int] = {}  # Arrivals on each island.
    last_migration: int = 0

    def __post_init__(self) -> None:
        self.homes = self.homes or [[] for _ in range(self.islands)]

    @property
    def current(self) -> int:
        turn = max(1, self.population // (10 * len(self.homes)))
        return self.arrivals // turn % len(self.homes)

    def add(self, entry: Entry) -> None:
        member, seed = (entry.fitness, entry.id), entry.is_initial
        # Every island gets the seeds. Programs from another run are dealt out, so that the islands start out different.
        if entry.origin == "imported":
            homes = [min(self.homes, key=len)]
        else:
            homes = self.homes if seed else [self.homes[self.current]]
        for members in [self.everyone, *homes]:
            insort(members, member)
        if len(self.everyone) > self.population:
            self._evict(self.everyone[1] if self.everyone[0] == member else self.everyone[0])
        if not seed:
            age = self.ages[self.current] = self.ages.get(self.current, 0) + 1
            self.arrivals += 1
            if age >= self.last_migration + 50:
                self.last_migration = age
                self._migrate()

    def draw(self, random: Random, turn: int = 0) -> int:
        island, archive = self.homes[self.current], self.everyone[-self.archive :]
        local_archive = island[bisect_left(island, archive[0]) :]
        pools = [island or self.everyone, local_archive or archive, self.everyone]
        return random.choice(random.choices(pools, weights=[0.2, 0.6, 0.2])[0])[1]

    def remove(self, id: int) -> None:
        for member in [member for member in self.everyone if member[1] == id]:
            self._evict(member)

    def _evict(self, member: Member) -> None:
        for members in [self.everyone, *self.homes]:
            if _holds(members, member):
                del members[bisect_left(members, member)]

    def _migrate(self) -> None:
        """Every island copies its best tenth to both neighbours."""
        migrants = [island[-max(1, len(island) // 10) :] for island in self.homes]
        for index, island in enumerate(self.homes):
            for member in migrants[index - 1] + migrants[(index + 1) % len(migrants)]:
                if not _holds(island, member):
                    insort(island, member)


def _holds(members: list[Member], member: Member) -> bool:
    place = bisect_left(members, member)
    return place < len(members) and members[place] == member

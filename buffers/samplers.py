"""Which programs become parents. A sampler is a bounded view of the valid programs, and its fields are its state."""

from bisect import bisect_left, insort
from random import Random

import msgspec

NICHE = 0.02  # As a share of the gain over the seed so far.
Member = tuple[float, int]  # Fitness and attempt id. A list of members is kept sorted, the best last.


class Rank(msgspec.Struct, tag="rank"):
    """For small budgets: one of the few best, the chance falling exponentially with the rank."""

    mean_rank: float = 3.0
    floor: float | None = None  # The first seed's fitness.
    members: list[tuple[float, int, int]] = []  # Fitness, minus the length of the source, attempt id.

    def add(self, id: int, fitness: float, length: int, seed: bool) -> None:
        self.floor = fitness if self.floor is None else self.floor
        insort(self.members, (float(f"{fitness:.12g}"), -length, id))  # The last digits are rounding noise.
        # Slight variations of the best would otherwise fill every rank, so a program stands for those just below it.
        niche = NICHE * max(self.members[-1][0] - self.floor, 0.0)
        kept = [self.members[-1]]
        for member in reversed(self.members):
            if member[0] < kept[-1][0] - niche:
                kept.append(member)
        self.members = kept[: round(20 * self.mean_rank + 1)][::-1]  # Further down, the chance is below 1e-8.

    def draw(self, random: Random) -> int:
        rank = int(random.expovariate(1 / self.mean_rank)) % len(self.members)
        return self.members[-1 - rank][2]

    def remove(self, id: int) -> None:
        self.members = [member for member in self.members if member[2] != id]


class Islands(msgspec.Struct, tag="islands"):
    """ThetaEvolve's population: islands that take turns, an archive of the best, and migration round a ring."""

    capacity: int
    archive: int
    islands: list[list[Member]]
    everyone: list[Member] = []
    arrivals: int = 0
    ages: dict[int, int] = {}  # Arrivals on each island.
    last_migration: int = 0

    @property
    def current(self) -> int:
        turn = max(1, self.capacity // (10 * len(self.islands)))
        return self.arrivals // turn % len(self.islands)

    def add(self, id: int, fitness: float, length: int, seed: bool) -> None:
        member = (fitness, id)
        for members in [self.everyone, *(self.islands if seed else [self.islands[self.current]])]:
            insort(members, member)
        if len(self.everyone) > self.capacity:
            self._evict(self.everyone[1] if self.everyone[0] == member else self.everyone[0])
        if not seed:
            age = self.ages[self.current] = self.ages.get(self.current, 0) + 1
            self.arrivals += 1
            if age >= self.last_migration + 50:
                self.last_migration = age
                self._migrate()

    def draw(self, random: Random) -> int:
        island, archive = self.islands[self.current], self.everyone[-self.archive :]
        local_archive = island[bisect_left(island, archive[0]) :]
        pools = [island or self.everyone, local_archive or archive, self.everyone]
        return random.choice(random.choices(pools, weights=[0.2, 0.6, 0.2])[0])[1]

    def remove(self, id: int) -> None:
        for member in [member for member in self.everyone if member[1] == id]:
            self._evict(member)

    def _evict(self, member: Member) -> None:
        for members in [self.everyone, *self.islands]:
            if _holds(members, member):
                del members[bisect_left(members, member)]

    def _migrate(self) -> None:
        """Every island copies its best tenth to both neighbours."""
        migrants = [island[-max(1, len(island) // 10) :] for island in self.islands]
        for index, island in enumerate(self.islands):
            for member in migrants[index - 1] + migrants[(index + 1) % len(migrants)]:
                if not _holds(island, member):
                    insort(island, member)


Sampler = Rank | Islands


def _holds(members: list[Member], member: Member) -> bool:
    place = bisect_left(members, member)
    return place < len(members) and members[place] == member

"""Which programs become parents. A sampler is a bounded view of the valid programs, and its fields are its state."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

import msgspec

NICHE = 0.02  # As a share of the gain over the seed so far.
Member = tuple[float, int]  # Fitness and attempt id. A list of members is kept sorted, the best last.


class Entry(NamedTuple):
    """What a sampler is told of a valid program."""

    id: int
    fitness: float
    length: int = 0
    seed: bool = False  # The run started with it.
    parent: int | None = None
    behaviour: str = ""
    imported: bool = False
    walked: bool = False  # The tuner's walk ended here.


class Rank(msgspec.Struct, tag="rank"):
    """For small budgets: one of the few best, the chance falling exponentially with the rank."""

    mean_rank: float = 3.0
    floor: float | None = None  # The first seed's fitness.
    members: list[tuple[float, int, int]] = []  # Fitness, minus the length of the source, attempt id.

    def add(self, entry: Entry) -> None:
        id, fitness, length = entry[:3]
        self.floor = fitness if self.floor is None else self.floor
        insort(self.members, (float(f"{fitness:.12g}"), -length, id))  # The last digits are rounding noise.
        # Slight variations of the best would otherwise fill every rank, so a program stands for those just below it.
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

    def add(self, entry: Entry) -> None:
        member, seed = (entry.fitness, entry.id), entry.seed
        # Every island gets the seeds. Programs from another run are dealt out, so that the islands start out different.
        homes = (
            [min(self.islands, key=len)] if entry.imported else self.islands if seed else [self.islands[self.current]]
        )
        for members in [self.everyone, *homes]:
            insort(members, member)
        if len(self.everyone) > self.capacity:
            self._evict(self.everyone[1] if self.everyone[0] == member else self.everyone[0])
        if not seed:
            age = self.ages[self.current] = self.ages.get(self.current, 0) + 1
            self.arrivals += 1
            if age >= self.last_migration + 50:
                self.last_migration = age
                self._migrate()

    def draw(self, random: Random, turn: int = 0) -> int:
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


class Diverse(msgspec.Struct, tag="diverse"):
    """Like `Rank`, among programs that behave differently: the shortest stands for all with its scores."""

    mean_rank: float = 3.0
    members: dict[str, tuple[float, int, int]] = {}  # By behaviour: fitness, minus the length, attempt id.

    def add(self, entry: Entry) -> None:
        member = (entry.fitness, -entry.length, entry.id)
        self.members[entry.behaviour] = max(member, self.members.get(entry.behaviour, member))
        if len(self.members) > 20 * self.mean_rank + 1:
            del self.members[min(self.members, key=self.members.__getitem__)]

    def draw(self, random: Random, turn: int = 0) -> int:
        return sorted(self.members.values())[-1 - _rank(random, self.mean_rank) % len(self.members)][2]

    def remove(self, id: int) -> None:
        self.members = {name: member for name, member in self.members.items() if member[2] != id}


class Seeds(msgspec.Struct, tag="seeds"):
    """No evolution: every attempt edits a program that the run started with. This is best-of-N."""

    members: list[int] = []

    def add(self, entry: Entry) -> None:
        self.members += [entry.id] if entry.seed and entry.id not in self.members else []

    def draw(self, random: Random, turn: int = 0) -> int:
        return random.choice(self.members)

    def remove(self, id: int) -> None:
        self.members = [member for member in self.members if member != id] or self.members


class Walker(msgspec.Struct, tag="walk"):
    """One parent: the best reply, or wherever the tuner's walk ended, which may be a little worse."""

    here: Member | None = None

    def add(self, entry: Entry) -> None:
        if self.here is None or entry.walked or entry.fitness > self.here[0]:
            self.here = entry.fitness, entry.id

    def draw(self, random: Random, turn: int = 0) -> int:
        assert self.here
        return self.here[1]

    def remove(self, id: int) -> None:
        self.here = (-1e308, id) if self.here and self.here[1] == id else self.here  # Until any other comes.


class State(msgspec.Struct, array_like=True):
    fitness: float
    ancestors: list[int]  # Those that were kept when it came, the nearest first.
    behaviour: str
    seed: bool
    visits: int = 0
    best_child: float | None = None


class Puct(msgspec.Struct, tag="puct"):
    """TTT-Discover's choice: the states whose children did best, with a bonus for high ranks that are seldom tried."""

    capacity: int
    states: dict[int, State] = {}
    visits: int = 0

    def add(self, entry: Entry) -> None:
        states = self.states
        if not entry.seed and any(state.behaviour == entry.behaviour for state in states.values()):
            return
        line = [entry.parent, *states[entry.parent].ancestors] if entry.parent in states else []
        states[entry.id] = State(entry.fitness, [id for id in line if id in states], entry.behaviour, entry.seed)
        found = [id for id in self._ranked() if not states[id].seed]
        siblings = [id for id in found if line and states[id].ancestors[:1] == line[:1]]
        for id in siblings[2:] or found[self.capacity :]:
            del states[id]

    def visit(self, parent: int, fitness: float | None) -> None:
        """Note one attempt from a parent, valid or not."""
        self.visits += 1
        if state := self.states.get(parent):
            for id in self.states.keys() & [parent, *state.ancestors]:
                self.states[id].visits += 1
            if fitness is not None:
                state.best_child = fitness if state.best_child is None else max(fitness, state.best_child)

    def draw(self, random: Random, turn: int = 0) -> int:
        batch = [id for id, _ in zip(self._unrelated(), range(turn + 1), strict=False)]
        return batch[turn % len(batch)]

    def remove(self, id: int) -> None:
        self.states.pop(id, None)

    def scores(self) -> dict[int, float]:
        count, found = len(self.states), [state.fitness for state in self.states.values() if not state.seed]
        scale = max(max(found, default=0.0) - min(found, default=0.0), 1e-6)
        scores = {}
        for rank, id in enumerate(self._ranked()):
            state, prior = self.states[id], (count - rank) / (count * (count + 1) / 2)
            value = state.fitness if state.best_child is None else state.best_child
            scores[id] = value + scale * prior * math.sqrt(1 + self.visits) / (1 + state.visits)
        return scores

    def _ranked(self) -> list[int]:
        return sorted(self.states, key=lambda id: (-self.states[id].fitness, id))

    def _unrelated(self) -> Iterator[int]:
        """By falling score, without the ancestors and descendants of those already taken."""
        taken, above, scores = set[int](), set[int](), self.scores()
        for id in sorted(scores, key=lambda id: -scores[id]):
            if id not in above and taken.isdisjoint(self.states[id].ancestors):
                yield id
                taken.add(id)
                above.update(self.states[id].ancestors)


Sampler = Rank | Diverse | Islands | Puct | Seeds | Walker


def _rank(random: Random, mean: float) -> int:
    return int(random.expovariate(1 / mean))


def _holds(members: list[Member], member: Member) -> bool:
    place = bisect_left(members, member)
    return place < len(members) and members[place] == member

"""The sampler for a task with several objectives."""

from random import Random

import msgspec

from upslope.buffers.pareto import Front, with_point
from upslope.buffers.samplers import Entry


class Pareto(msgspec.Struct, tag="pareto"):
    """Draws evenly from the Pareto front. For a task with a score alone, that is its best program."""

    members: Front = []

    def add(self, entry: Entry) -> None:
        self.members = with_point(self.members, entry.point or (entry.fitness,), entry.id)

    def draw(self, random: Random, turn: int = 0) -> int:
        return random.choice(self.members)[1]

    def remove(self, id: int) -> None:
        self.members = [member for member in self.members if member[1] != id]

"""No evolution: the programs that `--from` brought are edited in turn, so that two models get the same parents."""

from random import Random

import msgspec

from upslope.buffers.samplers import Entry
from upslope.buffers.samplers.seeds import Seeds


class Imported(Seeds, tag="imported"):
    seeds: list[int] = msgspec.field(default_factory=list)

    def add(self, entry: Entry) -> None:
        super().add(entry)
        if entry.origin == "seed" and entry.id not in self.seeds:
            self.seeds.append(entry.id)

    def draw(self, random: Random, turn: int = 0) -> int:
        parents = sorted(set(self.members) - set(self.seeds)) or self.members
        return parents[turn % len(parents)]

"""No evolution: every attempt edits a program that the run started with. This is best-of-N."""

from random import Random

import msgspec

from upslope.buffers.samplers import Entry


class Seeds(msgspec.Struct, tag="seeds"):
    members: list[int] = []

    def add(self, entry: Entry) -> None:
        if entry.is_initial and entry.id not in self.members:
            self.members.append(entry.id)

    def draw(self, random: Random, turn: int = 0) -> int:
        return random.choice(self.members)

    def remove(self, id: int) -> None:
        self.members = [member for member in self.members if member != id] or self.members

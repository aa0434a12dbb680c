"""Lets a plain function, `sampler(population, random)`, choose the parents."""

from bisect import insort
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from upslope.buffers.records import Attempt
from upslope.buffers.samplers import Entry

Choose = Callable[[Sequence[Attempt], Random], Attempt]


class FunctionSampler(Sequence[Attempt]):
    """Keeps the best programs in order, and is itself the sequence that the function is given.

    A program is read from the database when the function first looks at it, so a large population costs little.
    """

    def __init__(self, choose: Choose, read: Callable[[int], Attempt], population: int) -> None:
        self._choose, self._read, self._capacity = choose, read, population
        self._members: list[tuple[float, int]] = []  # Minus the fitness, and the id: the best and oldest come first.
        self._records: dict[int, Attempt] = {}

    def add(self, entry: Entry) -> None:
        insort(self._members, (-entry.fitness, entry.id))
        if len(self._members) > self._capacity:
            self._records.pop(self._members.pop()[1], None)

    def remove(self, id: int) -> None:
        self._members = [member for member in self._members if member[1] != id]
        self._records.pop(id, None)

    def draw(self, random: Random, turn: int = 0) -> int:
        return self._choose(self, random).id

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return [self[n] for n in range(len(self))[place]]
        if (id := self._members[place][1]) not in self._records:
            self._records[id] = self._read(id)
        return self._records[id]

    def __getstate__(self) -> dict[str, Any]:
        return {"_members": self._members}

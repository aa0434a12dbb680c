"""Samplers choose which programs become parents.

The built-in ones are msgspec Structs. Their fields are their state, which is stored with each step, and a field that
has the name of a setting is given that setting. Each task of a run has a sampler of its own.
"""

from random import Random
from typing import NamedTuple, Protocol

from upslope.buffers.records import Origin

Member = tuple[float, int]  # A fitness and an attempt's id. Lists of members are kept sorted, with the best last.


class Entry(NamedTuple):
    """What a sampler is told about a valid program."""

    id: int
    fitness: float
    length: int = 0  # Of its code, in characters.
    origin: Origin = "reply"
    parent: int | None = None
    behaviour: str = ""  # Programs with the same score on every instance have the same behaviour.
    point: tuple[float, ...] | None = None  # Its objectives, if its task has several. Higher is better in each.

    @property
    def is_initial(self) -> bool:
        """Whether the run started with this program, or the user has added it."""
        return self.origin in ("seed", "imported", "user")


class Sampler(Protocol):
    """A sampler that keeps its own index of the programs. It may also have `visit(parent, fitness)`, as PUCT does."""

    def add(self, entry: Entry) -> None: ...

    def remove(self, id: int) -> None:
        """Forget a program, if it is known. That happens when a rerun changes its score, or a refiner replaces it."""

    def draw(self, random: Random, turn: int = 0) -> int:
        """The id of a parent. `turn` counts the task's groups within the step."""

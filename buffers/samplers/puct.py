"""TTT-Discover's sampler: the programs whose children did best, with a bonus for good ones that are seldom tried."""

import math
from collections.abc import Iterator
from random import Random

import msgspec

from upslope.buffers.samplers import Entry


class State(msgspec.Struct, array_like=True):
    fitness: float
    ancestors: list[int]  # Those that were in the archive when it was added, the nearest first.
    behaviour: str
    seed: bool
    visits: int = 0
    best_child: float | None = None


class Puct(msgspec.Struct, tag="puct", rename={"archive": "capacity"}):
    archive: int
    states: dict[int, State] = {}
    visits: int = 0

    def add(self, entry: Entry) -> None:
        states = self.states
        if not entry.is_initial and any(state.behaviour == entry.behaviour for state in states.values()):
            return
        line = [entry.parent, *states[entry.parent].ancestors] if entry.parent in states else []
        states[entry.id] = State(entry.fitness, [id for id in line if id in states], entry.behaviour, entry.is_initial)
        found = [id for id in self._ranked() if not states[id].seed]
        siblings = [id for id in found if line and states[id].ancestors[:1] == line[:1]]
        # A parent keeps its two best children, and the archive its best programs.
        for id in siblings[2:] or found[self.archive :]:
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
        """Yield the programs by falling score, but skip the ancestors and descendants of those already yielded."""
        taken, above, scores = set[int](), set[int](), self.scores()
        for id in sorted(scores, key=lambda id: -scores[id]):
            if id not in above and taken.isdisjoint(self.states[id].ancestors):
                yield id
                taken.add(id)
                above.update(self.states[id].ancestors)

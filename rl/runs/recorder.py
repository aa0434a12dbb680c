"""Closes a step: settles which program is the best, lets the population see the step, and stores it all."""

from collections.abc import Callable, Sequence
from typing import Any

from upslope.buffers.population import Population
from upslope.buffers.records import Attempt, Seconds
from upslope.rl.runs.scoring import Scorer
from upslope.rl.types import Batch, Refinement


class Recorder:
    def __init__(
        self,
        scorer: Scorer,
        population: Population,
        confirm: Callable[[int], Sequence[Attempt]],
        plugin_states: Callable[[], dict[str, Any]],
    ) -> None:
        """`confirm` runs a step's would-be best programs again, and returns those whose scores have changed."""
        self.db, self.scorer, self.population = scorer.db, scorer, population
        self.confirm, self.plugin_states = confirm, plugin_states
        # With --ahead, the next step's children were proposed before the last step closed.
        self.next_to_propose = max(self.db.last_step(), self.db.fact("proposed", int, missing="0")) + 1

    def store_initial_programs(self) -> None:
        """The seeds and the imported programs are step 0, which is scored and closed like any other."""
        seconds = Seconds()
        with seconds.timing("score"):
            programs = self.scorer.wait(0)
        self.store(Batch(0, [], {}), Refinement(programs), seconds, proposed=0)

    def store(self, batch: Batch, refinement: Refinement, seconds: Seconds, proposed: int) -> None:
        """The population sees the step only now, in the order of its ids, so the order of finishing leaves no trace.

        `proposed` is the last step whose children have all been generated.
        """
        with self.db.durably():
            with seconds.timing("score"):
                revised = self.confirm(batch.step)
            self.population.admit([*batch.children, *refinement.programs], revised, refinement.replaced)
            facts = self.population.state() | {"states": self.plugin_states(), "proposed": proposed}
            self.db.close_step(batch.step, batch.children, seconds, **facts)
        self.scorer.forget(batch.step)
        self.next_to_propose = max(self.next_to_propose, proposed + 1)

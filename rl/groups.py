"""What a step asks of the model: for each group a parent, a way to edit it, and a prompt."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from upslope.buffers.records import Attempt, Key, Prompt
from upslope.envs.outcome import Status
from upslope.envs.task import Task
from upslope.rl import prompts, warm
from upslope.rl.config import Config
from upslope.rl.edits import FORMATS
from upslope.rl.edits.plan import NoEdit, Plan
from upslope.rl.population import Population
from upslope.rl.runs.scoring import Scorer
from upslope.rl.small import move

OPENED = 0.4  # The share of replies that get an opener, where the edit has some.
OPENER_TOKENS = 16
REPAIRS = 4  # One group in this many.
REPAIRABLE = (Status.ERROR, Status.INVALID, Status.TIMEOUT, Status.MEMORY)


def room_for_prompt(config: Config, plan: Plan) -> int:
    return config.context - config.reply_tokens - OPENER_TOKENS * bool(plan.openers)


@dataclass(frozen=True)
class Group:
    """One parent, and the one prompt that all its children come from."""

    key: Key
    parent: Attempt
    plan: Plan
    prompt: Prompt
    start: str  # The line that gives the children a solution to start from, if any.

    def opener(self, random: Random) -> str:
        return random.choice(self.plan.openers) if self.plan.openers and random.random() < OPENED else ""

    def child(self, reply: str, truncated: bool, random: Random) -> str:
        source = self.plan.child(reply, truncated)
        return warm.attach(self.start, move.redrawn(source, random) if self.plan.lead == move.LEAD else source)


class Groups:
    def __init__(self, population: Population, scorer: Scorer) -> None:
        self.run, self.db, self.config = scorer.run, scorer.db, scorer.run.config
        self.population, self.scorer = population, scorer

    def draw(self, key: Key, size: Callable[[Prompt], int]) -> Group:
        config, tasks = self.config, self.run.tasks
        task = tasks[((key.step - 1) * config.parents + key.group) % len(tasks)]
        failed = self._to_repair(key, task)
        # A repair asks again for the very edit that failed, so it takes that group's random numbers.
        asked = Key.of(failed.id)._replace(sample=0) if failed else key
        drawn = self.population.draw(task.id, self.run.random("parent", key), key.group // len(tasks))
        parent, random = self.db.attempt(failed.parent or 0) if failed else drawn, self.run.random("edit", asked)
        notes = [prompts.failure(failed)] if failed else []
        if config.edit == "move" and move.suits(task) and (start := move.start_at(self.scorer.solution(parent))):
            plan = move.plan(warm.resuming(task))
        else:
            parent, plan = self._editable(parent, random)
            start = warm.detach(parent.source or "")[0]
            if config.warm_start and (own := warm.line_for(solution := self.scorer.solution(parent))):
                start, notes = own, [*notes, warm.note(solution)]
        room = room_for_prompt(config, plan)
        prompt = prompts.build(task, parent, plan, config.details, random, lambda p: size(p) <= room, notes)
        return Group(key, parent, plan, prompt, start)

    def _editable(self, parent: Attempt, random: Random) -> tuple[Attempt, Plan]:
        try:
            return parent, self._plan(parent, random)
        except NoEdit:  # A program from another run may offer this format nothing to edit. The seed always does.
            seed = self.run.seed(self.run.task(parent.task))
            return seed, self._plan(seed, random)

    def _plan(self, parent: Attempt, random: Random) -> Plan:
        return FORMATS[self.config.edit if parent.source else "rewrite"](warm.detach(parent.source or "")[1], random)

    def _to_repair(self, key: Key, task: Task) -> Attempt | None:
        """The first groups of a step go to children that failed in the last closed one, repairs aside."""
        config, step = self.config, key.step - 1 - self.config.ahead
        places = -(-config.parents // REPAIRS) if config.repair else 0
        if key.group >= places or step < 1:
            return None
        children = [child for group in range(places, config.parents) for child in self.db.step(step, group)]
        failed = [child for child in children if child.status in REPAIRABLE and child.task == task.id]
        failed = [child for child in failed if self.db.attempt(child.parent or 0).fitness is not None]
        self.run.random("repair", Key(key.step)).shuffle(failed)
        return failed[key.group] if key.group < len(failed) else None

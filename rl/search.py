"""The step that every command runs: draw, prompt, generate, apply, score, store, reward."""

import time
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from random import Random

from upslope.buffers.fingerprint import fingerprint
from upslope.buffers.records import Attempt, Key, Prompt, Seconds
from upslope.buffers.samplers import Islands, Rank, Sampler
from upslope.envs.judge import Judge
from upslope.envs.outcome import Status
from upslope.envs.task import Task
from upslope.envs.threads import as_finished
from upslope.rl import prompts, rewards
from upslope.rl.config import Config
from upslope.rl.edits import FORMATS
from upslope.rl.edits.plan import NoEdit, Plan
from upslope.rl.generators import Generator, Reply, Request
from upslope.rl.run import Run


@dataclass(frozen=True)
class Group:
    """One parent, and the one prompt that all its children come from."""

    key: Key
    parent: Attempt
    plan: Plan
    prompt: Prompt


class Search:
    def __init__(self, run: Run, judges: Mapping[str, Judge]) -> None:
        self.run, self.db, self.config, self.judges = run, run.db, run.config, judges
        self.tasks = {task.id: task for task in run.tasks}
        self.known = {id: self.db.distinct_fitnesses(id) for id in self.tasks}
        if self.db.last_step() >= 0:
            self.samplers = self.db.fact("samplers", dict[str, Sampler])
        else:  # The starting programs are step 0, and are scored and closed like any other.
            self.samplers = {id: new_sampler(self.config) for id in self.tasks}
            start = time.monotonic()
            self.score(0)
            self.close(0, self.db.step(0), Seconds(score=time.monotonic() - start))

    def step(self, generator: Generator) -> list[Attempt]:
        """Run the next step, or what an interruption left of it. Every result is stored as soon as it exists."""
        number, start = self.db.last_step() + 1, time.monotonic()
        groups = [self.draw(Key(number, index), generator) for index in range(self.config.parents)]
        drawn = time.monotonic()
        self.generate(groups, generator)
        generated = time.monotonic()
        self.score(number)
        scored = time.monotonic()
        attempts = self.db.step(number)
        for group, (_, children) in zip(groups, groupby(attempts, lambda each: Key.of(each.id).group), strict=True):
            self.reward(group.parent, list(children))
        other = drawn - start + time.monotonic() - scored
        self.close(number, attempts, Seconds(generate=generated - drawn, score=scored - generated, other=other))
        return attempts

    def draw(self, key: Key, generator: Generator) -> Group:
        random = self._random("parent", key)
        task = self.run.tasks[((key.step - 1) * self.config.parents + key.group) % len(self.tasks)]
        parent, plan = self._plan(task, self.db.attempt(self.samplers[task.id].draw(random)), random)
        room = self.config.context - self.config.reply_tokens
        prompt = prompts.build(task, parent, plan, self.config.details, random, lambda p: generator.size(p) <= room)
        return Group(key, parent, plan, prompt)

    def generate(self, groups: Sequence[Group], generator: Generator) -> None:
        stored = {attempt.id for attempt in self.db.step(groups[0].key.step)}
        keys = [group.key._replace(sample=sample) for group in groups for sample in range(self.config.samples)]
        wanted = {key.id: groups[key.group] for key in keys if key.id not in stored}
        requests = {
            id: Request(group.prompt, self._random("reply", Key.of(id)).getrandbits(31), group.plan.stop)
            for id, group in wanted.items()
        }
        for replies in generator.generate(requests):
            self.db.add(
                [apply(id, wanted[id], reply) for id, reply in replies.items()],
                {wanted[id].key.id: wanted[id].prompt for id in replies},
                {id: reply.rollout for id, reply in replies.items() if self.run.learns and reply.rollout},
            )

    def score(self, step: int) -> None:
        self.db.mark_duplicates(step)
        waiting = {attempt.id: attempt for attempt in self.db.step(step) if attempt.status is None}
        threads = max(len(judge.workers) for judge in self.judges.values())
        for id, outcome in as_finished(lambda each: self.judges[each.task].score(each.source or ""), waiting, threads):
            task = self.tasks[waiting[id].task]
            self.db.finish(waiting[id], outcome, None if outcome.score is None else task.fitness(outcome.score))

    def reward(self, parent: Attempt, children: Sequence[Attempt]) -> None:
        judged = [self._judged_as(child) for child in children]
        if self.config.reward == "rank":
            assert parent.fitness is not None
            earned = rewards.by_rank(judged, parent.fitness, self.known[parent.task])
        else:
            maximise = self.tasks[parent.task].spec.direction == "max"
            earned = rewards.by_score(judged, maximise, self.config.shaping.get(parent.task))
        for child, reward, advantage in zip(children, earned, rewards.advantages(earned), strict=True):
            child.reward, child.advantage = reward, advantage

    def close(self, step: int, attempts: Sequence[Attempt], seconds: Seconds) -> None:
        """Only now do the samplers see the step, and in key order, so the order of finishing leaves no trace."""
        for attempt in attempts:
            if attempt.fitness is not None:
                self.samplers[attempt.task].add(attempt.id, attempt.fitness, len(attempt.source or ""), seed=step == 0)
                known = self.known[attempt.task]
                place = bisect_left(known, attempt.fitness)
                if known[place : place + 1] != [attempt.fitness]:
                    known.insert(place, attempt.fitness)
        self.db.close_step(step, attempts, seconds, samplers=self.samplers)

    def _judged_as(self, child: Attempt) -> Attempt:
        """A repeat that the lazy level forgives earns what its twin did."""
        if child.twin is None or rewards.is_lazy(child, self.config.lazy):
            return child
        return self.db.attempt(child.twin)

    def _plan(self, task: Task, parent: Attempt, random: Random) -> tuple[Attempt, Plan]:
        try:
            return parent, FORMATS[self.config.edit](parent.source or "", random)
        except NoEdit:  # A program from another run may offer this format nothing to edit. The seed always does.
            return self.run.seed(task), FORMATS[self.config.edit](task.seed, random)

    def _random(self, purpose: str, key: Key) -> Random:
        return Random(f"{self.config.seed}/{purpose}/{key.id}")


def apply(id: int, group: Group, reply: Reply) -> Attempt:
    attempt = Attempt(id, group.parent.task, "reply", group.parent.id, reply=reply.text, tokens=reply.tokens)
    try:
        attempt.source = group.plan.child(reply.text, reply.truncated)
        attempt.fingerprint = fingerprint(attempt.source)
    except NoEdit as reason:
        attempt.status, attempt.feedback = Status.NO_EDIT, str(reason)
    return attempt


def new_sampler(config: Config) -> Sampler:
    if config.sampler == "rank":
        return Rank(config.mean_rank)
    return Islands(config.population, config.archive, [[] for _ in range(config.islands)])

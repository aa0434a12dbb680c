"""The step that every command runs: draw, prompt, generate, apply, score, store, reward."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from upslope.buffers.fingerprint import fingerprint
from upslope.buffers.records import Attempt, Key, Prompt, Seconds
from upslope.envs.outcome import Status
from upslope.rl import prompts, rewards
from upslope.rl.edits import FORMATS
from upslope.rl.edits.plan import NoEdit, Plan
from upslope.rl.generators import Generator, Reply, Request
from upslope.rl.population import Population
from upslope.rl.run import Run
from upslope.rl.scoring import Scorer


@dataclass(frozen=True)
class Group:
    """One parent, and the one prompt that all its children come from."""

    key: Key
    parent: Attempt
    plan: Plan
    prompt: Prompt


class Search:
    def __init__(self, run: Run, scorer: Scorer) -> None:
        self.run, self.db, self.config = run, run.db, run.config
        self.scorer, self.population = scorer, Population(run)
        if self.db.last_step() < 0:  # The starting programs are step 0, and are scored and closed like any other.
            seconds = Seconds()
            with timed(seconds, "score"):
                self.scorer.finish(0)
            self.close(0, [], self.db.step(0), seconds)

    def step(self, generator: Generator, ahead: bool = False) -> list[Attempt]:
        """Run the next step, or what an interruption left of it. Every result is stored as soon as it exists."""
        step, seconds = self.db.last_step() + 1, Seconds()
        with timed(seconds, "generate"):
            self.generate(step, generator)  # Each child's scoring starts as soon as its reply is there.
            if ahead:
                self.generate(step + 1, generator)
        with timed(seconds, "score"):
            self.scorer.finish(step)
        with timed(seconds, "other"):
            replies = [child for group in range(self.config.parents) for child in self.reward(step, group)]
        with timed(seconds, "tune"):
            tuned = self.tune(step, replies) if self.config.tune else []
        self.close(step, replies, replies + tuned, seconds)
        return replies

    def generate(self, step: int, generator: Generator) -> None:
        stored, config = self.db.step(step), self.config
        self.scorer.begin(stored)
        keys = [Key(step, group, sample) for group in range(config.parents) for sample in range(config.samples)]
        done = {attempt.id for attempt in stored}
        keys = [key for key in keys if key.id not in done]
        drawn = {group: self.draw(Key(step, group), generator) for group in {key.group for key in keys}}
        groups = {key.id: drawn[key.group] for key in keys}
        requests = {
            id: Request(group.prompt, self.run.random("reply", Key.of(id)).getrandbits(31), group.plan.stop)
            for id, group in groups.items()
        }
        for replies in generator.generate(requests):
            children = [apply(id, groups[id], reply) for id, reply in replies.items()]
            rollouts = {id: reply.rollout for id, reply in replies.items() if self.run.learns and reply.rollout}
            self.db.add(children, {groups[id].key.id: groups[id].prompt for id in replies}, rollouts)
            # A slow parent's children are likely to be slow, and should not be the last to start.
            self.scorer.begin(children, urgency=lambda child: groups[child.id].parent.seconds - 1e6 * step)

    def draw(self, key: Key, generator: Generator) -> Group:
        random, edit = self.run.random("parent", key), FORMATS[self.config.edit]
        task = self.run.tasks[((key.step - 1) * self.config.parents + key.group) % len(self.run.tasks)]
        parent = self.population.draw(task.id, random)
        try:
            plan = edit(parent.source or "", random)
        except NoEdit:  # A program from another run may offer this format nothing to edit. The seed always does.
            parent = self.run.seed(task)
            plan = edit(parent.source or "", random)
        room = self.config.context - self.config.reply_tokens
        prompt = prompts.build(task, parent, plan, self.config.details, random, lambda p: generator.size(p) <= room)
        return Group(key, parent, plan, prompt)

    def reward(self, step: int, group: int) -> list[Attempt]:
        children = self.db.step(step, group)
        parent = self.db.attempt(children[0].parent or 0)
        judged = [self._judged_as(child) for child in children]
        if self.config.reward == "rank":
            assert parent.fitness is not None
            earned = rewards.by_rank(judged, parent.fitness, self.population.known[parent.task])
        else:
            maximise = self.run.task(parent.task).spec.direction == "max"
            earned = rewards.by_score(judged, maximise, self.config.shaping.get(parent.task))
        for child, reward, advantage in zip(children, earned, rewards.advantages(earned), strict=True):
            child.reward, child.advantage = reward, advantage
        return children

    def tune(self, step: int, replies: Sequence[Attempt]) -> list[Attempt]:
        """In turn the step's best new program, whose constants may not do it justice yet, and an established one."""
        improved: list[Attempt] = []
        for turn in range(self.config.tune_rounds):
            key, task = Key(step, self.config.parents + turn), self.run.tasks[(step + turn // 2) % len(self.run.tasks)]
            new = [reply for reply in replies if reply.task == task.id and reply.fitness is not None]
            new.sort(key=lambda reply: -(reply.fitness or 0.0))
            fresh = new[turn // 2 :] if turn % 2 == 0 else []
            start = fresh[0] if fresh else self.population.draw(task.id, self.run.random("parent", key))
            improved += self.scorer.tune(start, key)
        return improved

    def close(self, step: int, replies: Sequence[Attempt], newcomers: Sequence[Attempt], seconds: Seconds) -> None:
        """Only now does the population see the step, and in key order, so the order of finishing leaves no trace."""
        with self.db.durably():
            with timed(seconds, "score"):
                revised = self.scorer.confirm(step)
            self.population.admit(newcomers, revised)
            self.db.close_step(step, replies, seconds, samplers=self.population.samplers)

    def _judged_as(self, child: Attempt) -> Attempt:
        """A repeat that the lazy level forgives earns what its twin did."""
        if child.twin is None or rewards.is_lazy(child, self.config.lazy):
            return child
        return self.db.attempt(child.twin)


def apply(id: int, group: Group, reply: Reply) -> Attempt:
    attempt = Attempt(id, group.parent.task, "reply", group.parent.id, reply=reply.text, tokens=reply.tokens)
    try:
        attempt.source = group.plan.child(reply.text, reply.truncated)
        attempt.fingerprint = fingerprint(attempt.source)
    except NoEdit as reason:
        attempt.status, attempt.feedback = Status.NO_EDIT, str(reason)
    return attempt


@contextmanager
def timed(seconds: Seconds, part: str) -> Iterator[None]:
    start = time.monotonic()
    yield
    setattr(seconds, part, getattr(seconds, part) + time.monotonic() - start)

"""The step that every command runs: draw, prompt, generate, apply, score, store, reward."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from upslope.buffers.fingerprint import fingerprint
from upslope.buffers.records import Attempt, Key, Prompt, Rollout, Seconds
from upslope.envs.outcome import Status
from upslope.rl import rewards
from upslope.rl.edits.plan import NoEdit
from upslope.rl.generators import Generator, Reply, Request
from upslope.rl.groups import Group, Groups
from upslope.rl.population import Population
from upslope.rl.runs.confirming import confirm
from upslope.rl.runs.run import Run
from upslope.rl.runs.scoring import Scorer
from upslope.rl.small.tuner import Tuner


class Search:
    def __init__(self, run: Run, scorer: Scorer) -> None:
        self.run, self.db, self.config = run, run.db, run.config
        self.scorer, self.population = scorer, Population(run)
        self.groups, self.tuner = Groups(self.population, scorer), Tuner(self.population, scorer)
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
        groups = [self.db.step(step, group) for group in range(self.config.parents)]
        replies = [child for group in groups for child in group]
        with timed(seconds, "tune"):
            credited, tuned, pruned = self.tuner.step(step, replies)
        with timed(seconds, "other"):
            for group in groups:
                self.reward(group, credited)
        newcomers = [*replies, *tuned, *pruned]
        self.close(step, replies, newcomers, seconds, [self.db.attempt(short.parent or 0) for short in pruned])
        return replies

    def generate(self, step: int, generator: Generator) -> None:
        stored, config = self.db.step(step), self.config
        self.scorer.begin(stored)
        keys = [Key(step, group, sample) for group in range(config.parents) for sample in range(config.samples)]
        done = {attempt.id for attempt in stored}
        keys = [key for key in keys if key.id not in done]
        drawn = {group: self.groups.draw(Key(step, group), generator.size) for group in {key.group for key in keys}}
        groups = {key.id: drawn[key.group] for key in keys}
        openers = {id: group.opener(self.run.random("opener", Key.of(id))) for id, group in groups.items()}
        requests = {id: self._request(id, group, openers[id]) for id, group in groups.items()}
        for endings in generator.generate(requests):
            replies = {id: _whole(endings[id], openers[id], generator.size(groups[id].prompt)) for id in endings}
            children = [self._apply(id, groups[id], reply) for id, reply in replies.items()]
            rollouts = {id: reply.rollout for id, reply in replies.items() if self.run.learns and reply.rollout}
            self.db.add(children, {groups[id].key.id: groups[id].prompt for id in replies}, rollouts)
            # A slow parent's children are likely to be slow, and should not be the last to start.
            self.scorer.begin(children, urgency=lambda child: groups[child.id].parent.seconds - 1e6 * step)

    def reward(self, children: Sequence[Attempt], credited: Mapping[int, Attempt]) -> None:
        config, parent = self.config, self.db.attempt(children[0].parent or 0)
        judged = [credited.get(child.id) or self._judged_as(child) for child in children]
        # With --ahead, a parent may have failed its reruns since it was drawn.
        level = self.population.floors[parent.task] if parent.fitness is None else parent.fitness
        if config.reward == "rank":
            earned = rewards.by_rank(judged, level, self.population.known[parent.task])
        elif config.reward == "gain":
            if credited and config.edit == "line":  # A bare number's gain is the tuner's, and would teach numbers.
                judged = [
                    each if rewards.names_a_variable(child.reply or "") else self._judged_as(child)
                    for each, child in zip(judged, children, strict=True)
                ]
            earned = rewards.by_gain(judged, level, self.population.span(parent.task))
        elif config.reward == "progress":
            earned = rewards.by_progress(judged, level, self.population.span(parent.task))
        else:
            maximise = self.run.task(parent.task).spec.direction == "max"
            earned = rewards.by_score(judged, maximise, config.shaping.get(parent.task))
        advantages = rewards.ADVANTAGES[config.advantage](earned)
        for child, reward, advantage in zip(children, earned, advantages, strict=True):
            child.reward, child.advantage = reward, advantage

    def close(
        self,
        step: int,
        replies: Sequence[Attempt],
        newcomers: Sequence[Attempt],
        seconds: Seconds,
        retired: Sequence[Attempt] = (),
    ) -> None:
        """Only now does the population see the step, and in key order, so the order of finishing leaves no trace."""
        population = self.population
        with self.db.durably():
            with timed(seconds, "score"):
                revised = confirm(self.run, self.scorer.judges, step)
            population.admit(newcomers, revised, retired)
            self.db.close_step(step, replies, seconds, samplers=population.samplers, stalls=population.stalls)

    def _request(self, id: int, group: Group, opener: str) -> Request:
        prompt = Prompt(group.prompt.user, group.prompt.prefill + opener)
        return Request(prompt, self.run.random("reply", Key.of(id)).getrandbits(31), group.plan.stop)

    def _apply(self, id: int, group: Group, reply: Reply) -> Attempt:
        attempt = Attempt(id, group.parent.task, "reply", group.parent.id, reply=reply.text, tokens=reply.tokens)
        try:
            attempt.source = group.child(reply.text, reply.truncated, self.run.random("child", Key.of(id)))
            attempt.fingerprint = fingerprint(attempt.source, self.run.task(attempt.task).suffix)
        except NoEdit as reason:
            attempt.status, attempt.feedback = Status.NO_EDIT, str(reason)
        return attempt

    def _judged_as(self, child: Attempt) -> Attempt:
        """A repeat that the lazy level forgives earns what its twin did."""
        if child.twin is None or rewards.is_lazy(child, self.config.lazy):
            return child
        return self.db.attempt(child.twin)


def _whole(ending: Reply, opener: str, prompt_tokens: int) -> Reply:
    """An opener counts as part of the reply, so that a model can learn to begin that way by itself."""
    if opener and (rollout := ending.rollout):
        given = rollout.prompt[prompt_tokens:]
        forced = rollout.forced[0] + len(given), rollout.forced[1] + len(given)
        parts = rollout.prompt[:prompt_tokens], given + rollout.reply, [0.0] * len(given) + rollout.logprobs
        ending = ending._replace(rollout=Rollout(*parts, forced, len(given)))
    return ending._replace(text=opener + ending.text)


@contextmanager
def timed(seconds: Seconds, part: str) -> Iterator[None]:
    start = time.monotonic()
    yield
    setattr(seconds, part, getattr(seconds, part) + time.monotonic() - start)

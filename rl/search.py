"""The step that every command runs: draw, prompt, generate, apply, score, store, reward."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from upslope.buffers.fingerprint import fingerprint
from upslope.buffers.records import MAX_WIDTH, Attempt, Key, Prompt, Rollout, Seconds
from upslope.envs.outcome import Status
from upslope.rl import rewards, tuning, warm
from upslope.rl.edits.plan import NoEdit
from upslope.rl.generators import Generator, Reply, Request
from upslope.rl.groups import Group, Groups
from upslope.rl.population import Population
from upslope.rl.run import Run
from upslope.rl.scoring import Scorer

PRUNING_LOSS = 0.001  # What a shorter program may lose, as a share of the gain over the seed.


class Search:
    def __init__(self, run: Run, scorer: Scorer) -> None:
        self.run, self.db, self.config = run, run.db, run.config
        self.scorer, self.population = scorer, Population(run)
        self.groups = Groups(self.population, scorer)
        self.polished = [task for task in run.tasks if task.spec.resume and not task.noisy]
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
            fitted = self.fit(step, replies)
            tuned, pruned = self.tune(step, [fitted.get(reply.id, reply) for reply in replies])
            self.polish(step)
        with timed(seconds, "other"):
            for group in groups:
                self.reward(group, fitted)
        newcomers = [*replies, *fitted.values(), *tuned, *pruned]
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
            children = [apply(id, groups[id], reply) for id, reply in replies.items()]
            rollouts = {id: reply.rollout for id, reply in replies.items() if self.run.learns and reply.rollout}
            self.db.add(children, {groups[id].key.id: groups[id].prompt for id in replies}, rollouts)
            # A slow parent's children are likely to be slow, and should not be the last to start.
            self.scorer.begin(children, urgency=lambda child: groups[child.id].parent.seconds - 1e6 * step)

    def fit(self, step: int, replies: Sequence[Attempt]) -> dict[int, Attempt]:
        """The valid replies, each with the best numbers found for its edit."""
        config, replies = self.config, [reply for reply in replies if self.run.task(reply.task).is_python]
        if not (config.tune and config.fit_trials):
            return {}
        valid = [(child, self.db.attempt(child.parent or 0)) for child in replies if child.fitness is not None]
        trials = tuning.Trials(self.scorer, Key(step, config.parents))
        waiting = config.polish_trials if self.polished and step <= config.polish_after else 0
        return tuning.fit(trials, valid, min(config.fit_trials + waiting, MAX_WIDTH))

    def tune(self, step: int, children: Sequence[Attempt]) -> tuple[list[Attempt], list[Attempt]]:
        """Optimise, in turn, the step's best new program and an established one. Then prune an established one."""
        config, population = self.config, self.population
        if not (tasks := [task for task in self.run.tasks if task.is_python and config.tune]):
            return [], []
        first = config.parents + bool(config.fit_trials)  # Keys rise in the order of running, as twins need.
        improved: list[Attempt] = []
        for turn in range(config.tune_rounds):
            trials = tuning.Trials(self.scorer, Key(step, first + turn))
            rounds, fresh = divmod(step * config.tune_rounds + turn, 2)
            task = tasks[rounds % len(tasks)].id
            new = [child for child in children if child.task == task and child.fitness is not None]
            new = sorted(new, key=lambda child: -(child.fitness or 0.0))[turn // 2 :]
            improved += tuning.optimise(trials, new[0] if new and not fresh else population.draw(task, trials.random))
        if not config.prune_trials:
            return improved, []
        trials = tuning.Trials(self.scorer, Key(step, first + config.tune_rounds))
        start = population.draw(tasks[step % len(tasks)].id, trials.random)
        budget = config.prune_trials if Key.of(start.id).step else 0  # A seed's idle terms are there to be edited.
        return improved, tuning.prune(trials, start, budget, PRUNING_LOSS * population.span(start.task))

    def polish(self, step: int) -> None:
        """Tune the best solution's own numbers. The result is on record, but is no parent."""
        config, tasks = self.config, self.polished
        # Begun at once, it would outrun the model's formulas before they had found a better place to start from.
        if tasks and config.tune and step > config.polish_after:
            trials, task = (
                tuning.Trials(self.scorer, Key(step, config.parents + config.tune_rounds + 2)),
                tasks[step % len(tasks)],
            )
            # Not of the trials to come, which an interrupted step may have stored already.
            best = self.db.best(task.id, before=trials.key) or self.run.seed(task)
            tuning.polish(trials, best, config.polish_trials, warm.resuming(task) or "")

    def reward(self, children: Sequence[Attempt], fitted: Mapping[int, Attempt]) -> None:
        config, parent = self.config, self.db.attempt(children[0].parent or 0)
        judged = [fitted.get(child.id) or self._judged_as(child) for child in children]
        assert parent.fitness is not None
        if config.reward == "rank":
            earned = rewards.by_rank(judged, parent.fitness, self.population.known[parent.task])
        elif config.reward == "gain":
            earned = rewards.by_gain(judged, parent.fitness, self.population.span(parent.task))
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
                revised = self.scorer.confirm(step)
            population.admit(newcomers, revised, retired)
            self.db.close_step(step, replies, seconds, samplers=population.samplers, stalls=population.stalls)

    def _request(self, id: int, group: Group, opener: str) -> Request:
        prompt = Prompt(group.prompt.user, group.prompt.prefill + opener)
        return Request(prompt, self.run.random("reply", Key.of(id)).getrandbits(31), group.plan.stop)

    def _judged_as(self, child: Attempt) -> Attempt:
        """A repeat that the lazy level forgives earns what its twin did."""
        if child.twin is None or rewards.is_lazy(child, self.config.lazy):
            return child
        return self.db.attempt(child.twin)


def apply(id: int, group: Group, reply: Reply) -> Attempt:
    attempt = Attempt(id, group.parent.task, "reply", group.parent.id, reply=reply.text, tokens=reply.tokens)
    try:
        attempt.source = warm.attach(group.start, group.plan.child(reply.text, reply.truncated))
        attempt.fingerprint = fingerprint(attempt.source)
    except NoEdit as reason:
        attempt.status, attempt.feedback = Status.NO_EDIT, str(reason)
    return attempt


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

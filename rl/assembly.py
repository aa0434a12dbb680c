"""Builds the parts of a search from a run's settings. Each part is built once, and is given only what it uses."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from upslope.buffers import state
from upslope.buffers.population import Population
from upslope.buffers.records import Attempt
from upslope.buffers.samplers import Sampler
from upslope.buffers.samplers.custom import FunctionSampler
from upslope.rl import options, registry
from upslope.rl.config import Config
from upslope.rl.generators import open_generator
from upslope.rl.prompts.prompter import EditPrompter, QuestionWriter
from upslope.rl.prompts.repair import Repairs
from upslope.rl.refining import Refining
from upslope.rl.registry import Bound, Plugin
from upslope.rl.rewards.rewarder import Rewarder
from upslope.rl.runs.confirming import confirm
from upslope.rl.runs.recorder import Recorder
from upslope.rl.runs.run import Run
from upslope.rl.runs.scoring import Scorer
from upslope.rl.runs.spending import Caps, Meter, Metered
from upslope.rl.runs.steering import Steering
from upslope.rl.step import Search
from upslope.rl.types import Generator, Problem, Prompter


class Assembly:
    """First the parts that need no model. `search` adds the rest, so a run that has nothing to do loads none."""

    def __init__(self, run: Run, problems: Sequence[Problem], plugins: Mapping[str, Plugin], stack: ExitStack) -> None:
        self.config, self.tasks, self.db, self.plugins = run.config, run.tasks, run.db, plugins
        config, verifiers = run.config, {problem.task.id: problem.verifier for problem in problems}
        self.scorer = stack.enter_context(
            closing(Scorer(run.db, verifiers, config.seed, run.learns, config.warm_start))
        )
        self.meter = Meter(run.db, config.pick(Caps))
        self.offered = options.offered(config) | {"tasks": run.tasks, "problems": problems}
        self.offered |= {
            "solution": self.scorer.solution,
            "open_generator": partial(_second_model, run.folder, stack, self.meter),
        }
        self.built: dict[str, Bound] = {}
        self.initial: dict[str, dict[str, bytes]] = {}  # The attributes of the user's plug-ins, as they were built.

        can_edit = getattr(self._build("edit").instance, "can_edit", lambda program: True)
        with_objectives = [task for task in run.tasks if task.spec.objectives]
        self.population = Population(
            run.db, list(verifiers), self._new_sampler, can_edit, config.restart_after, with_objectives
        )
        self.offered["programs"] = self.population
        self.steering = Steering(run.folder, verifiers, self.population, partial(confirm, run, verifiers))
        self.recorder = Recorder(self.scorer, self.population, partial(confirm, run, verifiers), self._states)

    def search(self, generator: Generator) -> Search:
        config, population = self.config, self.population
        generator = self.offered["policy"] = Metered(generator, self.meter, self.plugins["generator"].has_actor)
        return Search(
            config.parents,
            config.samples,
            config.seed,
            population,
            self.steering,
            self._prompter(generator),
            generator,
            self.scorer,
            Refining(self._build("refiner"), self.scorer, config.parents, config.seed),
            Rewarder(self._build("reward"), self._build("advantage"), config.lazy, self.tasks, population),
            self.recorder,
        )

    def _prompter(self, generator: Generator) -> Prompter:
        config, prompt = self.config, self._build("prompt")
        if prompt.plugin.is_full_form:
            return prompt.instance
        room = config.context - config.reply_tokens
        writer = QuestionWriter(prompt, generator.size, room, config.system)
        repairs = Repairs(self.db, config.parents, config.ahead, config.seed) if config.repair else None
        warm_start = self.scorer.solution if config.warm_start else None
        return EditPrompter(
            self._build("edit"),
            writer,
            self.tasks,
            self.population,
            config.seed,
            repairs,
            warm_start,
            self.steering.hints,
        )

    def _new_sampler(self, task: str) -> Sampler:
        plugin = self.plugins["sampler"]
        if plugin.is_full_form:
            sampler = plugin.build(self.offered).instance
            return copy.deepcopy(sampler) if sampler is plugin.target else sampler  # Each task needs its own.
        function = self._build("sampler")

        def choose(population: Sequence[Attempt], random: Any) -> Attempt:
            chosen = function(population, random)
            if not isinstance(chosen, Attempt) or chosen.task != task or chosen.fitness is None:
                raise function.wrong_result(chosen, "one of the population's programs")
            return chosen

        return FunctionSampler(choose, self.db.attempt, self.config.population)

    def _build(self, kind: str) -> Bound:
        """A user's plug-in gets back the state that it had when the last step closed."""
        if kind not in self.built:
            bound = self.built[kind] = self.plugins[kind].build(self.offered)
            if registry.is_custom(bound.plugin.name):
                self.initial[kind] = state.snapshot(bound.instance)
                if stored := self.db.fact("states", dict[str, msgspec.Raw], missing="{}").get(kind):
                    bound.instance = state.restore(bound.instance, stored)
                    for name in msgspec.json.decode(stored):  # An object that is passed again may have had these.
                        self.initial[kind].pop(name, None)
        return self.built[kind]

    def _states(self) -> dict[str, Any]:
        return {kind: state.dump(self.built[kind].instance, initial) for kind, initial in self.initial.items()}


def _second_model(folder: Path, stack: ExitStack, meter: Meter, config: Config) -> Generator:
    """A generator with settings of its own, and without the run's adapter, for a prompt that asks another model."""
    if not registry.load("generator", config.generator).has_actor:
        return Metered(open_generator(config, stack), meter, is_local=False)
    from upslope.rl.training.worker_group import Worker

    worker = Worker(open_generator, stack)
    worker.load(config, folder / "second-model", learns=False)
    return Metered(worker.generator, meter, is_local=True)

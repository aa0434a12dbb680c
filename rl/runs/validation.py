"""The checks that a run's settings and plug-ins must pass before anything is written."""

import os
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

from upslope.buffers.records import Attempt
from upslope.envs.errors import UserError
from upslope.rl import effects, options, registry
from upslope.rl.config import Config, Settings
from upslope.rl.options import Command
from upslope.rl.prompts.prompter import edit_of
from upslope.rl.registry import Plugin
from upslope.rl.runs import tracking
from upslope.rl.types import NoEdit, Problem


def load_plugins(config: Config) -> dict[str, Plugin]:
    loaded = {kind: registry.load(kind, getattr(config, kind)) for kind in registry.KINDS}
    for plugin in loaded.values():
        plugin.check(options.fields())
    return loaded


def check(
    command: Command, config: Config, problems: Sequence[Problem], plugins: Mapping[str, Plugin], stored: Settings
) -> None:
    """`stored` holds the settings of a run that is continued. Repeating one of them is never an error."""
    if command.learns and not plugins["generator"].has_actor:
        raise UserError(
            f"The generator {config.generator} has no model of ours to train. `upslope search` uses it as it is."
        )
    with registry.blaming(plugins.values()):
        unused = effects.unused(config, command.learns, plugins)
        for name in effects.insisted_on(command, config):
            if name in unused and command.settings[name] != stored.get(name):
                raise UserError(unused[name])
        _check_together(config, command.learns, problems)
        offered = before_the_run(config, problems) | {"learns": command.learns}
        for plugin in plugins.values():
            plugin.hook("check", offered)
        _check_seeds_can_be_edited(plugins["edit"].build(offered), problems)


def before_the_run(config: Config, problems: Sequence[Problem]) -> dict[str, Any]:
    """What plug-ins can be given while the seeds are the only programs."""
    solutions = {problem.task.id: problem.seed.solution for problem in problems}
    services = {"tasks": [problem.task for problem in problems], "problems": problems}
    return options.offered(config) | services | {"solution": lambda seed: solutions[seed.task]}


def as_attempt(problem: Problem) -> Attempt:
    """A task's seed, before a run has stored it."""
    task, _, seed = problem
    outcome: dict[str, Any] = {
        "status": seed.status,
        "score": seed.score,
        "feedback": seed.feedback,
        "metrics": seed.metrics,
    }
    return Attempt(0, task.id, "seed", source=task.seed, fitness=task.fitness(seed.score or 0.0), **outcome)


def _check_together(config: Config, learns: bool, problems: Sequence[Problem]) -> None:
    if config.key_variable and config.key_variable not in os.environ:  # It may be the key itself, so it is not shown.
        raise UserError("--key-variable takes the name of an environment variable, and there is none of that name.")
    if config.format and not any(problem.task.format for problem in problems):
        raise UserError(f"--format {config.format} has no effect: none of this run's tasks is in that format.")
    if config.cost and not config.price:
        raise UserError(
            "--cost needs --price IN OUT: the dollars for a million prompt tokens and for a million reply tokens."
        )
    for field in (
        {"max_tokens", "max_completion_tokens", "n"} & config.request.keys() if config.cost or config.tokens else ()
    ):
        raise UserError(f"--cost and --tokens cannot be held with `--request {field}=`. Use --reply-tokens.")
    tracking.check(config.report_to)
    if learns and config.samples < 2:
        raise UserError("Training compares a parent's replies with each other, so --samples must be at least 2.")
    if config.reply_tokens >= config.context:
        raise UserError(
            f"--reply-tokens {config.reply_tokens} leaves no room for a prompt in a context of {config.context}."
        )
    if (config.thinking_tokens or 0) >= config.reply_tokens:
        raise UserError(
            f"--thinking-tokens must be below --reply-tokens ({config.reply_tokens}), to leave room for an answer."
        )
    for task, _, _ in problems:
        if task.spec.grants.gpu and config.device == "cuda" and not (config.ray or config.reserve_gib):
            raise UserError(
                f"The programs of {task.id} use the GPU. Leave memory for them with --reserve-gib, or use --ray."
            )


def _check_seeds_can_be_edited(edit: registry.Bound, problems: Sequence[Problem]) -> None:
    for problem in problems:
        try:
            if problem.task.seed:
                edit_of(edit, problem.task, as_attempt(problem), Random(0))
        except NoEdit as reason:
            name = edit.plugin.name
            raise UserError(f"The seed of {problem.task.id} does not suit `--edit {name}`: {reason}.") from None

"""What a command would do, and whether it can, without loading weights or writing anything."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

from upslope.buffers.records import Prompt
from upslope.envs.errors import UserError
from upslope.envs.verify import cluster
from upslope.rl import options, registry
from upslope.rl.config import Config, as_settings
from upslope.rl.generators import open_generator
from upslope.rl.generators.prompt_limit import BYTES_PER_TOKEN
from upslope.rl.options import Command
from upslope.rl.prompts.prompter import QuestionWriter, edit_of
from upslope.rl.registry import Plugin
from upslope.rl.runs import launch, validation
from upslope.rl.runs.run import locked
from upslope.rl.runs.spending import Caps
from upslope.rl.training import memory_plan
from upslope.rl.types import Problem

USUAL_REPLY_TOKENS = 500  # Of a model that does not think.


def plan(command: Command) -> dict[str, Any]:
    command, folder = launch.resolve(command)
    with ExitStack() as stack:
        nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise UserError(f"Cannot write to {folder}: {nearest} is not a folder that you can write to.")
        if folder.is_dir() and any(folder.iterdir()):
            stack.enter_context(locked(folder))
        (config, problems, examined, _), plugins = launch.prepare(folder, command, stack, lambda _: None)
        with registry.blaming(plugins.values()):
            sizes = _write_first_prompts(config, problems, plugins, _prompt_size(config, plugins["generator"], stack))
        trials = plugins["refiner"].hook("most_trials", options.offered(config)) or 0
        tasks = {problem.task.id: _scoring(problem, config.parents * config.samples, trials) for problem in problems}
        if config.ray:
            verifiers = {problem.task.id: problem.verifier for problem in problems}
            stack.enter_context(
                cluster.scoring_on(config.ray, verifiers, config.sandbox, config.workers, config.fills_its_gpu)
            )
    result = {"run": str(folder), "continues": not examined, "sandbox": config.sandbox, "tasks": tasks}
    result |= {"device": config.endpoint or config.device, "memory": None}
    if plugins["generator"].has_actor:
        result |= _gpu(config, command.learns) if config.device == "cuda" else _cpu(config, command.learns)
    return result | {"cost": _cost(config, sizes, plugins["generator"].has_actor), "config": as_settings(config)}


def _prompt_size(config: Config, generator: Plugin, stack: ExitStack) -> Callable[[Prompt], int]:
    """How the run would count a prompt's tokens. Finding out also shows that the model is there."""
    if not generator.has_actor or config.vllm_server:
        generator.hook("describe", options.offered(config))
    if not generator.has_actor:
        return open_generator(config, stack).size
    from upslope.rl.training.model import ModelSettings, chat_for

    if (folder := Path(config.model or "")).is_dir() and not [*folder.glob("*.safetensors"), *folder.glob("*.bin")]:
        raise UserError(f"Cannot load the model '{folder}': it has no weights.")
    chat = chat_for(config.pick(ModelSettings))
    return lambda prompt: len(chat.encode(prompt))


def _write_first_prompts(
    config: Config, problems: Sequence[Problem], plugins: Mapping[str, Plugin], size: Callable[[Prompt], int]
) -> list[int]:
    """This shows that they fit, and gives their sizes. A prompt plug-in that needs the run itself cannot be tried."""
    if plugins["prompt"].is_full_form or plugins["prompt"].options & {"programs", "policy", "open_generator"}:
        return []
    offered = validation.before_the_run(config, problems)
    prompt, edit_format = plugins["prompt"].build(offered), plugins["edit"].build(offered)
    writer = QuestionWriter(prompt, size, config.context - config.reply_tokens, config.system)
    sizes = []
    for problem in problems:
        seed, random = validation.as_attempt(problem), Random(0)
        edit = edit_of(edit_format, problem.task, seed, random)
        sizes.append(size(writer.question(problem.task, seed, edit, edit.base or seed.program, random).prompt))
    return sizes


def _cost(config: Config, sizes: Sequence[int], are_exact: bool) -> dict[str, Any] | None:
    """From the first prompts. Without a tokenizer their sizes are in bytes. `steps` is None if no limit tells."""
    if not config.price:
        return None
    caps, replies = config.pick(Caps), config.parents * config.samples
    longest, usual = (
        (max(sizes), fmean(sizes) / (1 if are_exact else BYTES_PER_TOKEN)) if sizes else (config.context, 2000)
    )
    steps = [config.steps, config.attempts and math.ceil(config.attempts / replies)]
    return {
        "usual_step": replies * caps.dollars(usual, min(USUAL_REPLY_TOKENS, config.reply_tokens)),
        "worst_step": replies * caps.dollars(longest, config.reply_tokens),
        "steps": min(filter(None, steps), default=None),
    }


def _scoring(problem: Problem, replies: int, trials: int) -> dict[str, Any]:
    spec, workers = problem.task.spec, len(problem.verifier.workers)
    turns = math.ceil(replies / workers) + math.ceil(trials / workers)
    worst = turns * spec.repeats * (spec.limits.seconds + spec.limits.verifier_seconds)
    return {"seed_score": problem.seed.score, "workers": workers, "worst_step_seconds": worst}


def _gpu(config: Config, learns: bool) -> dict[str, Any]:
    from upslope.rl.training import architectures, model

    division = memory_plan.divide(
        architectures.describe(config.model or ""), config.pick(memory_plan.Settings), learns, model.gpu_memory()[0]
    )
    parts = {"free": division.free, "weights": division.weights, "adapter": division.adapter, "vllm": division.engine}
    memory = {name: size / memory_plan.GIB for name, size in (parts | {"cache": division.cache}).items()}
    return {"device": model.gpu_and_cuda()[0], "memory": memory}


def _cpu(config: Config, learns: bool) -> dict[str, Any]:
    import psutil

    from upslope.rl.training import architectures

    division = memory_plan.divide(
        architectures.describe(config.model or ""),
        config.pick(memory_plan.Settings),
        learns,
        psutil.virtual_memory().available,
    )
    return {"memory": {name: getattr(division, name) / memory_plan.GIB for name in ("free", "weights", "adapter")}}

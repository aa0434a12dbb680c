"""What a command would do, and whether it can, without loading weights or writing anything."""

import math
import os
import shutil
import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from random import Random
from typing import Any

from upslope.buffers.records import Attempt, Prompt
from upslope.envs.errors import UserError
from upslope.envs.outcome import Outcome
from upslope.envs.task import Task
from upslope.envs.verify import cluster
from upslope.envs.verify.pool import VerifierPool
from upslope.rl import prompts, warm
from upslope.rl.config import Config, Settings, as_settings
from upslope.rl.edits import FORMATS
from upslope.rl.groups import room_for_prompt
from upslope.rl.runs import create, launch
from upslope.rl.runs.run import locked
from upslope.rl.small import move
from upslope.rl.small.random_generator import RandomGenerator
from upslope.rl.small.tuner import trials_per_step
from upslope.rl.training import memory_plan


def plan(given: Settings, learns: bool) -> dict[str, Any]:
    given, folder = launch.resolve(given, learns)
    with ExitStack() as stack:
        nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise UserError(f"Cannot write to {folder}: {nearest} is not a folder that you can write to.")
        if folder.is_dir() and any(folder.iterdir()):
            stack.enter_context(locked(folder))
        config, judges, examined = launch.prepare(folder, given, learns, stack, lambda _: None)
        seeds = {id: examined[id].seeds[0] if examined else create.score_seeds(judges[id])[0] for id in judges}
        size = _measure(config)
        for id, judge in judges.items():
            _check_prompt(judge.task, seeds[id], config, size)
        tasks = {id: _scoring(judge, seeds[id], config) for id, judge in judges.items()}
        if config.ray:
            stack.enter_context(cluster.scoring_on(config.ray, judges, config.sandbox, config.workers))
    result = {"run": str(folder), "continues": not examined, "sandbox": config.sandbox, "tasks": tasks}
    result |= {"device": config.endpoint or config.device, "driver": None, "memory": None}
    if not config.endpoint and config.generator != "random":
        result |= _gpu(config, learns) if config.device == "cuda" else _cpu(config, learns)
    return result | {"config": as_settings(config)}


def _measure(config: Config) -> Callable[[Prompt], int]:
    """How the run would count a prompt's tokens. Finding out also shows that the model is there."""
    if config.generator == "random":
        return RandomGenerator().size
    if config.endpoint:
        from upslope.rl.generators.endpoint import Endpoint, describe

        describe(config)
        return Endpoint(config).size
    from upslope.rl.generators import colocated, vllm
    from upslope.rl.training.chat import Chat

    if config.vllm_server:
        vllm.describe_server(config)
    elif config.generator == "vllm":
        colocated.required_python()
    if (folder := Path(config.model or "")).is_dir() and not [*folder.glob("*.safetensors"), *folder.glob("*.bin")]:
        raise UserError(f"Cannot load the model '{folder}': it has no weights.")
    chat = Chat(config.model or "")
    return lambda prompt: len(chat.encode(prompt))


def _check_prompt(task: Task, seed: Outcome, config: Config, size: Callable[[Prompt], int]) -> None:
    parent = Attempt(0, task.id, "seed", score=seed.score, feedback=seed.feedback, source=task.seed)
    edit = config.edit if task.seed else "rewrite"
    plan = move.plan(warm.resuming(task)) if edit == "move" else FORMATS[edit](task.seed, Random(0))
    prompts.build(
        task, parent, plan, config.details, Random(0), lambda each: size(each) <= room_for_prompt(config, plan)
    )


def _scoring(judge: VerifierPool, seed: Outcome, config: Config) -> dict[str, Any]:
    spec, workers = judge.task.spec, len(judge.workers)
    turns = math.ceil(config.parents * config.samples / workers)
    turns += math.ceil(trials_per_step(config) / workers)
    worst = turns * spec.repeats * (spec.limits.seconds + spec.limits.verifier_seconds)
    return {"seed_score": seed.score, "workers": workers, "worst_step_seconds": worst}


def _gpu(config: Config, learns: bool) -> dict[str, Any]:
    import torch

    from upslope.rl.training import model

    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    driver = subprocess.run(query, capture_output=True, text=True).stdout.split()[:1] if shutil.which(query[0]) else []
    division = memory_plan.divide(model.describe(config.model or ""), config, learns, model.gpu_memory()[0])
    parts = {"free": division.free, "weights": division.weights, "adapter": division.adapter, "vllm": division.engine}
    memory = {name: size / memory_plan.GIB for name, size in (parts | {"cache": division.cache}).items()}
    return {
        "device": torch.cuda.get_device_name(),
        "driver": " ".join([*driver, f"CUDA {torch.version.cuda}"]),
        "memory": memory,
    }


def _cpu(config: Config, learns: bool) -> dict[str, Any]:
    import psutil

    from upslope.rl.training import model

    division = memory_plan.divide(model.describe(config.model or ""), config, learns, psutil.virtual_memory().available)
    return {"memory": {name: getattr(division, name) / memory_plan.GIB for name in ("free", "weights", "adapter")}}

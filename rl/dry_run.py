"""What a command would do, and whether it can, without loading weights or writing anything."""

import math
import shutil
import subprocess
from contextlib import ExitStack
from typing import Any

from upslope.envs.judge import Judge
from upslope.envs.outcome import Outcome
from upslope.rl import continuing, launch, sizing, starting
from upslope.rl.config import Config, Settings, as_config, as_settings
from upslope.rl.run import Run, exists
from upslope.rl.tuner import trials_per_step


def plan(given: Settings, learns: bool) -> dict[str, Any]:
    given, folder = launch.resolve(given, learns)
    with ExitStack() as stack:
        if continues := exists(folder):
            config = continuing.settings(stack.enter_context(Run.open(folder)), given, learns)
        else:
            config = as_config(given := starting.with_inheritance(given))
        judges = launch.open_judges(config, folder, stack)
        seeds = {id: starting.score_seeds(judge) for id, judge in judges.items()}  # So the sandbox works here.
        config = config if continues else starting.completed(given, learns, judges, seeds)
        starting.check_settings(config, [judge.task for judge in judges.values()], learns)
        tasks = {id: _scoring(judge, seeds[id][0], config) for id, judge in judges.items()}
    result = {"run": str(folder), "continues": continues, "sandbox": config.sandbox, "tasks": tasks}
    result |= {"device": config.endpoint or config.device, "driver": None, "memory": None}
    if not config.endpoint and config.generator != "random":
        result |= _gpu(config, learns) if config.device == "cuda" else _cpu(config, learns)
    return result | {"config": as_settings(config)}


def _scoring(judge: Judge, seed: Outcome, config: Config) -> dict[str, Any]:
    spec, workers = judge.task.spec, len(judge.workers)
    turns = math.ceil(config.parents * config.samples / workers)
    turns += math.ceil(trials_per_step(config) / workers)
    worst = turns * spec.repeats * (spec.limits.seconds + spec.limits.verifier_seconds)
    return {"seed_score": seed.score, "workers": workers, "worst_step_seconds": worst}


def _gpu(config: Config, learns: bool) -> dict[str, Any]:
    import torch

    from upslope.rl import model

    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    driver = subprocess.run(query, capture_output=True, text=True).stdout.split()[:1] if shutil.which(query[0]) else []
    division = sizing.divide(model.describe(config.model or ""), config, learns, model.gpu_memory()[0])
    parts = {"free": division.free, "weights": division.weights, "adapter": division.adapter, "vllm": division.engine}
    memory = {name: size / sizing.GIB for name, size in (parts | {"cache": division.cache}).items()}
    return {
        "device": torch.cuda.get_device_name(),
        "driver": " ".join([*driver, f"CUDA {torch.version.cuda}"]),
        "memory": memory,
    }


def _cpu(config: Config, learns: bool) -> dict[str, Any]:
    import psutil

    from upslope.rl import model

    division = sizing.divide(model.describe(config.model or ""), config, learns, psutil.virtual_memory().available)
    return {"memory": {name: getattr(division, name) / sizing.GIB for name in ("free", "weights", "adapter")}}

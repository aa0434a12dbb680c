"""What a command would do, and whether it can, without loading weights or writing anything."""

import math
import shutil
import subprocess
from contextlib import ExitStack
from typing import Any

from upslope.envs.judge import Judge
from upslope.envs.task import load_tasks
from upslope.rl import continuing, defaults, launch, sizing, starting
from upslope.rl.config import Config, Settings, as_config, as_settings
from upslope.rl.run import Run, exists
from upslope.rl.tuner import trials_per_step


def plan(given: Settings, learns: bool) -> dict[str, Any]:
    given, folder = launch.resolve(given, learns)
    if exists(folder):
        with Run.open(folder) as run:
            config = continuing.settings(run, given, learns)
    else:
        asked = as_config(given := starting.with_inheritance(given))
        config = defaults.complete(given, learns, load_tasks(asked.task, asked.param, asked.data))
    with ExitStack() as stack:
        judges = launch.open_judges(config, folder, stack)
        starting.check_settings(config, [judge.task for judge in judges.values()], learns)
        tasks = {id: _scoring(judge, config) for id, judge in judges.items()}
    result = {"run": str(folder), "continues": exists(folder), "sandbox": config.sandbox, "tasks": tasks}
    result |= {"device": config.endpoint or config.device, "driver": None, "memory": None}
    if not config.endpoint and config.generator != "random":
        result |= _gpu(config, learns) if config.device == "cuda" else _cpu(config, learns)
    return result | {"config": as_settings(config)}


def _scoring(judge: Judge, config: Config) -> dict[str, Any]:
    """Scoring the seed also shows that the sandbox works here."""
    seed, spec, workers = starting.score_seeds(judge)[0], judge.task.spec, len(judge.workers)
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

"""A frozen checkpoint against its base model: the same searches, seeds and budget for both."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec

from upslope.envs import files
from upslope.envs.judge import Judge
from upslope.envs.task import Task, load_tasks
from upslope.rl import checkpoints, continuing, loop, starting
from upslope.rl.config import Settings, as_config, as_settings
from upslope.rl.run import Run, exists

# An adapter has learnt one way of being asked, so by default it is asked in that way.
INHERITED = "parents samples edit details reply_tokens temperature sampler mean_rank tune tune_rounds"


def evaluate(name: str, given: Settings, seeds: int, steps: int, report: loop.Report) -> dict[str, Any]:
    adapter = checkpoints.locate(name)
    settings: Settings = {"model": checkpoints.settings_of(adapter)["model"]}
    trained_on = None
    if exists(adapter.parent.parent):
        with Run.open(adapter.parent.parent) as run:
            settings |= {key: value for key, value in as_settings(run.config).items() if key in INHERITED.split()}
            trained_on = [task.id for task in run.tasks]
    if given.get("edit", settings.get("edit")) != settings.get("edit"):
        settings.pop("reply_tokens", None)
    config = as_config(settings := settings | given)
    out = Path(config.out or "runs/evaluations")
    results = {}
    for task in load_tasks(config.task, config.param, config.data, config.timeout):
        own = settings | {"task": [task.name], "param": task.spec.params, "steps": steps}
        with Judge(task, config.sandbox, workers=1) as judge:
            starting.score_seeds(judge)
            fingerprint = continuing.identify(task, judge.verifier_files())
        arms = {"base": own, "checkpoint": own | {"checkpoint": str(adapter)}}
        results[task.id] = {"direction": task.spec.direction} | {
            arm: _arm(arm, task, fingerprint, arms[arm], range(config.seed, config.seed + seeds), out, report)
            for arm in arms
        }
    return {
        "checkpoint": str(adapter),
        "model": config.model,
        "trained_on": trained_on,
        "steps": steps,
        "tasks": results,
    }


def _arm(
    arm: str, task: Task, fingerprint: Any, settings: Settings, seeds: range, out: Path, report: loop.Report
) -> dict[str, Any]:
    """Each search is an ordinary run, in a folder named after all that decides it, so none is ever done twice."""
    weights = files.digest(Path(settings["checkpoint"], checkpoints.WEIGHTS)) if "checkpoint" in settings else None
    deciding = {key: value for key, value in settings.items() if key not in ("out", "seed", "workers")}
    identity = msgspec.json.encode([deciding, weights, task, fingerprint], order="sorted")
    folders = [out / task.id / f"{arm}-{hashlib.sha256(identity).hexdigest()[:8]}-seed{seed}" for seed in seeds]
    runs = []
    for seed, folder in zip(seeds, folders, strict=True):
        runs.append(loop.lead(settings | {"seed": seed, "out": str(folder)}, learns=False, report=lambda _: None))
        report(f"{task.id}, {arm}, seed {seed}: {runs[-1]['best_score']:.10g}")
    names = [name for name in ("best_score", "train_score", "held_out_score") if name in runs[0]]
    return {f"{name}s": [run[name] for run in runs] for name in names} | {"runs": list(map(str, folders))}

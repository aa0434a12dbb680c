"""A run's best programs as files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from upslope.buffers.records import Key
from upslope.envs import files
from upslope.envs.errors import UserError
from upslope.envs.judge import Judge
from upslope.envs.outcome import Outcome
from upslope.envs.sandbox.protocol import RANDOM_SEED
from upslope.envs.task import Task
from upslope.rl import continuing
from upslope.rl.run import Run

PROGRAM, RESULT, SOLUTION = "program.py", "result.json", "solution.json"


def export(run: Run, out: Path) -> dict[str, dict[str, Any]]:
    """Like `write_best`, for a folder that may hold the user's own files."""
    for task in run.tasks:
        folder = folder_for(run, task, out)
        earlier_export = (folder / RESULT).is_file() and '"lineage"' in files.read(folder / RESULT)
        for name in (PROGRAM, RESULT, SOLUTION):
            if (folder / name).exists() and not earlier_export:
                raise UserError(f"{folder / name} exists and is not from an earlier export. Choose another --out.")
    return {task.id: write_best(run, task, out, _missing_assessments(run, task)) for task in run.tasks}


def _missing_assessments(run: Run, task: Task) -> dict[str, Outcome]:
    """A run that is going on, or was stopped, may not have measured its best on every split yet."""
    best = run.best(task)
    missing = [split for split in run.splits(task) if split not in run.db.assessments(best.id)]
    if not missing or continuing.changes(run, task):
        return {}
    with Judge(task, run.config.sandbox, workers=1, hide=[run.folder]) as judge:
        return {split: judge.score(best.source or "", split) for split in missing}


def folder_for(run: Run, task: Task, out: Path) -> Path:
    return out / task.id if len(run.tasks) > 1 else out


def write_best(run: Run, task: Task, out: Path, assessed: Mapping[str, Outcome] = {}) -> dict[str, Any]:
    best, folder = run.best(task), folder_for(run, task, out)
    details = run.db.details(best.id)
    result = {
        "task": task.id,
        "task_version": task.spec.version,
        "params": task.spec.params,
        "direction": task.spec.direction,
        "score": best.score,
        **run.scores(task, assessed),
        "step": Key.of(best.id).step,
        "lineage": run.db.lineage(best.id),
        "model": run.config.model,
        "seed": run.config.seed,
        "sandbox": run.db.fact("sandbox", str),
        "metrics": details.metrics,
    }
    result |= {"instances": details.instances} if details.instances is not None else {}
    for split, outcome in (run.db.assessments(best.id) | dict(assessed)).items():
        result[split.replace("-", "_")] = {
            name: getattr(outcome, name) for name in ("feedback", "metrics", "instances")
        }
    files.write_json(folder / RESULT, result)
    files.write(folder / PROGRAM, runnable(task, best.source or ""))
    if details.solution is None:
        (folder / SOLUTION).unlink(missing_ok=True)
    else:
        files.write_json(folder / SOLUTION, {"task": task.id, "solution": details.solution})
    return result


def runnable(task: Task, source: str) -> str:
    """The program, made to print its answer when it is run alone."""
    if not task.spec.main or "__main__" in source:
        return source
    seeding = ["import random", "import numpy", f"random.seed({RANDOM_SEED})", f"numpy.random.seed({RANDOM_SEED})"]
    lines = [*(seeding if "random" in source else []), f"print({task.fill(task.spec.main)})"]
    return source.rstrip("\n") + '\n\n\nif __name__ == "__main__":\n' + "".join(f"    {line}\n" for line in lines)

"""A run's best programs as files."""

from pathlib import Path
from typing import Any, Self

from upslope.buffers.records import Key
from upslope.envs import files
from upslope.envs.errors import UserError
from upslope.envs.sandbox.protocol import RANDOM_SEED
from upslope.envs.task import Task
from upslope.rl.run import Run

PROGRAM, RESULT, SOLUTION = "program.py", "result.json", "solution.json"


class BestFolder:
    """Keeps a folder showing the best programs, from the start of a block to its end, however that comes."""

    def __init__(self, run: Run, folder: Path) -> None:
        self.run, self.folder = run, folder
        self.shown: dict[str, int] = {}

    def refresh(self) -> None:
        for task in self.run.tasks:
            if self.shown.get(task.id) != (best := self.run.best(task).id):
                write_best(self.run, task, self.folder)
                self.shown[task.id] = best

    def __enter__(self) -> Self:
        self.refresh()
        return self

    def __exit__(self, *_: object) -> None:
        self.refresh()


def export(run: Run, out: Path) -> dict[str, dict[str, Any]]:
    """Like `write_best`, for a folder that may hold the user's own files."""
    for task in run.tasks:
        folder = folder_for(run, task, out)
        earlier_export = (folder / RESULT).is_file() and '"lineage"' in files.read(folder / RESULT)
        for name in (PROGRAM, RESULT, SOLUTION):
            if (folder / name).exists() and not earlier_export:
                raise UserError(f"{folder / name} exists and is not from an earlier export. Choose another --out.")
    return {task.id: write_best(run, task, out) for task in run.tasks}


def folder_for(run: Run, task: Task, out: Path) -> Path:
    return out / task.id if len(run.tasks) > 1 else out


def write_best(run: Run, task: Task, out: Path) -> dict[str, Any]:
    best, folder = run.best(task), folder_for(run, task, out)
    details = run.db.details(best.id)
    result = {
        "task": task.id,
        "task_version": task.spec.version,
        "params": task.spec.params,
        "direction": task.spec.direction,
        "score": best.score,
        "seed_score": run.seed(task).score,
        "metrics": details.metrics,
        **({"instances": details.instances} if details.instances is not None else {}),
        "step": Key.of(best.id).step,
        "lineage": run.db.lineage(best.id),
        "model": run.config.model,
        "seed": run.config.seed,
        "sandbox": run.db.fact("sandbox", str),
    }
    files.write_json(folder / RESULT, result)
    files.write(folder / PROGRAM, runnable(task, best.source or ""))
    if details.solution is None:
        (folder / SOLUTION).unlink(missing_ok=True)
    else:
        files.write_json(folder / SOLUTION, {"task": task.id, "score": best.score, "solution": details.solution})
    return result


def runnable(task: Task, source: str) -> str:
    """The program, made to print its answer when it is run alone."""
    if not task.spec.main or "__main__" in source:
        return source
    seeding = ["import random", "import numpy", f"random.seed({RANDOM_SEED})", f"numpy.random.seed({RANDOM_SEED})"]
    lines = [*(seeding if "random" in source else []), f"print({task.fill(task.spec.main)})"]
    return source.rstrip("\n") + '\n\n\nif __name__ == "__main__":\n' + "".join(f"    {line}\n" for line in lines)

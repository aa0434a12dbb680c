"""A run's best programs as files."""

import json
import os
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from upslope.buffers.records import Attempt, Details, Key
from upslope.envs import files
from upslope.envs.errors import UserError
from upslope.envs.judge import Judge
from upslope.envs.outcome import Outcome
from upslope.envs.sandbox.protocol import RANDOM_SEED
from upslope.envs.task import Task, find_file
from upslope.rl import continuing
from upslope.rl.run import CONFIG, Run

RESULT, SOLUTION, MARK = "result.json", "solution.json", ".upslope-export"


def export(run: Run, out: Path, top: int) -> dict[str, dict[str, Any]]:
    """Like `write_best`, with every file scored again, and for a folder that may hold the user's own files."""
    tasks = {task.id: continuing.as_it_is_now(run, task) for task in run.tasks}
    for task in run.tasks:
        folder, extras = folder_for(run, task, out), now.spec.exports if (now := tasks[task.id]) else []
        earlier = _exported_into(folder)
        for name in (f"program{task.suffix}", RESULT, SOLUTION, *extras):
            if (folder / name).exists() and name not in earlier:
                raise UserError(f"{folder / name} exists and is not from an earlier export. Choose another --out.")
    return {task.id: _export_task(run, task, tasks[task.id], folder_for(run, task, out), top) for task in run.tasks}


def _exported_into(folder: Path) -> list[str]:
    with suppress(UserError):
        if isinstance(result := files.read(folder / RESULT, json.loads), dict) and "lineage" in result:
            return [RESULT, SOLUTION, *result.get("files", ["program.py"])]
    return []


def _export_task(run: Run, task: Task, now: Task | None, folder: Path, top: int) -> dict[str, Any]:
    best = run.best(task)
    with _judge(run, now if best.source else None) as judge:
        result = _write_checked(run, task, best, folder, judge)
        if top > 1 or (folder / "runners-up" / MARK).exists():
            others = [
                id for id in run.db.distinct(task.id, top + 1) if run.db.behaviour(id) != run.db.behaviour(best.id)
            ]
            with replacing(folder / "runners-up") as runners_up:
                for rank, id in enumerate(others[: top - 1], 2):
                    _write_checked(run, task, run.db.attempt(id), runners_up / str(rank), judge)
    return result


def _judge(run: Run, task: Task | None) -> AbstractContextManager[Judge | None]:
    return Judge(task, run.config.sandbox, workers=1, hide=[run.folder]) if task else nullcontext()


def _write_checked(run: Run, task: Task, attempt: Attempt, folder: Path, judge: Judge | None) -> dict[str, Any]:
    if not judge:
        return _write(run, task, attempt, folder, run.db.details(attempt.id), {}, {"rescored": None})
    source = runnable(task, attempt.source or "")
    if (fresh := judge.score(source)).score is None:
        raise UserError(
            f"A program of {task.id} that scored {attempt.score!r} now gets `{fresh.status}`. {fresh.feedback}"
        )
    # A run that is going on, or was stopped, may not have measured its best on every split yet.
    assessed: dict[str, Outcome] = {
        split: judge.score(source, split) for split in run.splits(task) if split not in run.db.assessments(attempt.id)
    }
    for name in judge.task.spec.exports:
        files.write(folder / name, find_file(name, list(map(Path, judge.task.folders))).read_bytes())
    # A noisy task's stored score is the mean of many runs. Otherwise the file's own score is the one to report.
    scores: dict[str, Any] = {"rescored": fresh.score, "run_score": attempt.score}
    scores |= {"files": [f"program{task.suffix}", *judge.task.spec.exports]} | (
        {} if task.noisy else {"score": fresh.score}
    )
    return _write(run, task, attempt, folder, Details(fresh.metrics, fresh.solution, fresh.instances), assessed, scores)


def folder_for(run: Run, task: Task, out: Path) -> Path:
    return out / task.id if len(run.tasks) > 1 else out


def write_best(run: Run, task: Task, out: Path) -> None:
    best = run.best(task)
    _write(run, task, best, folder_for(run, task, out), run.db.details(best.id), {}, {})


def _write(
    run: Run,
    task: Task,
    attempt: Attempt,
    folder: Path,
    details: Details,
    assessed: Mapping[str, Outcome],
    more: dict[str, Any],
) -> dict[str, Any]:
    result = {
        "task": task.id,
        "task_version": task.spec.version,
        "params": task.spec.params,
        "direction": task.spec.direction,
        "score": attempt.score,
        **run.scores(task, assessed, attempt),
        "score_protected": task.is_protected,
        "step": Key.of(attempt.id).step,
        "lineage": run.db.lineage(attempt.id),
        "model": run.config.model,
        "seed": run.config.seed,
        "sandbox": run.db.fact("sandbox", str),
        "files": [f"program{task.suffix}"],
        "reproduce": _reproduction(run, task),
        "metrics": details.metrics,
    } | more
    result |= {"instances": details.instances} if details.instances is not None else {}
    for split, outcome in (run.db.assessments(attempt.id) | dict(assessed)).items():
        result[split.replace("-", "_")] = {
            name: getattr(outcome, name) for name in ("feedback", "metrics", "instances")
        }
    files.write_json(folder / RESULT, result)
    files.write(folder / f"program{task.suffix}", runnable(task, attempt.source or ""))
    if details.solution is None:
        (folder / SOLUTION).unlink(missing_ok=True)
    else:
        files.write_json(folder / SOLUTION, {"task": task.id, "solution": details.solution})
    return result


def _reproduction(run: Run, task: Task) -> dict[str, str]:
    config = run.config
    values = {name: task.spec.params[name] for name in config.param if name in task.spec.params}
    params = [
        f"{name}={value if isinstance(value, str) else msgspec.json.encode(value).decode()}"
        for name, value in values.items()
    ]
    options = [
        *(["--param", *params] if params else []),
        *(["--data", *config.data, "--split", "search"] if config.data else []),
    ]
    options += ["--timeout", str(config.timeout)] if config.timeout else []
    limit = ["--steps", str(max(run.db.last_step(), 0))] if not config.strategy else []
    return {
        "version": version("upslope"),
        "score": shlex.join(["upslope", "score", task.name, f"program{task.suffix}", *options]),
        "run": shlex.join(
            ["upslope", run.command, "--config", os.path.abspath(run.folder / CONFIG), *limit, "--out", "again"]
        ),
    }


def runnable(task: Task, source: str) -> str:
    """The program, made to print its answer when it is run alone."""
    if not task.spec.main or "__main__" in source:
        return source
    seeding = ["import random", "import numpy", f"random.seed({RANDOM_SEED})", f"numpy.random.seed({RANDOM_SEED})"]
    lines = [*(seeding if "random" in source else []), f"print({task.fill(task.spec.main)})"]
    return source.rstrip("\n") + '\n\n\nif __name__ == "__main__":\n' + "".join(f"    {line}\n" for line in lines)


def for_frontier_cs(run: Run, folder: Path) -> None:
    """`TRACK/solutions/PROBLEM/upslope.EXT`, which is how its own batch evaluation finds them."""
    for task in run.tasks:
        if task.adapter in ("algorithmic", "research") and (best := run.best(task)).source:
            place = folder / task.adapter / "solutions" / task.spec.params["problem"]
            with _judge(run, continuing.as_it_is_now(run, task)) as judge:
                _write_checked(run, task, best, results := folder / "results" / task.id, judge)
            place.mkdir(parents=True)
            (results / f"program{task.suffix}").rename(place / f"upslope{task.suffix}")


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """A folder to fill, which takes the place of an earlier export only once it is whole."""
    if folder.exists() and not (folder / MARK).exists():
        raise UserError(f"{folder} exists and is not from an earlier export. Choose another --out.")
    with files.beside(folder) as partial:
        yield partial
        files.write_json(
            partial / MARK, [str(path.relative_to(partial)) for path in partial.rglob("*") if path.is_file()]
        )
        if folder.exists():  # Whatever the user has added there stays.
            for stale in set(folder.rglob("*")) & {folder / name for name in files.read(folder / MARK, json.loads)}:
                stale.unlink()
            shutil.copytree(partial, folder, dirs_exist_ok=True, copy_function=os.replace)
        else:
            partial.rename(folder)

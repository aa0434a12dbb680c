"""A run's best programs as files."""

import json
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import mean, stdev
from typing import Any, NamedTuple

import msgspec

from upslope.buffers import stats
from upslope.buffers.fingerprint import is_deterministic, may_vary
from upslope.buffers.records import Attempt, Details, Key
from upslope.envs import fileset, sandbox
from upslope.envs.errors import UserError
from upslope.envs.loading import find_file, load_task
from upslope.envs.outcome import Outcome
from upslope.envs.sandbox.protocol import RANDOM_SEED
from upslope.envs.task import PATCH, Task
from upslope.envs.verify.pool import VerifierPool
from upslope.rl.exports import rescoring
from upslope.rl.exports.standalone import runnable, seeds_itself
from upslope.rl.runs import confirming, interventions, rechecking, resume
from upslope.rl.runs.folders import MARK, SOLUTION, replacing, write_result
from upslope.rl.runs.run import CONFIG, Run

DOES_NOT_REPEAT = "Run again, this program may not get its score of {score!r}."
NEEDS_SEED = (
    "The score of a program of {} depends on random numbers. Upslope seeds `random` and `numpy.random` with 0 for it, "
    "and elsewhere it will get another score."
)


class Checked(NamedTuple):
    """A program with the score and the details to report, and what checking it has shown."""

    attempt: Attempt
    details: Details
    assessed: Mapping[str, Outcome] = {}
    facts: Mapping[str, Any] = {}
    warnings: tuple[str, ...] = ()


def export(run: Run, task: Task, out: Path, top: int, as_patch: bool = False) -> dict[str, Any]:
    """Write a task's best programs, and run each of them again to check its score."""
    best, folder = run.best(task), folder_for(run, task, out)
    write = partial(_write, run, task, export=out)
    with _judge(run, task) as verifier:
        result = write(_check(run, task, best, verifier), folder, as_patch=as_patch)
        if top > 1 or (folder / "runners-up" / MARK).exists():
            behind = stats.distinct(run.db, task.id, top + 1, at_most=best.fitness or 0.0)
            others = [id for id in behind if run.db.behaviour(id) != run.db.behaviour(best.id)]
            with replacing(folder / "runners-up") as runners_up:
                for rank, id in enumerate(others[: top - 1], 2):
                    write(_check(run, task, run.db.attempt(id), verifier), runners_up / str(rank))
        if task.spec.objectives:
            with replacing(folder / "pareto") as front:
                for number, member in enumerate(run.front(task), 1):
                    write(_check(run, task, member, verifier), front / str(number))
            result = result | {"pareto": str(folder / "pareto")}
    return result


def write_best(run: Run, task: Task, out: Path) -> None:
    best = run.best(task)
    _write(run, task, Checked(best, run.db.details(best.id)), folder_for(run, task, out), insist=True)


def for_frontier_cs(run: Run, folder: Path) -> None:
    """Write `TRACK/solutions/PROBLEM/upslope.EXT`, which is where Frontier-CS's own batch evaluation looks."""
    for task in run.tasks:
        if task.adapter in ("algorithmic", "research") and (best := run.best(task)).source:
            place = folder / task.adapter / "solutions" / task.spec.params["problem"]
            with _judge(run, task) as verifier:
                _write(run, task, _check(run, task, best, verifier), results := folder / "results" / task.id)
            place.mkdir(parents=True)
            (results / f"program{task.suffix}").rename(place / f"upslope{task.suffix}")


def folder_for(run: Run, task: Task, out: Path) -> Path:
    return out / task.id if len(run.tasks) > 1 else out


@contextmanager
def _judge(run: Run, task: Task) -> Iterator[VerifierPool | None]:
    if not (now := resume.as_it_is_now(run, task)):
        yield None
        return
    with VerifierPool(now, run.config.sandbox, workers=1, hide=[run.folder]) as verifier:
        yield verifier


def _check(run: Run, task: Task, attempt: Attempt, verifier: VerifierPool | None) -> Checked:
    """Run a program again. The run's verified score and solution stand, and the new score is reported beside them."""
    stored = Checked(attempt, run.db.details(attempt.id), facts={"rescored": None, "run_score": attempt.score})
    if not verifier or not attempt.source:
        return stored
    fresh, solution = verifier.score(runnable(task, attempt.source)), stored.details.solution
    if fresh.score is None and solution is None:
        raise UserError(
            f"A program of {task.id} that scored {attempt.score!r} now gets `{fresh.status}`. {fresh.feedback}"
        )
    repeats = rechecking.agree(fresh.score, attempt.score)
    if not repeats and (moved := rechecking.moved_score(run, [verifier])):
        return stored._replace(warnings=(f"The verifier has changed since the run: {moved[1]}.",))

    # A run that is going on, or was stopped, may not have measured its best on every split yet.
    missing = [split for split in run.splits(task) if split not in run.db.assessments(attempt.id)]
    assessed: dict[str, Outcome] = {split: confirming.assess(verifier, attempt, split) for split in missing}
    checked = stored._replace(assessed=assessed, facts={**stored.facts, "rescored": fresh.score})
    if solution is None and (repeats or fresh.solution is not None) and not attempt.confirmed:
        # Only the best few solutions are stored. This one has just been verified, and has the score that it got now.
        checked = checked._replace(details=Details(fresh.metrics, fresh.solution, fresh.instances))
        checked = checked._replace(attempt=msgspec.structs.replace(attempt, score=fresh.score))
    elif solution is None and not attempt.confirmed:
        checked = _as_noisy(checked, verifier)
    if checked.details.solution is not None and (verified := verifier.reverify(checked.details.solution)):
        checked = checked._replace(facts={**checked.facts, "solution_score": verified.score})
    if checked.attempt.confirmed:
        return checked
    if repeats:
        return checked._replace(warnings=(NEEDS_SEED.format(task.id),) if _needs_our_seed(attempt, verifier) else ())
    now = f"`{fresh.status}`" if fresh.score is None else repr(fresh.score)
    news = f"A program of {task.id} does not repeat its score: it got {attempt.score!r} in the run, and gets {now} now."
    return checked._replace(warnings=(f"{news} {SOLUTION} holds the solution that was verified.",))


def _draws_unseeded(task: Task, source: str) -> bool:
    """Whether a program uses random numbers that its export does not seed."""
    return not (task.files or seeds_itself(task) or "randomness.py" in task.spec.exports or is_deterministic(source))


def _needs_our_seed(attempt: Attempt, verifier: VerifierPool) -> bool:
    """Whether a program's score depends on how we seed the random numbers. It does not if it seeds its own."""
    if not _draws_unseeded(verifier.task, source := attempt.source or "") or may_vary(source):
        return False
    return not rechecking.agree(verifier.score(source, seeds=[RANDOM_SEED + 1]).score, attempt.score)


def _as_noisy(checked: Checked, verifier: VerifierPool) -> Checked:
    """Score a program by the mean of several runs, because it has turned out not to repeat its score."""
    attempt, runs = checked.attempt, confirming.MEASURING_RUNS
    outcomes = [verifier.score(attempt.source or "", seeds=[n] if verifier.task.noisy else None) for n in range(runs)]
    for outcome in (each for each in outcomes if each.score is None):
        raise UserError(f"A program of {attempt.task} gets `{outcome.status}` on some runs. {outcome.feedback}")
    scores = [outcome.score or 0.0 for outcome in outcomes]
    attempt = msgspec.structs.replace(attempt, score=mean(scores), confirmed=runs)
    return checked._replace(attempt=attempt, facts={**checked.facts, "best_spread": stdev(scores)})


def _write(
    run: Run,
    task: Task,
    checked: Checked,
    folder: Path,
    insist: bool = False,
    as_patch: bool = False,
    export: Path | None = None,
) -> dict[str, Any]:
    """`export` is the folder of the whole export, which has the task in it. The run's own best/ has none."""
    attempt, details = checked.attempt, checked.details
    scores = run.scores(task, checked.assessed, attempt)
    untried = checked.facts.get("rescored") is None and _draws_unseeded(task, attempt.source or "")
    repeats = not (attempt.confirmed or checked.warnings or untried or may_vary(attempt.source or ""))
    result = {
        "warnings": [*checked.warnings, *scores.pop("warnings")],
        "task": task.id,
        "task_version": task.spec.version,
        "params": task.spec.params,
        "direction": task.spec.direction,
        "score": attempt.score,
        "repeats_its_score": repeats,
        **scores,
        **checked.facts,
        "step": Key.of(attempt.id).step,
        "lineage": run.db.lineage(attempt.id),
        "model": rescoring.relative(run.config.model, folder) if export else run.config.model,
        "seed": run.config.seed,
        "sandbox": run.db.fact("sandbox", str),
        "reproduce": _reproduction(run, task, folder, export),
        **{"model_revision": None, "libraries": run.db.fact("versions", dict[str, str], missing="{}")},
        **run.db.fact("provenance", dict[str, Any], missing="{}"),
        "interventions": [each.in_words for each in interventions.recorded(run.db)],
        "metrics": details.metrics,
    }
    result |= {"instances": details.instances} if details.instances is not None else {}
    for split, outcome in (run.db.assessments(attempt.id) | dict(checked.assessed)).items():
        result[split.replace("-", "_")] = {
            name: getattr(outcome, name) for name in ("feedback", "metrics", "instances")
        }
    warning = "" if repeats else DOES_NOT_REPEAT.format(score=attempt.score)
    contents = {task.program_name: runnable(task, attempt.source or "", warning).encode()}
    if as_patch and not task.files:  # A repository's program is a patch already.
        seed = f"seed{task.suffix}"
        contents[PATCH] = fileset.diff({seed: task.seed}, {seed: attempt.source or ""}).encode()
    contents |= _helpers(task, folder, insist)
    if details.solution is not None:
        contents[SOLUTION] = (json.dumps({"task": task.id, "solution": details.solution}, indent=2) + "\n").encode()
    write_result(folder, result, contents, insist)
    return result


def _helpers(task: Task, folder: Path, insist: bool) -> dict[str, bytes]:
    """The files that are exported with a program. If its task has gone, those of an earlier export are kept."""
    try:
        now = task if task.adapter or task.has_user_format else load_task(task.name)
    except UserError:
        return {name: (folder / name).read_bytes() for name in task.spec.exports if (folder / name).is_file()}
    folders = [*map(Path, now.folders), Path(sandbox.__file__).parent]
    # While a run writes best/, a missing file is skipped, as it is no reason to stop the run.
    names = [name for name in now.spec.exports if not insist or any((each / name).exists() for each in folders)]
    return {name: find_file(name, folders).read_bytes() for name in names}


def _reproduction(run: Run, task: Task, folder: Path, export: Path | None) -> dict[str, str]:
    """In an export, `score` is to be run in the result's own folder, and `run` in the export's."""
    config, name, data, format = run.config, task.name, run.config.data, task.format
    settings = os.path.abspath(run.folder / CONFIG)
    if export:
        name, data = rescoring.task_name(task, export, folder), rescoring.data_names(run, export, folder)
        settings, format = f"{rescoring.FOLDER}/{CONFIG}", rescoring.relative(format, folder)
    values = {name: task.spec.params[name] for name in config.param if name in task.spec.params}
    params = [
        f"{name}={value if isinstance(value, str) else msgspec.json.encode(value).decode()}"
        for name, value in values.items()
    ]
    options = [
        *(["--param", *params] if params else []),
        *(["--data", *data, "--split", "search"] if config.data else []),
    ]
    options += ["--timeout", str(config.timeout)] if config.timeout else []
    options += ["--format", format] if format else []
    limit = ["--steps", str(max(run.db.last_step(), 0))] if not config.strategy else []
    return {
        "version": version("upslope"),
        "score": shlex.join(["upslope", "score", name, task.program_name, *options]),
        "run": shlex.join(["upslope", run.command, "--config", settings, *limit, "--out", "again"]),
    }

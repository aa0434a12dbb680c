"""Whether a command may continue a run: its scores must keep their meaning, and its replay its result."""

import math
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from upslope.envs import files
from upslope.envs.errors import UserError
from upslope.envs.judge import Judge
from upslope.envs.task import BUILT_IN, Task, load_task
from upslope.rl.config import ADJUSTABLE, LIMITS, Config, Settings, as_config, as_settings
from upslope.rl.defaults import longest_context, model_name
from upslope.rl.run import Run, command_for

TASK_SETTINGS = {"task", "param", "data", "timeout"}  # Compared through the tasks that they load.
CODE = {"verifier", "seed"}
LIBRARIES = ("numpy", "scipy", "networkx", "cotengra")  # Those that built-in tasks make instances and scores with.
LAST_DIGITS = 1e-9  # How far another version of one may move a score.


class Refused(UserError):
    def __init__(self, run: Run, reason: str) -> None:
        super().__init__(
            f"Cannot continue {run.folder}: {reason}. To build on it, start a new run from its rescored programs "
            f"and its adapter with `--from {run.folder} --out NEW`. To start afresh, give another --out."
        )


def identify(task: Task, verifier_files: Iterable[str]) -> dict[str, Any]:
    """All that a task's scores depend on. Its statement and advice may change, and its folder may move."""
    identity = {
        "version": task.spec.version,
        "direction": task.spec.direction,
        "parameters": task.spec.params,
        "limits": msgspec.structs.replace(task.spec.limits, workers=None),
        "repeats": task.spec.repeats,
        "data": [files.digest(Path(file)) for file in task.data],
        "verifier": {name: files.digest(Path(task.verifier).parent / name) for name in verifier_files},
        "seed": [task.seed, *task.more_seeds],
    }
    return msgspec.json.decode(msgspec.json.encode(identity))


def versions() -> dict[str, str]:
    """What scores and fingerprints depend on, beyond the task."""
    return {"python": "{}.{}".format(*sys.version_info), **{name: version(name) for name in LIBRARIES}}


def settings(run: Run, given: Settings, learns: bool) -> Config:
    stored = as_settings(run.config)
    if command_for(given.get("strategy"), learns) != run.command:
        raise Refused(run, f"it was made by `{run.command}`")
    if given.get("endpoint") and not run.config.endpoint:
        raise Refused(run, "it was made without an endpoint")
    given = given | ({"model": model_name(given["model"])} if given.get("model") and not run.config.endpoint else {})
    if run.config.checkpoint and given.get("checkpoint") in (
        run.config.checkpoint,
        str(Path(run.config.checkpoint).parent.parent),
    ):
        del given["checkpoint"]  # A run stood for its newest checkpoint at the time, which was copied.
    for name in sorted(given.keys() - ADJUSTABLE - TASK_SETTINGS):
        if given[name] != stored[name]:
            raise Refused(run, f"its {name} is {stored[name]}, not {given[name]}")
    if given.keys() & LIMITS:  # New limits replace all of the old ones.
        stored |= dict.fromkeys(LIMITS)
    if given.keys() & {"generator", "vllm_server"}:
        stored |= {"vllm_server": None, "generator": "vllm"}
    if given.get("context", 0) > run.config.context:
        given["context"] = min(given["context"], longest_context(as_config(stored | given)))
    return as_config(stored | {"ray": None} | given)  # A cluster's address seldom outlives its job.


def check_ids(run: Run, ids: list[str]) -> None:
    if ids != (stored := [task.id for task in run.tasks]):
        raise Refused(run, f"its task is {', '.join(stored)}, not {', '.join(ids)}")


def check_tasks(run: Run, judges: Mapping[str, Judge]) -> None:
    upgraded = _stored_versions(run) != versions()
    for id, judge in judges.items():
        changed = changes(run, judge.task)
        # Upgrades touch the built-in tasks' files, and raise their version when scores change meaning.
        ours = Path(judge.task.verifier).is_relative_to(BUILT_IN)  # A user's task may extend one, and share it.
        if changed and not (ours and CODE.issuperset(changed)):
            raise Refused(run, f"the {' and '.join(changed)} of {id} changed")
        if ours and (changed or upgraded) and (moved := _moved_score(run, judge)):
            raise Refused(run, f"since an upgrade, {moved}")


def adopt_versions(run: Run) -> None:
    """A fingerprint is taken of a program as Python prints it, which another Python may do differently."""
    if _stored_versions(run).get("python") != versions()["python"]:
        run.db.retake_fingerprints()
    run.db.remember(versions=versions())


def changes(run: Run, task: Task) -> list[str]:
    """The parts of a task that are not as they were when the run began."""
    before = run.db.fact("identities", dict[str, dict[str, Any]])[task.id]
    now = identify(task, before["verifier"])
    return [name for name in before if not _agree(before[name], now[name])]


def as_it_is_now(run: Run, task: Task) -> Task | None:
    """The task from its folder, unless that has gone or its scores have changed meaning."""
    with suppress(UserError):
        now = load_task(task.name, run.config.param, run.config.data, run.config.timeout)
        # Upgrades touch the built-in tasks' files, and raise their version when scores change meaning.
        if now.id == task.id and (CODE if now.is_built_in else {"seed"}).issuperset(changes(run, now)):
            return now
    return None


def _agree(before: Any, now: Any) -> bool:
    """A later release may add a limit or a parameter, which the run knows nothing of."""
    return all(now.get(key) == value for key, value in before.items()) if isinstance(before, dict) else before == now


def _stored_versions(run: Run) -> dict[str, str]:
    return run.db.fact("versions", dict[str, str], missing="{}")


def _moved_score(run: Run, judge: Judge) -> str | None:
    """Says so if the seed or the best no longer gets its score. A noisy task's never repeat, so they show nothing."""
    task = judge.task
    if task.noisy:
        return None
    for name, attempt in (("seed", run.seed(task)), ("best program", run.best(task))):
        # An optimiser can turn a change in the last digit into another answer, so the best's own answer is checked.
        solution = None if name == "seed" else run.db.details(attempt.id).solution
        now = judge.score(attempt.source or "") if solution is None else judge.verify(solution)
        if now.score is None or not math.isclose(now.score, attempt.score or 0, rel_tol=LAST_DIGITS, abs_tol=1e-15):
            found = f"`{now.status}`" if now.score is None else repr(now.score)
            return f"the {name} of {task.id} gets {found} in place of {attempt.score!r}"
    return None

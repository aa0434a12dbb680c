"""Whether a command may continue a run: its scores must keep their meaning, and its replay its result."""

import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from upslope.buffers import schema
from upslope.envs import files
from upslope.envs.errors import UserError
from upslope.envs.loading import load_task
from upslope.envs.task import BUILT_IN, Task
from upslope.envs.verify.pool import VerifierPool
from upslope.rl.config import ADJUSTABLE, LIMITS, Config, Settings, as_config, as_settings
from upslope.rl.defaults import longest_context, model_name
from upslope.rl.exports.folders import read_result
from upslope.rl.runs import rechecking
from upslope.rl.runs.run import BEST, CLOSED_STEPS, DATABASE, Run, command_for
from upslope.rl.training import checkpoints

TASK_SETTINGS = {"task", "param", "data", "timeout"}  # Compared through the tasks that they load.
CODE = {"verifier", "seed"}
LIBRARIES = ("numpy", "scipy", "networkx", "cotengra")  # Those that built-in tasks make instances and scores with.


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
    return {"python": "{}.{}".format(*sys.version_info), **{name: version(name) for name in (*LIBRARIES, "pygments")}}


def settings(run: Run, given: Settings, learns: bool) -> Config:
    stored = as_settings(run.config)
    if command_for(given.get("strategy"), learns) != run.command:
        raise Refused(run, f"it was made by `{run.command}`")
    if given.get("endpoint") and not run.config.endpoint:
        raise Refused(run, "it was made without an endpoint")
    if given.get("vllm_server") and (run.config.endpoint or run.config.generator == "random"):
        raise Refused(run, f"it was made with {'an endpoint' if run.config.endpoint else 'random edits'}")
    given = given | ({"model": model_name(given["model"])} if given.get("model") and not run.config.endpoint else {})
    if run.config.checkpoint and given.get("checkpoint") in (
        run.config.checkpoint,
        str(Path(run.config.checkpoint).parent.parent),
    ):
        del given["checkpoint"]  # A run stood for its newest checkpoint at the time, which was copied.
    if "generator" in given and (given["generator"] == "random") != (run.config.generator == "random"):
        raise Refused(run, f"it was made {'with a model' if given['generator'] == 'random' else 'with random edits'}")
    for name in sorted(given.keys() - ADJUSTABLE - TASK_SETTINGS):
        if given[name] != stored[name]:
            raise Refused(run, f"its {name} is {stored[name]}, not {given[name]}")
    given = given | {"param": run.config.param | given.get("param", {})}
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


def check_is_whole(run: Run) -> None:
    """The database must know of all that the run's other files show, which a careless copy of a live run does not."""
    schema.check(run.db.sql, run.folder / DATABASE)
    results = [read_result(folder) for folder in (run.folder / BEST, *(run.folder / BEST).glob("*/"))]
    # A best program may come from a step that is still open, or with --ahead from the one after it.
    shown = [result["step"] - 1 - run.config.ahead for result in results if result]
    with suppress(FileNotFoundError, ValueError):
        shown.append(int((run.folder / CLOSED_STEPS).read_text()))
    reached = max([0, *shown, *map(checkpoints.step_of, checkpoints.listed(run.folder))])
    if reached > (last := max(run.db.last_step(), 0)):
        raise UserError(
            f"The run {run.folder} is damaged: it reached step {reached}, but {DATABASE} ends at step {last}. "
            f"If it is a copy of a live run, copy it again, with {DATABASE}-wal. "
            f"`--from {run.folder} --out NEW` starts a new run from what it still has."
        )


def updates_missing(run: Run) -> range:
    """The closed steps that the newest checkpoint does not cover. Their updates are redone from the database."""
    newest, last = checkpoints.newest(run.folder), run.db.last_step()
    saved = last if not run.learns else checkpoints.step_of(newest) if newest else 0
    if (saved < last and not run.db.rollouts(saved + 1)) or (run.config.checkpoint and last >= 0 and not newest):
        raise UserError(
            f"The run {run.folder} is damaged: it has no checkpoint that fits step {last}. "
            f"`--from {run.folder} --out NEW` starts a new run from what it still has."
        )
    if newest and checkpoints.step_of(checkpoints.checked(newest)):
        checkpoints.check_optimizer(newest)
    return range(saved + 1, last + 1)


def check_tasks(run: Run, judges: Mapping[str, VerifierPool], notify: Callable[[str], None]) -> None:
    upgraded, doubted = _stored_versions(run) != versions(), dict[VerifierPool, str]()
    for id, judge in judges.items():
        changed = changes(run, judge.task)
        # Upgrades touch the built-in tasks' files, and raise their version when scores change meaning.
        ours = Path(judge.task.verifier).is_relative_to(BUILT_IN)  # A user's task may extend one, and share it.
        if changed and not (ours and CODE.issuperset(changed)):
            raise Refused(run, f"the {' and '.join(changed)} of {id} changed")
        # Ours read no other files, and a checker of Frontier-CS only its tests.
        if (changed or upgraded) if ours else judge.task.adapter != "algorithmic":
            doubted[judge] = "since an upgrade," if ours else f"the verifier of {id} changed:"
    if len(doubted) > 1:
        notify(f"Checking that the stored programs of {len(doubted)} tasks still get their scores.")
    if found := rechecking.moved_score(run, list(doubted)):
        raise Refused(run, f"{doubted[found[0]]} {found[1]}")


def adopt_versions(run: Run) -> None:
    """A fingerprint is taken of a program as Python prints it or Pygments reads it, which can differ by version."""
    before, now = _stored_versions(run), versions()
    for task in run.tasks:
        reader = "python" if task.suffix == ".py" else "pygments"
        if before.get(reader) != now[reader]:
            run.db.retake_fingerprints(task.id, task.suffix)
    run.db.remember(versions=now)


def changes(run: Run, task: Task) -> list[str]:
    """The parts of a task that are not as they were when the run began."""
    before = run.db.fact("identities", dict[str, dict[str, Any]])[task.id]
    now = identify(task, before["verifier"])
    if not task.is_protected:  # An evaluator may turn out to need one more file.
        del before["parameters"]["read"]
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

"""Decides whether a command may continue a run. Stored scores must keep their meaning, and the method must stay."""

import hashlib
import sys
from collections.abc import Callable, Iterable, Sequence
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
from upslope.rl import defaults, options
from upslope.rl.config import ADJUSTABLE, LIMITS, Config, Settings, as_config, as_settings
from upslope.rl.runs import interventions, plugin_records, rechecking
from upslope.rl.runs.folders import read_result
from upslope.rl.runs.run import BEST, CLOSED_STEPS, DATABASE, Run, command_for
from upslope.rl.training import checkpoints

TASK_SETTINGS = {"task", "param", "data", "timeout"}  # These are not compared directly. The tasks that they load are.
CHANGEABLE: tuple[interventions.Kind, ...] = ("temperature", "model")  # They change the replies, so the run notes it.
CODE = {"verifier", "seed"}
LIBRARIES = ("numpy", "scipy", "networkx", "cotengra")  # The built-in tasks make their instances and scores with these.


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
        "objectives": list(task.spec.objectives.items()),
        "editable files": hashlib.sha256(msgspec.json.encode(task.files)).hexdigest(),
        "commands": task.spec.repository and msgspec.structs.replace(task.spec.repository, path="", edit=[]),
    }
    return msgspec.json.decode(msgspec.json.encode(identity))


def versions() -> dict[str, str]:
    """What scores and fingerprints depend on, beyond the task."""
    return {"python": "{}.{}".format(*sys.version_info), **{name: version(name) for name in (*LIBRARIES, "pygments")}}


def stored(run: Run) -> Settings:
    """The run's settings, with defaults for those that its release did not have."""
    return {name: field.default for name, field in options.fields().items()} | as_settings(run.config)


def settings(run: Run, given: Settings, learns: bool) -> Config:
    """The run's own settings, with those changes that are allowed."""
    before, given = stored(run), defaults.with_generator(given)
    if command_for(given.get("strategy"), learns) != run.command:
        raise Refused(run, f"it was made by `{run.command}`")
    if given.get("model") and run.config.generator in defaults.ENGINES:
        given["model"] = defaults.model_name(given["model"])
    if (origin := run.config.checkpoint) and given.get("checkpoint") in (origin, str(Path(origin).parent.parent)):
        del given["checkpoint"]  # The user named a run, whose newest checkpoint at the time was copied.
    given.pop("preset", None)  # Its settings are compared, so its name does not matter.
    for name in sorted(given.keys() - TASK_SETTINGS - (ADJUSTABLE - {"generator"})):
        if given[name] != before[name] and not _may_stand_in(run, name, given):
            had = "it was made with the generator" if name == "generator" else f"its {name} is"
            raise Refused(run, f"{had} {before[name]}, not {given[name]}")
    given["param"] = run.config.param | given.get("param", {})
    if given.keys() & LIMITS:  # New limits replace the old ones, but a cap on money is never dropped in passing.
        before |= dict.fromkeys(name for name in LIMITS if name != "cost")
    if run.learns and given.get("temperature", before["temperature"]) != before["temperature"]:
        _check_nothing_awaits_an_update(run)
    if "generator" in given:
        before["vllm_server"] = None
    if given.get("context", 0) > run.config.context:
        given["context"] = min(given["context"], defaults.longest_context(as_config(before | given)))
    return as_config(before | {"ray": None} | given)  # A cluster's address seldom outlives its job.


def _check_nothing_awaits_an_update(run: Run) -> None:
    if (is_open := bool(run.db.step(run.db.last_step() + 1))) or updates_missing(run):
        last = run.db.last_step() + is_open + bool(run.db.step(run.db.last_step() + 2))
        raise UserError(
            f"{run.folder} has yet to learn from replies at its old temperature. Finish that with --steps {last}, "
            "and then change --temperature."
        )


def _may_stand_in(run: Run, kind: str, given: Settings) -> bool:
    """Whether another name gives the run the same plug-in, another engine for its model, or a server's other model."""
    if kind == "model":
        return run.config.generator == "endpoint"
    if kind == "generator" and {given[kind], run.config.generator} <= set(defaults.ENGINES):
        return True
    now = plugin_records.describe({kind: given[kind]}) if kind in options.PLUGINS else {}
    return plugin_records.is_same(plugin_records.stored(run.db).get(kind), now.get(kind))


def check_ids(run: Run, ids: list[str]) -> None:
    if ids != (stored := [task.id for task in run.tasks]):
        raise Refused(run, f"its task is {', '.join(stored)}, not {', '.join(ids)}")


def check_is_whole(run: Run) -> None:
    """Refuse a database that is behind the run's other files, as it can be in a copy that was made of a live run."""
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


def check_tasks(run: Run, verifiers: Sequence[VerifierPool], notify: Callable[[str], None]) -> None:
    """Refuse a task that has changed. Where its files cannot tell, some stored programs are scored again."""
    upgraded, doubts = _stored_versions(run) != versions(), dict[VerifierPool, str]()
    for verifier in verifiers:
        task, changed = verifier.task, changes(run, verifier.task)
        # Upgrades touch the built-in tasks' files, and raise their version when scores change meaning.
        is_ours = Path(task.verifier).is_relative_to(BUILT_IN)  # A user's task may extend one, and share its verifier.
        if changed and not (is_ours and CODE.issuperset(changed)):
            raise Refused(run, f"the {' and '.join(changed)} of {task.id} changed")
        if is_ours and (changed or upgraded):
            doubts[verifier] = "since an upgrade,"
        # A user's verifier may read files that we do not know of. A checker of Frontier-CS reads only its tests.
        elif not is_ours and task.adapter != "algorithmic":
            doubts[verifier] = f"the verifier of {task.id} changed:"
    if len(doubts) > 1:
        notify(f"Checking that the stored programs of {len(doubts)} tasks still get their scores.")
    if found := rechecking.moved_score(run, list(doubts)):
        raise Refused(run, f"{doubts[found[0]]} {found[1]}")


def adopt(run: Run, config: Config, tasks: list[Task]) -> None:
    """Record what a run is continued with."""
    # A fingerprint is taken of a program as Python prints it or Pygments reads it, which can differ by version.
    before, now = _stored_versions(run), versions()
    for task in run.tasks:
        readers = {"python" if name.endswith(".py") else "pygments" for name in task.files or [task.suffix]}
        if any(before.get(reader) != now[reader] for reader in readers):
            run.db.retake_fingerprints(task)
    history, step = interventions.recorded(run.db), run.db.last_step() + 1
    for kind in CHANGEABLE:
        if (value := getattr(config, kind)) != (old := getattr(run.config, kind)):
            history.append(interventions.Intervention(kind, f"{value}, from {old}", step=step))
    run.config, run.tasks = config, tasks
    run.db.remember(versions=now, config=as_settings(config), tasks=tasks, interventions=history)
    if config.sandbox == "limits":  # Once programs have run unconfined, the run says so for good.
        run.db.remember(sandbox="limits")


def changes(run: Run, task: Task) -> list[str]:
    """The parts of a task that are not as they were when the run began."""
    before = run.db.fact("identities", dict[str, dict[str, Any]])[task.id]
    now = identify(task, before["verifier"])
    if task.has_sandboxed_evaluator:  # An evaluator may turn out to need one more file.
        del before["parameters"]["read"]
    return [name for name in before if not _agree(before[name], now[name])]


def as_it_is_now(run: Run, task: Task) -> Task | None:
    """The task from its folder, unless that has gone or its scores have changed meaning.

    Reading a run never runs its plug-ins, so a task in the user's own format is taken as it was stored.
    """
    config = run.config
    with suppress(UserError):
        if task.has_user_format:
            now = task
        else:
            now = load_task(task.name, config.param, config.data, config.timeout, format=task.format)
        # Upgrades touch the built-in tasks' files, and raise their version when scores change meaning.
        if now.id == task.id and (CODE if now.is_built_in else {"seed"}).issuperset(changes(run, now)):
            return now
    return None


def _agree(before: Any, now: Any) -> bool:
    """Compare only the keys that the run knows, since a later release may add a limit or a parameter."""
    return all(now.get(key) == value for key, value in before.items()) if isinstance(before, dict) else before == now


def _stored_versions(run: Run) -> dict[str, str]:
    return run.db.fact("versions", dict[str, str], missing="{}")

"""Making a new run: its seeds, and what it takes over from another run."""

import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from random import Random
from typing import NamedTuple

from upslope.buffers.database import Database
from upslope.buffers.fingerprint import fingerprint
from upslope.buffers.records import MAX_WIDTH, Attempt, Key
from upslope.envs import files, formats
from upslope.envs.errors import UserError, suggest
from upslope.envs.loading import built_in_ids, load_task, locate
from upslope.envs.machine import usable_cores
from upslope.envs.outcome import Outcome, Split, Status
from upslope.envs.task import Task
from upslope.envs.threads import in_batches
from upslope.envs.verify.pool import VerifierPool
from upslope.rl import defaults
from upslope.rl.config import Config, Settings, as_config
from upslope.rl.defaults import model_name
from upslope.rl.edits import FORMATS, PYTHON_FORMATS
from upslope.rl.edits.plan import NoEdit
from upslope.rl.runs import importing, resume, tracking
from upslope.rl.runs.run import BEST, CONFIG, DATABASE, Run, exists
from upslope.rl.small import move
from upslope.rl.training import checkpoints

TRIALS = ("tune_rounds", "fit_trials", "prune_trials", "polish_trials")


class Examined(NamedTuple):
    """What a new run finds out about a task, while that task's process is running anyway."""

    seeds: list[Outcome]
    splits: list[Split]
    verifier_files: list[str]


def with_inheritance(given: Settings) -> Settings:
    """Add what `--from` supplies unless the user says otherwise: the problem, the model, and its adapter."""
    if not given.get("from") or importing.foreign_programs(Path(given["from"])):
        return given
    with Run.open(Path(given["from"])) as source:
        config, adapter, ids = source.config, checkpoints.newest(source.folder), [task.id for task in source.tasks]
    if ids_of(given) in ([], ids):
        problem = {"task": config.task, "data": config.data, "timeout": config.timeout}
        given = {name: value for name, value in problem.items() if value} | given
        given["param"] = config.param | given.get("param", {})
    other_model = model_name(given.get("model") or config.model or "") != config.model
    if other_model or config.endpoint or config.generator == "random" or given.keys() & {"endpoint", "checkpoint"}:
        return given
    return given | {"model": config.model} | ({"checkpoint": str(adapter)} if adapter else {})


def ids_of(given: Settings) -> list[str]:
    """Another tool's task may have an id that is not its folder's name."""
    config = as_config(given)
    places = [locate(name) for name in config.task]
    return [
        place.name if (place / "task.toml").exists() else load_task(str(place), config.param, config.data).id
        for place in places
    ]


def check_folder(folder: Path) -> None:
    for name in (CONFIG, BEST, checkpoints.FOLDER):
        if (folder / name).exists() and not exists(folder):
            raise UserError(
                f"{folder} has {name} but no {DATABASE}: it is a damaged run, or not one. Choose another --out."
            )


def examine_all(
    judges: Mapping[str, VerifierPool], workers: int | None, notify: Callable[[str], None]
) -> dict[str, Examined]:
    def examine(judge: VerifierPool) -> Examined:
        return Examined(score_seeds(judge), judge.splits(), judge.verifier_files())

    examined: dict[str, Examined] = {}
    for batch in in_batches(examine, judges, workers or usable_cores()):
        for id in batch if len(judges) > 1 else []:
            notify(f"Task {len(examined) + 1} of {len(judges)} is ready: {id}.")
        examined |= batch
    return examined


def score_seeds(judge: VerifierPool) -> list[Outcome]:
    task, outcomes = judge.task, list[Outcome]()
    if not task.seed:  # It starts from its statement. Judging any program shows whether this machine can.
        if trouble := formats.trouble(task, judge.score(formats.probe(task))):
            raise UserError(f"The run cannot start: {task.id} cannot judge a program here. It gives {trouble}")
        return [Outcome(Status.OK, task.spec.failure_score)]
    for number, source in enumerate([task.seed, *task.more_seeds], 1):
        outcomes.append(outcome := judge.score(source))
        if outcome.status != Status.OK:
            which = f"seed {number}" if task.more_seeds else "the seed"
            raise UserError(f"The run cannot start: {which} of {task.id} gets `{outcome.status}`. {outcome.feedback}")
    return outcomes


def completed(
    given: Settings, learns: bool, judges: Mapping[str, VerifierPool], examined: Mapping[str, Examined]
) -> Config:
    """The settings with their defaults. Moves are the default only where they turn out to work."""
    tasks = [judge.task for judge in judges.values()]
    config = defaults.complete(given, learns, tasks)
    for id, judge in judges.items() if config.edit == "move" else []:
        if obstacle := move.obstacle(judge, examined[id].seeds[0].solution):
            if "edit" in given:
                raise UserError(f"`--edit move` does not suit {id}: {obstacle.rstrip('. ')}.")
            return defaults.complete(given | {"edit": "line"}, learns, tasks)
    return config


def check_settings(config: Config, given: Settings, tasks: list[Task], learns: bool) -> None:
    for name in (name for name in TRIALS if given.get(name) and not config.tune and "tune" not in given):
        raise UserError(f"--{name.replace('_', '-')} has no effect without --tune.")
    _check_shaping(config, given, tasks)
    if config.key_variable and config.key_variable not in os.environ:  # It may be the key itself, so it is not shown.
        raise UserError("--key-variable takes the name of an environment variable, and there is none of that name.")
    if config.generator == "random" and (learns or config.edit not in PYTHON_FORMATS):
        raise UserError(
            "`--generator random` has no model: it suits `search`, with `line`, `move` or `constant` edits."
        )
    if config.strategy:
        from upslope.rl.ideation.step import check

        check(config, tasks, learns)
    tracking.check(config)
    if learns and config.samples < 2:
        raise UserError("Training compares a parent's replies with each other, so --samples must be at least 2.")
    if config.edit == "move" and config.tune and (config.fit_trials or config.tune_rounds or config.prune_trials):
        raise UserError("Moves have --polish-trials alone. The other kinds of trial are for `--edit line`.")
    other_trials = config.fit_trials or config.prune_trials or config.polish_trials
    if config.parents + config.tune_rounds + 3 * bool(other_trials) > MAX_WIDTH:
        raise UserError(f"--parents and --tune-rounds together must be below {MAX_WIDTH - 2:,}.")
    if config.reply_tokens >= config.context:
        raise UserError(
            f"--reply-tokens {config.reply_tokens} leaves no room for a prompt in a context of {config.context}."
        )
    if (config.thinking_tokens or 0) >= config.reply_tokens:
        raise UserError(
            f"--thinking-tokens must be below --reply-tokens ({config.reply_tokens}), to leave room for an answer."
        )
    for task in tasks:
        if task.spec.grants.gpu and config.device == "cuda" and not (config.ray or config.reserve_gib):
            raise UserError(
                f"The programs of {task.id} use the GPU. Leave memory for them with --reserve-gib, or use --ray."
            )
        if config.edit in PYTHON_FORMATS and not (task.is_python and task.seed):
            raise UserError(f"`--edit {config.edit}` needs a seed in Python, which {task.id} does not have.")
        try:
            FORMATS[config.edit](task.seed, Random())
        except NoEdit as reason:
            raise UserError(f"The seed of {task.id} does not suit `--edit {config.edit}`: {reason}.") from None


def _check_shaping(config: Config, given: Settings, tasks: list[Task]) -> None:
    known = {*built_in_ids(), *(task.id for task in tasks)}  # A preset shapes built-in tasks that a run may not have.
    for id, shaping in config.shaping.items():
        if id not in known and "shaping" in given:
            raise UserError(f"--shaping names '{id}', which is no task of this run. {suggest(id, known)}")
        if not (0 < shaping.scale < 1e9 and math.isfinite(shaping.high - shaping.low)):
            raise UserError(f"The shaping of {id} needs finite numbers, and a `scale` above 0.")
    if given.get("shaping") and config.reward != "score" and "reward" not in given:
        raise UserError("--shaping has no effect without --reward score.")


def create(
    folder: Path, config: Config, learns: bool, judges: Mapping[str, VerifierPool], examined: Mapping[str, Examined]
) -> None:
    tasks, seeds = [judge.task for judge in judges.values()], {id: each.seeds for id, each in examined.items()}
    with Database.create(folder / DATABASE) as db:
        identities = {task.id: resume.identify(task, examined[task.id].verifier_files) for task in tasks}
        db.remember(config=config, tasks=tasks, learns=learns, identities=identities, sandbox=config.sandbox)
        db.remember(splits={id: each.splits for id, each in examined.items()}, versions=resume.versions())
        for group, task in enumerate(tasks):
            sources = [
                task.seed,
                *task.more_seeds,
                *(importing.programs(Path(config.from_run), task) if config.from_run else []),
            ]
            attempts = [
                Attempt(
                    Key(0, group, n).id,
                    task.id,
                    "imported",
                    source=source,
                    fingerprint=fingerprint(source, task.suffix),
                )
                for n, source in enumerate(sources)
            ]
            for attempt in attempts[: len(seeds[task.id])]:
                attempt.origin = "seed"
            db.add(attempts)
            for attempt, outcome in zip(attempts, seeds[task.id], strict=False):
                db.finish(attempt, outcome, task.fitness(outcome.score or 0.0))
        if exists(folder):
            _keep_earlier_start(folder)


def _keep_earlier_start(folder: Path) -> None:
    """It never got a reply, but it may hold imported programs, an adapter or the user's own files."""
    (aside := files.unused(folder / "earlier-start")).mkdir()
    for path in (
        folder / CONFIG,
        folder / BEST,
        folder / checkpoints.FOLDER,
        *sorted(folder.glob(f"{DATABASE}*"))[::-1],
    ):
        if path.exists():
            path.rename(aside / path.name)

"""Making a new run: scoring its seeds, and what it takes over from another run."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from upslope.buffers.database import Database
from upslope.buffers.fingerprint import fingerprint_of
from upslope.buffers.records import Attempt, Key, Origin
from upslope.envs import files, formats
from upslope.envs.errors import UserError
from upslope.envs.loading import load_task, load_tasks, locate
from upslope.envs.machine import usable_cores
from upslope.envs.outcome import Outcome, Split, Status
from upslope.envs.threads import in_batches
from upslope.envs.verify.pool import START_SECONDS, VerifierPool
from upslope.rl import defaults
from upslope.rl.config import Config, Settings, as_config, as_settings
from upslope.rl.runs import importing, resume
from upslope.rl.runs.run import BEST, CONFIG, DATABASE, Run, exists
from upslope.rl.training import checkpoints
from upslope.rl.types import Problem


class Examined(NamedTuple):
    """What a new run finds out about a task, while that task's process is running anyway."""

    verifier: VerifierPool
    seeds: list[Outcome]
    splits: list[Split]
    verifier_files: list[str]

    @property
    def problem(self) -> Problem:
        return Problem(self.verifier.task, self.verifier, self.seeds[0])


def with_inheritance(given: Settings) -> Settings:
    """Add what `--from` supplies unless the user says otherwise: the problem, the model, and its adapter."""
    if not given.get("from") or importing.foreign_programs(Path(given["from"])):
        return given
    with Run.open(Path(given["from"])) as source:
        config, adapter, ids = source.config, checkpoints.newest(source.folder), [task.id for task in source.tasks]
    if given.get("task", config.task) == config.task or ids_of(given) == ids:
        problem = {"task": config.task, "data": config.data, "timeout": config.timeout, "format": config.format}
        given = {name: value for name, value in problem.items() if value} | given
        given["param"] = config.param | given.get("param", {})
    is_other_model = defaults.model_name(given.get("model") or config.model or "") != config.model
    had_own_model = adapter or config.generator in defaults.ENGINES
    if is_other_model or not had_own_model or "checkpoint" in given or not defaults.has_own_model(given):
        return given
    return given | {"model": config.model} | ({"checkpoint": str(adapter)} if adapter else {})


def ids_of(given: Settings) -> list[str]:
    """The ids of the tasks that the settings name. Another tool's task may have an id that is not its folder's name."""
    config = as_config(given)

    def id_of(name: str) -> str:
        if not config.format and ((place := locate(name)) / "task.toml").exists():
            return place.name
        return load_task(name, config.param, config.data, format=config.format).id

    return list(map(id_of, config.task))


def check_folder(folder: Path) -> None:
    for name in (CONFIG, BEST, checkpoints.FOLDER):
        if (folder / name).exists() and not exists(folder):
            raise UserError(
                f"{folder} has {name} but no {DATABASE}: it is a damaged run, or not one. Choose another --out."
            )


def open_verifiers(config: Config, folder: Path, stack: ExitStack) -> list[VerifierPool]:
    """One pool for each task. Programs cannot read the run's folder."""
    if not config.task:
        raise UserError("Name a task with --task. `upslope tasks` lists the built-in ones.")
    tasks = load_tasks(config.task, config.param, config.data, config.timeout, format=config.format)
    pools = [stack.enter_context(VerifierPool(task, config.sandbox, config.workers, hide=[folder])) for task in tasks]
    if len(pools) > 1:
        for pool in pools:
            pool.patience = START_SECONDS  # Each of many tasks may have too little work to be worth a second worker.
    return pools


def examine_all(
    verifiers: Sequence[VerifierPool], workers: int | None, notify: Callable[[str], None]
) -> list[Examined]:
    def examine(verifier: VerifierPool) -> Examined:
        return Examined(verifier, score_seeds(verifier), verifier.splits(), verifier.verifier_files())

    examined: dict[int, Examined] = {}
    for batch in in_batches(examine, dict(enumerate(verifiers)), workers or usable_cores()):
        for number, each in batch.items():
            examined[number] = each
            if len(verifiers) > 1:
                notify(f"Task {len(examined)} of {len(verifiers)} is ready: {each.verifier.task.id}.")
    return [examined[number] for number in sorted(examined)]


def score_seeds(verifier: VerifierPool) -> list[Outcome]:
    task, outcomes = verifier.task, list[Outcome]()
    if not task.seed:  # It starts from its statement. Scoring any program shows whether this machine can.
        if trouble := formats.trouble(task, verifier.score(formats.probe(task))):
            raise UserError(f"The run cannot start: {task.id} cannot judge a program here. It gives {trouble}")
        return [Outcome(Status.OK, task.spec.failure_score)]
    for number, source in enumerate([task.seed, *task.more_seeds], 1):
        outcomes.append(outcome := verifier.score(source))
        if outcome.status != Status.OK:
            which = f"seed {number}" if task.more_seeds else "the seed"
            raise UserError(f"The run cannot start: {which} of {task.id} gets `{outcome.status}`. {outcome.feedback}")
    return outcomes


def create(folder: Path, config: Config, learns: bool, examined: Sequence[Examined]) -> None:
    tasks = [each.verifier.task for each in examined]
    pairs = list(zip(tasks, examined, strict=True))
    with Database.create(folder / DATABASE) as db:
        db.remember(config=as_settings(config), tasks=tasks, learns=learns, sandbox=config.sandbox)
        db.remember(identities={task.id: resume.identify(task, each.verifier_files) for task, each in pairs})
        db.remember(splits={task.id: each.splits for task, each in pairs}, versions=resume.versions())
        for group, (task, each) in enumerate(pairs):
            imported = importing.programs(Path(config.from_run), task) if config.from_run else []
            attempts = []
            for n, source in enumerate([task.seed, *task.more_seeds, *imported]):
                origin: Origin = "seed" if n < len(each.seeds) else "imported"
                digest = fingerprint_of(task, source)
                attempts.append(Attempt(Key(0, group, n).id, task.id, origin, source=source, fingerprint=digest))
            db.add(attempts)
            for seed, outcome in zip(attempts, each.seeds, strict=False):
                db.finish(seed, outcome, task.fitness(outcome.score or 0.0))
        if exists(folder):
            _keep_earlier_start(folder)


def _keep_earlier_start(folder: Path) -> None:
    """Set aside a run that never got a reply. It may hold imported programs, an adapter or the user's own files."""
    (aside := files.unused(folder / "earlier-start")).mkdir()
    for path in (
        folder / CONFIG,
        folder / BEST,
        folder / checkpoints.FOLDER,
        *sorted(folder.glob(f"{DATABASE}*"))[::-1],
    ):
        if path.exists():
            path.rename(aside / path.name)

"""From a user's command to a run that is open for writing, whether it is new or continued."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import yaml
from msgspec.structs import replace

from upslope.envs import files, suites
from upslope.envs.errors import UserError
from upslope.envs.outcome import Outcome, Status
from upslope.envs.verify import cluster
from upslope.envs.verify.pool import VerifierPool
from upslope.rl import defaults
from upslope.rl.config import Config, Settings, as_config, as_settings
from upslope.rl.options import Command
from upslope.rl.registry import Plugin
from upslope.rl.runs import create, plugin_records, resume, validation
from upslope.rl.runs.run import CONFIG, Run, command_for, exists, locked
from upslope.rl.training import checkpoints
from upslope.rl.types import Problem

Notify = Callable[[str], None]


class Start(NamedTuple):
    """How a command begins."""

    config: Config
    problems: list[Problem]
    examined: Sequence[create.Examined] = ()  # Only for a new run.
    stored: Settings | None = None  # Only for a run that is continued.


@contextmanager
def opened(command: Command, notify: Notify) -> Iterator[tuple[Run, list[Problem], dict[str, Plugin]]]:
    command, folder = resolve(command)
    with locked(folder), ExitStack() as stack:
        (config, problems, examined, _), plugins = prepare(folder, command, stack, notify)
        if examined:
            create.create(folder, config, command.learns, examined)
        run = stack.enter_context(Run.open(folder, write=True))
        if not examined:
            resume.adopt(run, config, [problem.task for problem in problems])
        records = plugin_records.describe(settings := as_settings(config))
        for change in plugin_records.changes(plugin_records.stored(run.db), records):
            notify(change)
        run.db.remember(plugins=records)
        files.write(folder / CONFIG, yaml.safe_dump(settings, sort_keys=False))
        if config.checkpoint and run.db.last_step() < 0 and not checkpoints.newest(folder):
            checkpoints.adopt(Path(config.checkpoint), folder)
        if config.ray:
            verifiers = {problem.task.id: problem.verifier for problem in problems}
            stack.enter_context(
                cluster.scoring_on(config.ray, verifiers, config.sandbox, config.workers, config.fills_its_gpu)
            )
        yield run, problems, plugins


def resolve(command: Command) -> tuple[Command, Path]:
    """The command with whole paths and with suites opened up, and the run's folder."""
    given = dict(command.settings)
    if command.learns and given.get("endpoint"):
        raise UserError("A model behind --endpoint cannot be trained. `upslope search` uses one as it is.")
    if "generator" in (command.flags or ()) and defaults.with_generator(given)["generator"] != given["generator"]:
        server = "--endpoint" if given.get("endpoint") else "--vllm-server"
        raise UserError(f"--generator {given['generator']} has no effect with {server}.")
    for key in given.keys() & {"from", "checkpoint", "words"}:
        given[key] = str(Path(given[key]).expanduser().resolve())
    if "task" in given:
        config = as_config(given)
        given["task"] = suites.expand(config.task, config.param, config.data, format=config.format)
    folder = Path(given.get("out") or _default_folder(given, command.learns)).expanduser()
    if given.get("from") == str(folder.resolve()):
        raise UserError(f"--from starts a new run, so it needs an --out other than {folder}.")
    return command._replace(settings=given), folder


def prepare(folder: Path, command: Command, stack: ExitStack, notify: Notify) -> tuple[Start, dict[str, Plugin]]:
    """Make every check that can refuse a command. Nothing is written, so a dry run goes the same way."""
    start = _continued(folder, command, stack, notify) or new(folder, command, stack, notify)
    plugins = validation.load_plugins(start.config)
    validation.check(command, start.config, start.problems, plugins, start.stored or {})
    # With whole paths, `--out RUN` alone continues the run from any working folder.
    tasks = [problem.task.name for problem in start.problems]
    data = [str(Path(path).expanduser().resolve()) for path in start.config.data]
    return start._replace(config=replace(start.config, task=tasks, data=data, out=None)), plugins


def new(folder: Path, command: Command, stack: ExitStack, notify: Notify) -> Start:
    create.check_folder(folder)
    given = create.with_inheritance(command.settings)
    verifiers = create.open_verifiers(as_config(given), folder, stack)
    examined = create.examine_all(verifiers, given.get("workers"), notify)
    problems = [each.problem for each in examined]
    return Start(defaults.complete(given, command.learns, problems), problems, examined)


def _continued(folder: Path, command: Command, stack: ExitStack, notify: Notify) -> Start | None:
    """None where there is no run, or only one that never got a reply, as after a wrong model name."""
    if not exists(folder):
        return None
    given = command.settings
    with Run.open(folder) as run, ExitStack() as pools:
        resume.check_is_whole(run)
        if given.get("task") and not run.db.has_replies() and not run.config.from_run:
            return None
        plugin_records.make_importable(plugin_records.stored(run.db))
        try:
            if given.get("task"):
                resume.check_ids(run, create.ids_of({"format": run.config.format} | given))
            config = resume.settings(run, given, command.learns)
            verifiers = create.open_verifiers(config, folder, pools)
            resume.check_tasks(run, verifiers, notify)
        except resume.Refused:
            if run.db.has_replies() or (run.config.from_run and "from" not in given):
                raise
            return None
        resume.updates_missing(run)
        stack.enter_context(pools.pop_all())
        return Start(config, [_as_stored(run, verifier) for verifier in verifiers], stored=resume.stored(run))


def _as_stored(run: Run, verifier: VerifierPool) -> Problem:
    seed = run.seed(verifier.task)
    outcome = Outcome(Status.OK, seed.score, seed.feedback, seed.metrics, run.db.details(seed.id).solution)
    return Problem(verifier.task, verifier, outcome)


def _default_folder(given: Settings, learns: bool) -> Path:
    ids = create.ids_of(create.with_inheritance(given))
    name = "+".join(ids) or "run"
    if len(name) > 200:
        name = f"{ids[0]}+{len(ids) - 1}-more-{zlib.crc32(' '.join(ids).encode()):08x}"
    if not learns:
        name += f"-{command_for(given.get('strategy'), learns)}"
    if given.get("seed"):
        name += f"-seed{given['seed']}"
    return Path("runs", name)

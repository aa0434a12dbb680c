"""From a user's settings to a search that is ready to step, whether its run is new or continued."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
import yaml

from upslope.envs import files, suites
from upslope.envs.errors import UserError
from upslope.envs.loading import load_tasks
from upslope.envs.verify import cluster
from upslope.envs.verify.pool import START_SECONDS, VerifierPool
from upslope.rl.config import Config, Settings, as_config, as_settings
from upslope.rl.runs import create, resume
from upslope.rl.runs.run import CONFIG, Run, command_for, exists, locked
from upslope.rl.runs.scoring import Scorer
from upslope.rl.search import Search
from upslope.rl.training import checkpoints

Notify = Callable[[str], None]


class Start(NamedTuple):
    """How a command begins, once everything has been checked."""

    config: Config
    judges: dict[str, VerifierPool]
    examined: dict[str, create.Examined] | None  # None for a run that is continued.


@contextmanager
def open_search(given: Settings, learns: bool, notify: Notify = lambda _: None) -> Iterator[Search]:
    given, folder = resolve(given, learns)
    with locked(folder), ExitStack() as stack:
        config, judges, examined = prepare(folder, given, learns, stack, notify)
        if examined:
            create.create(folder, config, learns, judges, examined)
        run = stack.enter_context(Run.open(folder, write=True))
        if not examined:
            resume.adopt_versions(run)
            run.config, run.tasks = config, [judge.task for judge in judges.values()]
            run.db.remember(
                config=config, tasks=run.tasks, **({"sandbox": "limits"} if config.sandbox == "limits" else {})
            )
        files.write(folder / CONFIG, yaml.safe_dump(as_settings(run.config), sort_keys=False))
        if run.config.checkpoint and run.db.last_step() < 0 and not checkpoints.newest(folder):
            checkpoints.adopt(Path(run.config.checkpoint), folder)
        if run.config.ray:
            stack.enter_context(cluster.scoring_on(run.config.ray, judges, run.config.sandbox, run.config.workers))
        yield Search(run, stack.enter_context(closing(Scorer(run, judges))))


def resolve(given: Settings, learns: bool) -> tuple[Settings, Path]:
    """The settings with whole paths, and the run's folder."""
    if learns and given.get("endpoint"):
        raise UserError("A model behind --endpoint cannot be trained. `upslope search` uses one as it is.")
    given = given | {
        key: str(Path(given[key]).expanduser().resolve()) for key in ("from", "checkpoint") if key in given
    }
    if "task" in given:
        given["task"] = suites.expand(given["task"], given.get("param", {}), given.get("data", []))
    folder = Path(given.get("out") or _default_folder(given, learns)).expanduser()
    if given.get("from") == str(folder.resolve()):
        raise UserError(f"--from starts a new run, so it needs an --out other than {folder}.")
    return given, folder


def prepare(folder: Path, given: Settings, learns: bool, stack: ExitStack, notify: Notify) -> Start:
    """Make every check that can refuse a command. Nothing is written, so a dry run goes the same way."""
    start = _continued(folder, given, learns, stack, notify) or _new(folder, given, learns, stack, notify)
    create.check_settings(start.config, given, [judge.task for judge in start.judges.values()], learns)
    return start._replace(config=_anchored(start.config, start.judges))


def _new(folder: Path, given: Settings, learns: bool, stack: ExitStack, notify: Notify) -> Start:
    create.check_folder(folder)
    given = create.with_inheritance(given)
    judges = open_judges(as_config(given), folder, stack)
    examined = create.examine_all(judges, given.get("workers"), notify)
    return Start(create.completed(given, learns, judges, examined), judges, examined)


def _continued(folder: Path, given: Settings, learns: bool, stack: ExitStack, notify: Notify) -> Start | None:
    """None where there is no run, or only one that never got a reply, as after a wrong model name."""
    if not exists(folder):
        return None
    with Run.open(folder) as run, ExitStack() as opened:
        resume.check_is_whole(run)
        if given.get("task") and not run.db.has_replies() and not run.config.from_run:
            return None
        try:
            if given.get("task"):
                resume.check_ids(run, create.ids_of(given))
            config = resume.settings(run, given, learns)
            judges = open_judges(config, folder, opened)
            resume.check_tasks(run, judges, notify)
        except resume.Refused:
            if run.db.has_replies() or (run.config.from_run and "from" not in given):
                raise
            return None
        resume.updates_missing(run)
        stack.enter_context(opened.pop_all())
    return Start(config, judges, None)


def open_judges(config: Config, folder: Path, stack: ExitStack) -> dict[str, VerifierPool]:
    if not config.task:
        raise UserError("Name a task with --task. `upslope tasks` lists the built-in ones.")
    tasks = load_tasks(config.task, config.param, config.data, config.timeout)
    judges = {
        task.id: stack.enter_context(VerifierPool(task, config.sandbox, config.workers, hide=[folder]))
        for task in tasks
    }
    for judge in judges.values() if len(judges) > 1 else []:
        judge.patience = START_SECONDS  # Each of many tasks may have only a moment's work.
    return judges


def _anchored(config: Config, judges: dict[str, VerifierPool]) -> Config:
    """With whole paths, so that `--out RUN` alone continues the run from any working folder."""
    data = [str(Path(path).expanduser().resolve()) for path in config.data]
    return msgspec.structs.replace(config, task=[judge.task.name for judge in judges.values()], data=data, out=None)


def _default_folder(given: Settings, learns: bool) -> Path:
    ids = create.ids_of(create.with_inheritance(given))
    many = f"{ids[0]}+{len(ids) - 1}-more-{zlib.crc32(' '.join(ids).encode()):08x}" if ids else "run"
    name = "+".join(ids) if 0 < len("+".join(ids)) <= 200 else many
    return Path(
        "runs",
        name
        + ("" if learns else f"-{command_for(given.get('strategy'), learns)}")
        + (f"-seed{given['seed']}" if given.get("seed") else ""),
    )

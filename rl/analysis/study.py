"""A study: arms, tasks and seeds from a small file, run side by side and compared."""

from functools import cache
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from upslope.envs import files, suites
from upslope.envs.errors import UserError, suggest
from upslope.envs.loading import load_tasks, with_whole_path
from upslope.envs.outcome import Split
from upslope.envs.task import Task
from upslope.envs.verify.pool import VerifierPool
from upslope.rl import loop, registry
from upslope.rl.analysis import batch, comparison
from upslope.rl.config import LIMITS, Settings, as_config
from upslope.rl.options import checked, parse_yaml, tidied, with_preset
from upslope.rl.runs.run import Run

SHIPPED = Path(__file__).parents[1] / "studies"
KINDS: dict[str, Settings] = {"trained": {}, "frozen": {}, "best-of-n": {"sampler": "seeds"}}
KINDS |= {name: settings for extension in registry.extensions() for name, settings in extension.arms.items()}
MAX_RUNS = 10_000
Seed = Annotated[int, Meta(ge=0, lt=1 << 32)]


class Test(msgspec.Struct, forbid_unknown_fields=True):
    """Another way to score each run's best program, on instances that the search did not see."""

    param: dict[str, Any] = {}
    data: list[str] = []


class Study(msgspec.Struct, forbid_unknown_fields=True):
    tasks: Annotated[list[str], Meta(min_length=1)]
    arms: Annotated[dict[str, dict[str, Any] | None], Meta(min_length=1)]
    seeds: Annotated[int, Meta(ge=1, le=1000)] | Annotated[list[Seed], Meta(min_length=1)] = 5
    title: str = ""
    settings: dict[str, Any] = {}
    against: str | None = None
    tests: dict[str, Test] = {}
    k: Annotated[int, Meta(ge=1)] = 5


def shipped() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def conduct(
    name: str, flags: Settings, report: loop.Report, jobs: int | None = None, seeds: int | None = None
) -> dict[str, Any]:
    path = SHIPPED / f"{name}.yaml" if name in shipped() else Path(name).expanduser()
    if not path.exists():
        raise UserError(f"There is no study file or shipped study called '{name}'. {suggest(name, shipped())}")
    study, folder = _read(path), Path(flags.get("out") or Path("runs", path.stem))
    numbers = list(dict.fromkeys(study.seeds if isinstance(study.seeds, list) else range(study.seeds)))[:seeds]
    work, tasks = _plan(study, path, flags, numbers)
    reference = study.against or ("frozen" if "frozen" in study.arms else next(iter(study.arms)))
    if reference not in study.arms:
        raise UserError(f"{path}: `against` names no arm. {suggest(reference, study.arms)}")
    testing = {
        (arm, id, name): _under(task, test, path)
        for (arm, id), task in tasks.items()
        for name, test in study.tests.items()
    }
    manifest = comparison.Manifest(study.title or path.stem, reference, study.k, [job.cell for job in work])
    comparison.write(folder, manifest)
    for job, summary in batch.run_all(work, folder, jobs):
        report(f"{job.cell.task}, {job.cell.arm}, seed {job.cell.seed}: {summary['best_score']:.10g}")
        for test in study.tests:
            job.cell.tests[test] = _tested(folder / job.cell.run, *testing[job.cell.arm, job.cell.task, test])
        comparison.write(folder, manifest)
    results, _ = comparison.summarise(folder, manifest)
    return {"title": manifest.title, "against": reference, "k": study.k, "out": str(folder), "tasks": results}


def _read(path: Path) -> Study:
    table = files.read(path, parse_yaml)
    table |= {key: [table[key]] for key in ("tasks", "arms") if isinstance(table.get(key), str)}
    if isinstance(table.get("arms"), list):
        table["arms"] = dict.fromkeys(map(str, table["arms"]))
    return files.convert(table, Study, str(path))


def _plan(
    study: Study, path: Path, flags: Settings, seeds: list[int]
) -> tuple[list[batch.Job], dict[tuple[str, str], Task]]:
    """The study's runs. They are ordered by seed, so that a study that is stopped early still compares every arm."""
    work, tasks, known = list[batch.Job](), {}, dict[bytes, list[Any]]()
    named = [with_whole_path(name, path.parent) for name in study.tasks]
    expand = cache(lambda format: suites.expand(named, format=format))
    for arm in study.arms:
        settings, learns = _arm(study, arm, path, flags)
        config = as_config(settings)
        for task in load_tasks(expand(config.format), config.param, config.data, config.timeout, format=config.format):
            if len(work) + len(seeds) > MAX_RUNS:
                raise UserError(f"{path} asks for more than {MAX_RUNS:,} runs.")
            if (key := msgspec.json.encode(task)) not in known:
                known[key] = batch.identity(task, settings)
            tasks[arm, task.id] = task
            work += [batch.job(task, known[key], arm, seed, settings, learns, free=LIMITS) for seed in seeds]
        own = tidied(study.arms[arm] or {}).keys() - {"like"}
        batch.check_have_effect(own, [job for job in work if job.cell.arm == arm], f"{path}, arm {arm}: ")
    batch.check_have_effect(tidied(study.settings), work, f"{path}, settings: ")
    batch.check_have_effect(flags, work)
    return sorted(work, key=lambda job: seeds.index(job.cell.seed)), tasks


def _arm(study: Study, name: str, path: Path, flags: Settings) -> tuple[Settings, bool]:
    own = tidied(study.arms[name] or {})
    if (kind := str(own.pop("like", name)).lower().replace("_", "-")) not in KINDS:
        raise UserError(f"{path}: the arm '{name}' needs `like:` to say what kind it is. {suggest(kind, KINDS)}")
    common = checked(tidied(study.settings), f"{path}, settings", path.parent)
    own = checked(own, f"{path}, arm {name}", path.parent)
    for key in (common.keys() | own.keys()) & {"task", "seed", "out"}:
        raise UserError(f"{path}: the study itself decides `{key}`, so it cannot be a setting.")
    settings = common | checked(KINDS[kind], f"{path}, arm {name}") | own
    settings = with_preset(settings | {key: value for key, value in flags.items() if key != "out"})
    settings["param"] = common.get("param", {}) | own.get("param", {}) | flags.get("param", {})
    settings |= {
        key: [str(path.parent / each) for each in settings[key]] for key in settings.keys() & {"data"} - flags.keys()
    }
    if any(
        settings.get("generator") == each.get("generator", "") for each in KINDS.values()
    ):  # A baseline has no model.
        settings = {key: value for key, value in settings.items() if key not in ("model", "endpoint", "checkpoint")}
    return ({} if settings.keys() & LIMITS else {"steps": 40}) | settings, kind == "trained"


def _under(task: Task, test: Test, path: Path) -> tuple[Task, Split]:
    data = [str(path.parent / each) for each in test.data]
    timeout = task.spec.limits.seconds if task.exact_timeout else None
    split: Split = "all" if data else "held-out"
    return load_tasks([task.name], task.spec.params | test.param, data or task.data, timeout, format=task.format)[
        0
    ], split


def _tested(folder: Path, task: Task, split: Split) -> float | None:
    with Run.open(folder) as run, VerifierPool(task, run.config.sandbox, workers=1, hide=[folder]) as verifier:
        split = split if split == "all" or split in verifier.splits() else "search"
        return verifier.score(run.best(run.task(task.id)).source or "", split).score

"""Compares frozen checkpoints with their base model, on the same searches and on the same parents."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from upslope.envs import suites
from upslope.envs.errors import UserError
from upslope.envs.loading import load_tasks
from upslope.envs.task import Task
from upslope.envs.verify.pool import VerifierPool
from upslope.rl import defaults, loop, options, registry
from upslope.rl.analysis import batch, comparison, held_out
from upslope.rl.config import Settings, as_config, as_settings
from upslope.rl.runs import create, importing, plugin_records, validation
from upslope.rl.runs.provenance import seen_by
from upslope.rl.runs.run import Run, exists
from upslope.rl.training import checkpoints, distilled
from upslope.rl.types import Problem

STEPS = 10
PARTS = ("replies", "searches")
# An adapter was trained with certain prompts and edits, so by default it is evaluated with its run's settings.
INHERITED = {"parents", "samples", "edit", "prompt", "details", "reply_tokens", "temperature", "sampler", "mean_rank"}
INHERITED |= {"warm_start", "repair", "restart_after", "refiner", "system", "thinking", "chat_template_kwargs"}


class Plan(NamedTuple):
    seeds: int = 5
    k: int = 5
    along: int = 1  # How many checkpoints to take from each run, evenly spread.
    jobs: int | None = None
    only: str | None = None  # One of `PARTS`.
    parents_from: Sequence[str] = ()  # Runs with programs to edit. By default they are the base model's searches.
    held_out_parents: int = 12


class Arms(NamedTuple):
    """The settings with which each model is run on one task."""

    task: Task
    known: list[Any]
    settings: dict[str, Settings]

    def job(self, arm: str, seed: int, **more: Any) -> batch.Job:
        return batch.job(self.task, self.known, arm, seed, self.settings[arm] | more, learns=False)


def evaluate(names: Sequence[str], given: Settings, report: loop.Report, plan: Plan) -> dict[str, Any]:
    """The last checkpoint is the arm called `checkpoint`."""
    _check(plan)
    adapters = _labelled([adapter for name in names for adapter in _adapters(name, plan.along)])
    models = {checkpoints.settings_of(adapter)["model"] for adapter in adapters.values()}
    if len(models) > 1:
        raise UserError(f"These checkpoints have different base models: {', '.join(sorted(models))}.")
    config = as_config(settings := {"model": models.pop(), "steps": STEPS} | given)
    ids = suites.expand(config.task, config.param, config.data, format=config.format)
    tasks = load_tasks(ids, config.param, config.data, config.timeout, format=config.format)
    _check_sources(plan.parents_from, tasks)
    arms, seen = (
        [_arms(task, adapters, given, settings) for task in tasks],
        {n: seen_by(a) for n, a in adapters.items()},
    )
    work = [each.job(arm, config.seed + n) for each in arms for n in range(plan.seeds) for arm in each.settings]
    batch.check_have_effect(given, work)
    folder, searches = Path(config.out or "runs/evaluations"), {}
    manifest = comparison.Manifest(
        f"{adapters['checkpoint'].parents[1].name} against its base model", "base", plan.k, []
    )
    if plan.only != "replies":
        manifest.cells = [job.cell for job in work]
        searches = _compare_searches(work, folder, manifest, plan, report)
    # One search is enough to find parents. It takes the last seed, as the first would retrace the training run.
    seeds = range(config.seed, config.seed + plan.seeds)[-1 if plan.only else 0 :]
    if plan.only == "replies" and not plan.parents_from:
        _run([each.job("base", seeds[0]) for each in arms], folder, plan, report)
    for each in arms if plan.only != "searches" else ():
        bases = [each.job("base", seed) for seed in seeds]
        sources = [Path(run).expanduser() for run in plan.parents_from] or [folder / job.cell.run for job in bases]
        known = set[bytes]().union(*(past.programs for past in seen.values()))
        parents = held_out.choose_parents(sources, each.task.id, known, plan.held_out_parents)
        manifest.replies += _edit_parents(each, parents, config.seed, folder, plan, report)
    comparison.write(folder, manifest)
    replies = {task.id: held_out.compare(folder, manifest, task.id) for task in tasks if plan.only != "searches"}
    result: dict[str, Any] = {"checkpoint": str(adapters["checkpoint"]), "model": config.model, "steps": config.steps}
    result |= {"k": plan.k, "out": str(folder), "trained_on": seen["checkpoint"].task_ids}
    result["trained_on_by_arm"] = {arm: past.task_ids for arm, past in seen.items()}
    result["seen_by_arm"] = {arm: [task.id for task in tasks if past.includes(task)] for arm, past in seen.items()}
    return result | {
        "out": str(folder),
        "tasks": searches,
        "over_tasks": comparison.over_tasks(searches),
        "replies": replies,
    }


def _compare_searches(
    work: Sequence[batch.Job], folder: Path, manifest: comparison.Manifest, plan: Plan, report: loop.Report
) -> dict[str, Any]:
    comparison.write(folder, manifest)
    _run(work, folder, plan, report)
    tasks, _ = comparison.summarise(folder, manifest)
    for task in tasks.values():
        for arm in ("base", "checkpoint"):
            figures, runs = task["arms"][arm]["figures"], task["arms"][arm]["runs"]
            task[arm] = {f"{name}s": figures[name]["values"] for name in figures if name.endswith("_score")}
            task[arm]["runs"] = runs
    return tasks


def _edit_parents(
    arms: Arms, parents: Sequence[str], seed: int, folder: Path, plan: Plan, report: loop.Report
) -> list[comparison.Cell]:
    """Each model gets a run of one step, in which it edits every parent."""
    if not parents:
        return []
    source = held_out.store(parents, (folder / arms.task.id).resolve())
    work = [
        arms.job(arm, seed, **held_out.SETTINGS | {"from": str(source), "parents": len(parents)})
        for arm in arms.settings
    ]
    for job, _ in batch.run_all(work, folder, plan.jobs):
        report(f"{job.cell.task}, {job.cell.arm}: {len(parents)} held-out parents are edited.")
    return [job.cell for job in work]


def _run(work: Sequence[batch.Job], folder: Path, plan: Plan, report: loop.Report) -> None:
    for job, summary in batch.run_all(work, folder, plan.jobs):
        report(f"{job.cell.task}, {job.cell.arm}, seed {job.cell.seed}: {summary['best_score']:.10g}")


def _check(plan: Plan) -> None:
    if plan.only not in (None, *PARTS):
        raise UserError(f"--only takes {' or '.join(PARTS)}, not '{plan.only}'.")
    if plan.only == "searches" and plan.parents_from:
        raise UserError("--parents-from has no effect with --only searches.")
    if not 1 <= plan.held_out_parents <= importing.IMPORTED:
        raise UserError(f"--held-out-parents must be between 1 and {importing.IMPORTED}.")


def _check_sources(names: Sequence[str], tasks: Sequence[Task]) -> None:
    missing = {task.id for task in tasks} if names else set()
    for name in names:
        with Run.open(Path(name).expanduser()) as run:
            missing -= {task.id for task in run.tasks}
    if missing:
        raise UserError(f"No run that --parents-from names has the task {min(missing)}.")


def _labelled(adapters: Sequence[Path]) -> dict[str, Path]:
    *earlier, last = dict.fromkeys(adapters)
    labels = [f"{adapter.parents[1].name} {adapter.name}" for adapter in earlier]
    labels = labels if len(set(labels)) == len(labels) else list(map(str, earlier))
    return dict(zip(labels, earlier, strict=True)) | {"checkpoint": last}


def _arms(task: Task, adapters: Mapping[str, Path], given: Settings, settings: Settings) -> Arms:
    base = _inherited(adapters["checkpoint"], given, task) | settings
    trained = {label: base | {"checkpoint": str(adapter)} for label, adapter in adapters.items()}
    return Arms(task, batch.identity(task, settings), {"base": base} | trained)


def _adapters(name: str, along: int) -> list[Path]:
    newest, kept = checkpoints.locate(name), checkpoints.listed(Path(name).expanduser().resolve())
    chosen = [kept[-(-len(kept) * n // along) - 1] for n in range(1, along + 1)] if kept else [newest]
    return list(map(checkpoints.checked, chosen))


def _inherited(adapter: Path, given: Settings, task: Task) -> Settings:
    """The settings of the adapter's run, unless they were made for an edit format that this search does not use."""
    if not exists(adapter.parent.parent):
        return distilled.prompting(adapter)
    with Run.open(adapter.parent.parent) as run:
        if run.config.strategy:
            return {}
        plugin_records.make_importable(plugin_records.stored(run.db))
        own = run.config.extra | {key: value for key, value in as_settings(run.config).items() if key in INHERITED}
    own = {key: value for key, value in own.items() if key in options.fields() and value is not None}
    if given.get("edit", own["edit"]) == own["edit"]:
        return own if _suits(own, given, task) else {}
    del own["reply_tokens"]
    return own if defaults.choose_preset(given, None, []) == defaults.choose_preset(own, None, []) else {}


def _suits(inherited: Settings, given: Settings, task: Task) -> bool:
    """Whether the inherited edit format can be used on a task."""
    config, edit = as_config(inherited | given), registry.load("edit", inherited["edit"])
    if not hasattr(edit.target, "check"):
        return True
    with VerifierPool(task, config.sandbox, workers=1) as verifier:
        problem = Problem(task, verifier, create.score_seeds(verifier)[0])
        try:
            edit.hook("check", validation.before_the_run(config, [problem]) | {"learns": False})
        except UserError:
            return False
    return True

"""Compares frozen checkpoints with their base model, by giving each the same searches, seeds and budget."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from upslope.envs import suites
from upslope.envs.errors import UserError
from upslope.envs.loading import load_tasks
from upslope.envs.task import Task
from upslope.envs.verify.pool import VerifierPool
from upslope.rl import defaults, loop, options, registry
from upslope.rl.analysis import batch, comparison
from upslope.rl.config import Settings, as_config, as_settings
from upslope.rl.runs import create, plugin_records, validation
from upslope.rl.runs.run import Run, exists, trained_on
from upslope.rl.training import checkpoints
from upslope.rl.types import Problem

STEPS, SEEDS, K = 10, 5, 5
# An adapter was trained with certain prompts and edits, so by default it is evaluated with its run's settings.
INHERITED = {"parents", "samples", "edit", "prompt", "details", "reply_tokens", "temperature", "sampler", "mean_rank"}
INHERITED |= {"warm_start", "repair", "restart_after", "refiner", "system", "thinking", "chat_template_kwargs"}


def evaluate(
    names: Sequence[str],
    given: Settings,
    report: loop.Report,
    seeds: int = SEEDS,
    k: int = K,
    along: int = 1,
    jobs: int | None = None,
) -> dict[str, Any]:
    """The last checkpoint is the arm called `checkpoint`. `along` takes that many from each run, evenly spread."""
    adapters = list(dict.fromkeys(adapter for name in names for adapter in _adapters(name, along)))
    models = {checkpoints.settings_of(adapter)["model"] for adapter in adapters}
    if len(models) > 1:
        raise UserError(f"These checkpoints have different base models: {', '.join(sorted(models))}.")
    config = as_config(settings := {"model": models.pop(), "steps": STEPS} | given)
    labels = {adapter: f"{adapter.parents[1].name} {adapter.name}" for adapter in adapters} | {
        adapters[-1]: "checkpoint"
    }
    if len(set(labels.values())) < len(labels):
        labels = {adapter: str(adapter) for adapter in adapters} | {adapters[-1]: "checkpoint"}
    work = []
    problem = config.param, config.data
    names = suites.expand(config.task, *problem, format=config.format)
    for task in load_tasks(names, *problem, config.timeout, format=config.format):
        known = batch.identity(task, settings)
        base = _inherited(adapters[-1], given, task) | settings
        arms = {"base": base} | {labels[adapter]: base | {"checkpoint": str(adapter)} for adapter in adapters}
        work += [batch.job(task, known, arm, config.seed + n, arms[arm], False) for n in range(seeds) for arm in arms]
    batch.check_have_effect(given, work)
    folder = Path(config.out or "runs/evaluations")
    manifest = comparison.Manifest(
        f"{adapters[-1].parents[1].name} against its base model", "base", k, [job.cell for job in work]
    )
    comparison.write(folder, manifest)
    for job, summary in batch.run_all(work, folder, jobs):
        report(f"{job.cell.task}, {job.cell.arm}, seed {job.cell.seed}: {summary['best_score']:.10g}")
    tasks, _ = comparison.summarise(folder, manifest)
    trained = {labels[adapter]: trained_on(adapter) for adapter in adapters}
    for task in tasks.values():
        for arm, result in task["arms"].items():
            lists = {
                f"{name}s": figure["values"] for name, figure in result["figures"].items() if name.endswith("_score")
            }
            task |= {arm: lists | {"runs": result["runs"]}} if arm in ("base", "checkpoint") else {}
    result = {"checkpoint": str(adapters[-1]), "model": config.model, "steps": config.steps, "k": k, "out": str(folder)}
    result |= {"trained_on": trained["checkpoint"], "trained_on_by_arm": trained}
    return result | {"tasks": tasks, "over_tasks": comparison.over_tasks(tasks)}


def _adapters(name: str, along: int) -> list[Path]:
    newest, kept = checkpoints.locate(name), checkpoints.listed(Path(name).expanduser().resolve())
    chosen = [kept[-(-len(kept) * n // along) - 1] for n in range(1, along + 1)] if kept else [newest]
    return list(map(checkpoints.checked, chosen))


def _inherited(adapter: Path, given: Settings, task: Task) -> Settings:
    """The settings of the adapter's run, unless they were made for an edit format that this search does not use."""
    if not exists(adapter.parent.parent):
        return {}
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

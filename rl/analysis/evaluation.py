"""Frozen checkpoints against their base model: the same searches, seeds and budget for all."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from upslope.envs import suites
from upslope.envs.errors import UserError
from upslope.envs.loading import load_tasks
from upslope.rl import loop
from upslope.rl.analysis import batch, comparison
from upslope.rl.config import Settings, as_config, as_settings
from upslope.rl.runs.run import Run, exists
from upslope.rl.training import checkpoints

STEPS, SEEDS, K = 10, 5, 5
# An adapter has learnt one way of being asked, so by default it is asked in that way.
INHERITED = """parents samples edit details reply_tokens temperature sampler mean_rank warm_start repair restart_after
tune tune_rounds fit_trials polish_trials polish_after prune_trials"""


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
    for task in load_tasks(
        suites.expand(config.task, config.param, config.data), config.param, config.data, config.timeout
    ):
        known = batch.identity(task, settings)
        base = _inherited(adapters[-1], given, known.movable) | settings
        arms = {"base": base} | {labels[adapter]: base | {"checkpoint": str(adapter)} for adapter in adapters}
        work += [batch.job(task, known, arm, config.seed + n, arms[arm], False) for n in range(seeds) for arm in arms]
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


def trained_on(adapter: Path) -> list[str] | None:
    """The tasks of its run, and of those that its run's adapter came from. None where one of them is gone."""
    if not exists(adapter.parent.parent):
        return None
    with Run.open(adapter.parent.parent) as run:
        own = [task.id for task in run.tasks] if run.learns and adapter.name != checkpoints.name_of(0) else []
        origin = run.config.checkpoint
    earlier = trained_on(Path(origin)) if origin and Path(origin).parent != adapter.parent else []
    return None if earlier is None else list(dict.fromkeys(earlier + own))


def _adapters(name: str, along: int) -> list[Path]:
    newest, kept = checkpoints.locate(name), checkpoints.listed(Path(name).expanduser().resolve())
    chosen = [kept[-(-len(kept) * n // along) - 1] for n in range(1, along + 1)] if kept else [newest]
    return list(map(checkpoints.checked, chosen))


def _inherited(adapter: Path, given: Settings, movable: bool) -> Settings:
    if not exists(adapter.parent.parent):
        return {}
    with Run.open(adapter.parent.parent) as run:
        settings = {key: value for key, value in as_settings(run.config).items() if key in INHERITED.split()}
    edit = given.get("edit", settings["edit"])
    if "move" in (edit, settings["edit"]) and not (edit == settings["edit"] and movable):
        return {}  # Moves have settings of their own, which suit no other edits.
    if edit != settings["edit"]:
        del settings["reply_tokens"]
    return settings

"""What a run found, as files that need no Upslope."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from upslope.envs.errors import UserError, suggest
from upslope.envs.task import PATCH
from upslope.rl.runs.run import Run

FORMS = ("program", "patch", "adapter", "merged", "dataset", "frontier-cs")


def export(run: Run, out: Path, forms: Sequence[str], top: int, with_data: bool = False) -> dict[str, Any]:
    """Programs and patches go into `out` itself, and every other form into a folder of its name there."""
    from upslope.rl.exports import dataset, models, programs, rescoring
    from upslope.rl.runs import folders

    for form in set(forms) - set(FORMS):
        raise UserError(f"There is no export called '{form}'. {suggest(form, FORMS)}")
    if {"adapter", "merged"} & set(forms):
        models.adapter_of(run)  # Refuse before anything is written.
    if "frontier-cs" in forms and not any("problem" in task.spec.params for task in run.tasks if task.adapter):
        raise UserError(f"{run.folder} has no Frontier-CS problem.")
    wanted = run.tasks if {"program", "patch"} & set(forms) else []
    tasks = {task.id: programs.export(run, task, out, top, "patch" in forms) for task in wanted}
    if tasks:
        with folders.replacing(out / rescoring.FOLDER) as folder:
            rescoring.write(run, folder, out, with_data)
    scores = tasks.values() or [run.scores(task) for task in run.tasks]
    result: dict[str, Any] = {"warnings": [text for each in scores for text in each["warnings"]], "out": str(out)}
    result |= {"score": next(iter(tasks.values()))["score"] if tasks else None, "tasks": tasks}
    result |= {"patch": str(programs.folder_for(run, run.tasks[0], out) / PATCH)} if "patch" in forms else {}
    writers = {
        "adapter": models.adapter,
        "merged": models.merged,
        "dataset": dataset.write,
        "frontier-cs": programs.for_frontier_cs,
    }
    for form in (form for form in writers if form in forms):
        with folders.replacing(out / form) as folder:
            writers[form](run, folder)
        result[form] = str(out / form)
    return result

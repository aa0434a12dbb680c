"""Turns many runs into one table, which compares the arms with each other on each task, over several seeds."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec

from upslope.envs import files
from upslope.rl.analysis import measures, noise
from upslope.rl.analysis.measures import Curve
from upslope.rl.runs.run import Run, exists

MANIFEST = "comparison.json"
SCORES = ("best_score", "train_score", "held_out_score", "area", "score_at_k", "avg_at_k")
EQUAL = {"at_equal_attempts": "attempts", "at_equal_time": "seconds"}
SHARES = ("valid_share", "improving_share")


class Cell(msgspec.Struct):
    """One run of a comparison."""

    task: str
    arm: str
    seed: int
    run: str  # Its folder, relative to the comparison's.
    tests: dict[str, float | None] = {}  # Its best program's scores under other parameters or data.


class Manifest(msgspec.Struct):
    title: str
    reference: str  # The arm that the others are compared with.
    k: int
    cells: list[Cell]
    earlier: list["Manifest"] = []  # Other comparisons that were made in the same folder, the newest first.
    replies: list[Cell] = []  # The runs in which the arms edited the same parents.

    @property
    def runs(self) -> set[str]:
        return {cell.run for cell in self.cells + self.replies}


def read(folder: Path) -> Manifest:
    return files.read(folder / MANIFEST, lambda text: msgspec.json.decode(text, type=Manifest))


def write(folder: Path, manifest: Manifest) -> None:
    """Record a comparison. An earlier one in the same folder is kept, unless this one includes all of its runs."""
    with files.one_at_a_time(folder / MANIFEST):
        before = each_in(folder) if (folder / MANIFEST).exists() else []
        earlier = [each for each in before if not manifest.runs >= {cell.run for cell in each.cells or each.replies}]
        files.write_json(folder / MANIFEST, msgspec.to_builtins(msgspec.structs.replace(manifest, earlier=earlier)))


def each_in(folder: Path) -> list[Manifest]:
    """All comparisons that were made in a folder, the newest first."""
    newest = read(folder)
    return [msgspec.structs.replace(newest, earlier=[]), *newest.earlier]


def summarise(folder: Path, manifest: Manifest) -> tuple[dict[str, Any], dict[str, dict[str, list[Curve]]]]:
    """The figures and the curves of the runs that have begun, by task and arm."""
    rows: dict[str, dict[str, list[dict[str, Any]]]] = defaultdict(lambda: defaultdict(list))
    curves: dict[str, dict[str, list[Curve]]] = defaultdict(lambda: defaultdict(list))
    directions, problems = {}, defaultdict[str, dict[str, Any]](dict)
    for cell in manifest.cells:
        if exists(folder / cell.run):
            with Run.open(folder / cell.run) as run:
                if run.db.last_step() >= 0:
                    task = run.task(cell.task)
                    tests = {f"test {name}": score for name, score in cell.tests.items()}
                    rows[task.id][cell.arm].append(
                        measures.measure(run, task, manifest.k)
                        | tests
                        | {"run": str(run.folder), "warnings": run.scores(task)["warnings"]}
                    )
                    curves[task.id][cell.arm].append(measures.curve(run, task))
                    directions[task.id] = task.spec.direction
                    problems[task.id][cell.arm] = task.spec.params, task.data
    tasks = {id: _task(rows[id], curves[id], directions[id], manifest.reference, problems[id]) for id in rows}
    return tasks, curves


def _task(
    rows: dict[str, list[dict[str, Any]]],
    curves: dict[str, list[Curve]],
    direction: str,
    reference: str,
    problems: dict[str, Any],
) -> dict[str, Any]:
    # To compare at an equal budget, every run is cut at the point where the shortest one ended.
    budgets = {
        name: min(getattr(line, axis)[-1] for arm in curves.values() for line in arm) for name, axis in EQUAL.items()
    }
    for arm in rows:
        for row, line in zip(rows[arm], curves[arm], strict=True):
            row |= {name: line.at(EQUAL[name], budget) for name, budget in budgets.items()}
    # An arm with other parameters or data solves another problem, so only its test scores can be compared.
    alike = [arm for arm in rows if problems[arm] == problems.get(reference)]
    arms = {
        arm: _arm(rows[arm], rows.get(reference, []) if arm != reference else [], direction, arm in alike)
        for arm in rows
    }
    for arm in alike:
        goal = fmean(row["at_equal_attempts"] for row in rows[reference])
        arms[arm]["attempts_to_match"] = _attempts_to_reach(goal, curves[arm], direction)
    return {"direction": direction, "equal": {EQUAL[name]: budget for name, budget in budgets.items()}, "arms": arms}


def _arm(
    rows: Sequence[dict[str, Any]], others: Sequence[dict[str, Any]], direction: str, alike: bool
) -> dict[str, Any]:
    figures = {}
    for name in dict.fromkeys(name for row in rows for name in row if name not in ("run", "warnings")):
        each = [row.get(name) for row in rows]
        figure: dict[str, Any] = {"values": each}
        values, against = [v for v in each if v is not None], [row[name] for row in others if row.get(name) is not None]
        figure |= noise.estimate(values)._asdict() if values else {}
        # An arm whose program failed on some seed has no mean to compare.
        whole = len(values) == len(rows) and len(against) == len(others) > 0
        if whole and (name in SHARES or (alike and name in (*SCORES, *EQUAL)) or name.startswith("test ")):
            figure["difference"] = noise.estimate(values, against)._asdict()
            figure["verdict"] = noise.verdict(values, against, direction == "max" or name in SHARES)
        figures[name] = figure
    # Keep one warning of each kind. They differ from run to run only in their numbers.
    warnings = {re.sub(r"[-\d.]+", "", text): text for row in rows for text in row["warnings"]}
    return {"figures": figures, "runs": [row["run"] for row in rows], "warnings": list(warnings.values())}


def _attempts_to_reach(goal: float, curves: Sequence[Curve], direction: str) -> int | None:
    """The number of attempts after which the mean over seeds first reached a score, if it did."""
    sign, shortest = 1 if direction == "max" else -1, min(curves, key=lambda line: len(line.best))
    means = map(fmean, zip(*(line.best for line in curves), strict=False))
    return next(
        (spent for spent, mean in zip(shortest.attempts, means, strict=False) if sign * (mean - goal) >= 0), None
    )


def over_tasks(tasks: dict[str, Any]) -> dict[str, dict[str, float]]:
    """Score@k and Avg@k of each arm, averaged over the tasks, as a benchmark reports them."""
    means: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for task in tasks.values():
        for arm, result in task["arms"].items():
            for name in ("score_at_k", "avg_at_k"):
                means[arm][name] += [result["figures"][name]["mean"]] if "mean" in result["figures"][name] else []
    return {
        arm: {name: fmean(each) for name, each in by.items() if len(each) == len(tasks)} for arm, by in means.items()
    }

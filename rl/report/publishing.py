"""A comparison's figures as CSV tables and as SVG files, for a paper or a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from upslope.envs import files
from upslope.rl.analysis import comparison
from upslope.rl.report import charts

FORMULA = re.compile(r"\s*[-=+@]|[\t\r]")  # A spreadsheet would run a cell that begins so.


def published(result: dict[str, Any]) -> dict[str, Any]:
    """Write what an evaluation or a study has returned into its folder, and pass it on."""
    folder, tasks, tables = Path(result["out"]), result["tasks"], dict[str, list[list[Any]]]()
    tables["figures"] = [
        ["task", "arm", "figure", "mean", "low", "high", "verdict"],
        *([*place, *map(figure.get, ("mean", "low", "high", "verdict"))] for place, figure in _figures(tasks)),
    ]
    tables["seeds"] = [["task", "arm", "figure", "run", "value"]]
    for (id, arm, name), figure in _figures(tasks):
        runs = tasks[id]["arms"][arm]["runs"]
        tables["seeds"] += [
            [id, arm, name, Path(run).name, value] for run, value in zip(runs, figure["values"], strict=True)
        ]
    tables["replies"] = [["task", "parents", "arm", "figure", "mean", "low", "high", "verdict"]] + [
        [id, stage, arm, name, *map(figure.get, ("mean", "low", "high", "verdict"))]
        for id, replies in result.get("replies", {}).items()
        for stage, each in replies["stages"].items()
        for arm, figures in each["arms"].items()
        for name, figure in figures.items()
    ]
    tables["curves"] = [["task", "arm", "search", "step", "attempts", "tokens", "seconds", "best"]]
    for id, arms in comparison.summarise(folder, comparison.read(folder))[1].items() if tasks else ():
        for arm, lines in arms.items():
            for number, line in enumerate(lines):
                tables["curves"] += [[id, arm, number, step, *row] for step, row in enumerate(zip(*line, strict=True))]
        for axis in charts.axes_of(arms):
            files.write(folder / "figures" / f"{id}-{axis}.svg", charts.best(arms, axis, id).svg)
    for name, rows in tables.items():
        if rows[1:]:
            files.write(folder / "tables" / f"{name}.csv", as_csv(rows))
    return result


def as_csv(rows: Iterable[list[Any]]) -> bytes:
    """The byte order mark makes Excel read it as UTF-8."""
    csv.writer(text := io.StringIO()).writerows(
        [f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in row] for row in rows
    )
    return text.getvalue().encode("utf-8-sig", errors="replace")


def _figures(tasks: dict[str, Any]) -> Iterator[tuple[tuple[str, str, str], dict[str, Any]]]:
    for id, task in tasks.items():
        for arm, result in task["arms"].items():
            yield from (((id, arm, name), figure) for name, figure in result["figures"].items())

"""Fills the templates. Everything is escaped, and pictures are images, so no program's text can become markup."""

import base64
import hashlib
import json
import math
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Any

import jinja2
import pygments
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexers import TextLexer, find_lexer_class_by_name
from pygments.util import ClassNotFound

from upslope.buffers.records import Attempt
from upslope.envs import files
from upslope.envs.errors import UserError
from upslope.envs.task import Task
from upslope.rl.analysis import comparison, held_out, measures, tables
from upslope.rl.report import charts, facts
from upslope.rl.runs import interventions, showing
from upslope.rl.runs.run import Run, exists, is_running

DETAILED_TASKS = 4  # The report shows this many tasks of a suite in full. The others get one row each.
PNG = b"\x89PNG"


def write(folder: Path, out: Path | None) -> Path:
    out = out or folder / "report.html"
    if out.is_dir() or (out.exists() and out.suffix.lower() not in (".html", ".htm")):
        raise UserError(f"{out} exists and is not a page. Give --out a name that ends in .html.")
    files.write(out, render(folder))
    return out


def render(folder: Path, version: int = 0) -> bytes:
    """A page with a version is one that is being served. It has links to the attempts, and keeps itself current."""
    if (folder / comparison.MANIFEST).exists():
        return filled("comparison.html", _comparisons(folder), version)
    with Run.open(folder) as run:
        return filled("run.html", _run(run), version)


def filled(name: str, content: dict[str, Any], version: int) -> bytes:
    return _templates().get_template(name).render(content, version=version).encode(errors="replace")


@cache
def _templates() -> jinja2.Environment:
    here = Path(__file__).parent
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(here), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters |= {"code": _highlighted, "image": _image, "cut": facts.cut, "readable": facts.readable}
    templates.filters |= {"number": lambda value: "" if value is None else f"{value:.7g}", "name": showing.name_of}
    script = (here / "report.js").read_text()
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()  # No other script may run.
    styles = (
        f"@media (prefers-color-scheme: {scheme}) {{ {HtmlFormatter(style=style).get_style_defs('.code')} }}"
        for scheme, style in {"light": "xcode", "dark": "github-dark"}.items()
    )
    templates.globals |= {
        "script": Markup(script),
        "script_hash": f"sha256-{digest}",
        "highlighting": Markup("\n".join(styles)),
    }
    return templates


def _run(run: Run) -> dict[str, Any]:
    summary, learning = run.summary(), facts.learning(run)
    improved = sorted(run.tasks, key=lambda task: summary["tasks"][task.id]["best_step"] == 0)[:DETAILED_TASKS]
    tasks = [_found(run, task) | _progress(run, task, len(improved) == 1) for task in improved]
    pictures = [charts.shares(learning.steps, learning.counts)] if learning.counts else []
    pictures += [charts.series(*points, label) for label, points in learning.series.items()]
    content: dict[str, Any] = {
        "title": ", ".join(task.id for task in run.tasks) if len(run.tasks) < 4 else f"{len(run.tasks)} tasks"
    }
    content |= {"summary": summary, "running": is_running(run.folder), "tasks": tasks}
    content |= {"interventions": interventions.recorded(run.db), "has_model": showing.author(run, "reply") == "model"}
    return content | {"learning": pictures, "trend": _trend(learning), "errors": facts.errors(run)}


def _found(run: Run, task: Task) -> dict[str, Any]:
    image, excuse = facts.picture(run, task)
    best = run.best(task)
    found = {"task": task, "best": best, "scores": run.scores(task), "picture": image, "excuse": excuse}
    solution = run.db.details(best.id).solution
    seen = ", on the instances that the search sees" if run.splits(task) else ""
    found |= {"run": "", "caption": f"The best program's result for {task.id}{seen}"}
    start = best.program.start
    found["numbers"] = {"The solution": solution is not None and json.dumps(solution), "What it starts from": start}
    names = list(task.spec.objectives)

    def values(attempt: Attempt) -> list[float]:
        return [attempt.score or 0.0 if name == "score" else attempt.metrics.get(name, math.nan) for name in names]

    front = {member.id: values(member) for member in run.front(task)}
    pairs = list(combinations(range(len(names)), 2))[:6] if front else []
    pictures = [charts.front(list(front.values()), values(run.seed(task)), names, pair) for pair in pairs]
    return found | {"front": front, "front_charts": pictures}


def _progress(run: Run, task: Task, alone: bool) -> dict[str, Any]:
    line = measures.curve(run, task)
    arms = {task.id: [line]}
    axes = [axis for axis in charts.axes_of(arms) if axis != "attempts"][: 3 if alone else 1]
    marks = [each.step for each in interventions.recorded(run.db) if each.task in (None, task.id)]
    programs, left_out = facts.programs(run, task, facts.PROGRAMS if alone else 30)
    late = abs(line.best[-1] - line.best[3 * (len(line.best) - 1) // 4]) if line.best else 0.0
    return {
        "charts": [charts.best(arms, axis, task.id, marks) for axis in axes],
        "late_share": late / abs(line.best[-1] - line.best[0]) if late else 0.0,
        "tuner_share": measures.tuner_share([run.db.attempt(id) for id in run.db.lineage(run.best(task).id)]),
        "ancestry": facts.ancestry(run, task, facts.ANCESTORS if alone else 10),
        "programs": programs,
        "left_out": left_out,
    }


def _trend(learning: facts.Learning) -> list[float]:
    """The valid share in the first and in the last quarter."""
    if not (quarter := len(learning.steps) // 4):
        return []
    parts = slice(quarter), slice(-quarter, None)
    return [
        sum(learning.counts.get("ok", [])[part]) / max(sum(sum(each[part]) for each in learning.counts.values()), 1)
        for part in parts
    ]


def _comparisons(folder: Path) -> dict[str, Any]:
    comparisons = [_comparison(folder, manifest) for manifest in comparison.each_in(folder)]
    return {"title": comparisons[0]["title"], "comparisons": comparisons}


def _comparison(folder: Path, manifest: comparison.Manifest) -> dict[str, Any]:
    results, curves = comparison.summarise(folder, manifest)
    sections: list[dict[str, Any]] = [
        {"id": id, "rows": tables.rows(id, result, manifest.k, manifest.reference), "charts": [], "found": None}
        for id, result in results.items()
    ]
    for section, (id, result) in zip(sections[: 2 * DETAILED_TASKS], results.items(), strict=False):
        section["charts"] = [
            charts.best(curves[id], axis, id) for axis in charts.axes_of(curves[id]) if axis != "steps"
        ]
        section["found"] = _best_of_all(id, result, folder)
    return {
        "title": manifest.title,
        "sections": sections,
        "begun": sum(len(arm["runs"]) for result in results.values() for arm in result["arms"].values()),
        "planned": len(manifest.cells),
        "legend": tables.legend(manifest.reference),
        "verdicts": [tables.verdict(id, result, manifest.reference) for id, result in results.items()],
        "cells": [cell for cell in manifest.cells if exists(folder / cell.run)],
        "replies": {
            id: tables.reply_rows(id, held_out.compare(folder, manifest, id))
            for id in dict.fromkeys(cell.task for cell in manifest.replies)
        },
        "reply_legend": tables.REPLY_LEGEND,
        "findings": tables.findings(results, manifest.reference),
    }


def _best_of_all(id: str, result: dict[str, Any], root: Path) -> dict[str, Any]:
    ends = [
        (score, name, Path(run))
        for name, arm in result["arms"].items()
        for score, run in zip(arm["figures"]["best_score"]["values"], arm["runs"], strict=True)
    ]
    _, arm, folder = max(ends) if result["direction"] == "max" else min(ends)
    with Run.open(folder) as run:
        ancestry = facts.ancestry(run, run.task(id), 10)
        return _found(run, run.task(id)) | {"arm": arm, "run": str(folder.relative_to(root)), "ancestry": ancestry}


def _highlighted(text: str, language: str) -> Markup:
    try:
        lexer = find_lexer_class_by_name(language)()
    except ClassNotFound:
        lexer = TextLexer()
    return Markup(pygments.highlight(text, lexer, HtmlFormatter(cssclass="code")))


def _image(content: bytes) -> str:
    return f"data:image/{'png' if content.startswith(PNG) else 'svg+xml'};base64,{base64.b64encode(content).decode()}"

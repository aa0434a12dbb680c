"""Fills the templates. Everything is escaped, and pictures are images, so no program's text can become markup."""

import base64
import math
from itertools import combinations
from pathlib import Path
from typing import Any

import jinja2
import pygments
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexers import TextLexer, find_lexer_class_by_name
from pygments.util import ClassNotFound

from upslope.buffers.records import Attempt, Key
from upslope.envs import files
from upslope.envs.errors import UserError
from upslope.envs.task import Task
from upslope.rl.analysis import comparison, measures, tables
from upslope.rl.report import charts, facts
from upslope.rl.runs.run import Run, is_running

DETAILED_TASKS = 4  # The report shows this many tasks of a suite in full. The others get one row each.
PNG = b"\x89PNG"


def write(folder: Path, out: Path | None) -> Path:
    out = out or folder / "report.html"
    if out.is_dir() or (out.exists() and out.suffix.lower() not in (".html", ".htm")):
        raise UserError(f"{out} exists and is not a page. Give --out a name that ends in .html.")
    if (folder / comparison.MANIFEST).exists():
        name, content = "comparison.html", _comparisons(folder)
    else:
        with Run.open(folder) as run:
            name, content = "run.html", _run(run)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters |= {"code": _highlighted, "image": _image, "cut": facts.cut, "readable": facts.readable}
    templates.filters |= {
        "number": lambda value: "" if value is None else f"{value:.7g}",
        "step": lambda id: Key.of(id).step,
    }
    style = Markup(HtmlFormatter(style="friendly").get_style_defs(".code"))
    files.write(out, templates.get_template(name).render(content, highlighting=style).encode(errors="replace"))
    return out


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
    return content | {"learning": pictures, "trend": _trend(learning), "errors": facts.errors(run)}


def _found(run: Run, task: Task) -> dict[str, Any]:
    image, excuse = facts.picture(run, task)
    best = run.best(task)
    found = {"task": task, "best": best, "scores": run.scores(task), "picture": image, "excuse": excuse}
    names = list(task.spec.objectives)

    def values(attempt: Attempt) -> list[float]:
        return [attempt.score or 0.0 if name == "score" else attempt.metrics.get(name, math.nan) for name in names]

    front = {member.id: values(member) for member in run.front(task)}
    pairs = list(combinations(range(len(names)), 2))[:6] if front else []
    pictures = [charts.front(list(front.values()), values(run.seed(task)), names, pair) for pair in pairs]
    return found | {"front": front, "front_charts": pictures}


def _progress(run: Run, task: Task, alone: bool) -> dict[str, Any]:
    line = measures.curve(run, task)
    axes = [axis for axis in charts.AXES if line.best[1:] and getattr(line, axis)[-1]][: 3 if alone else 1]
    late = abs(line.best[-1] - line.best[3 * (len(line.best) - 1) // 4]) if line.best else 0.0
    return {
        "charts": [charts.best({task.id: [line]}, axis) for axis in axes],
        "late_share": late / abs(line.best[-1] - line.best[0]) if late else 0.0,
        "tuner_share": measures.tuner_share([run.db.attempt(id) for id in run.db.lineage(run.best(task).id)]),
        "ancestry": facts.ancestry(run, task)[: None if alone else 20],
        "programs": facts.programs(run, task)[: None if alone else 30],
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
        section["charts"] = [charts.best(curves[id], axis) for axis in charts.AXES]
        section["found"] = _best_of_all(id, result)
    return {
        "title": manifest.title,
        "sections": sections,
        "begun": sum(len(arm["runs"]) for result in results.values() for arm in result["arms"].values()),
        "planned": len(manifest.cells),
        "legend": tables.legend(manifest.reference),
        "findings": tables.findings(results, manifest.reference),
    }


def _best_of_all(id: str, result: dict[str, Any]) -> dict[str, Any]:
    ends = [
        (score, name, Path(run))
        for name, arm in result["arms"].items()
        for score, run in zip(arm["figures"]["best_score"]["values"], arm["runs"], strict=True)
    ]
    _, arm, folder = max(ends) if result["direction"] == "max" else min(ends)
    with Run.open(folder) as run:
        ancestry = facts.ancestry(run, run.task(id))[:20]
        return _found(run, run.task(id)) | {"arm": arm, "run": folder.name, "ancestry": ancestry}


def _highlighted(text: str, language: str) -> Markup:
    try:
        lexer = find_lexer_class_by_name(language)()
    except ClassNotFound:
        lexer = TextLexer()
    return Markup(pygments.highlight(text, lexer, HtmlFormatter(cssclass="code")))


def _image(content: bytes) -> str:
    return f"data:image/{'png' if content.startswith(PNG) else 'svg+xml'};base64,{base64.b64encode(content).decode()}"

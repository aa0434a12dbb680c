"""ShinkaEvolve's folders: `initial.EXT`, and a script `evaluate.py` that writes its results as files."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from upslope.envs import blocks, files
from upslope.envs.errors import UserError
from upslope.envs.formats import folders, sandboxed
from upslope.envs.outcome import Outcome, Status
from upslope.envs.task import Task

DRIVER = sandboxed.DRIVER
EMPTY_PROGRAM = "pass\n"
SEEDS = [r"initial\.py", r"initial\.(?!ya?ml|json|md)\w+"]
SECONDS = 600.0


def recognises(folder: Path) -> bool:
    script = folder / "evaluate.py"
    return bool(folders.matching(folder, SEEDS)) and script.is_file() and b"results_dir" in script.read_bytes()


def load(folder: Path, params: Mapping[str, Any], data: list[str]) -> Task:
    program, statement = folders.choose(folder, "program", SEEDS, params), _statement(folder)
    return sandboxed.make_task(
        folder, "shinka", folder / "evaluate.py", program, statement, SECONDS, {"program": program}
    )


def evaluate(source: str, driver: Any, task: Task, seed_metrics: list[str] | None) -> dict[str, Any] | Outcome:
    arguments, wanted = ["--program_path", "{program}", "--results_dir", "{out}"], ["metrics.json", "correct.json"]
    report = driver.run_script(task.verifier, source, f"main{task.suffix}", arguments, wanted)
    metrics, verdict = (report.get(name) or {} for name in wanted)
    feedback = str(metrics.get("text_feedback") or "")
    if report.keys() & sandboxed.FAILURE_KEYS:
        return sandboxed.result(report, None)
    if not verdict.get("correct"):
        reason = verdict.get("error") or f"The evaluator did not call it correct. {report['output'][-500:]}"
        return Outcome(Status.INVALID, feedback=f"{reason}\n{feedback}".strip())
    public = metrics.get("public") or {}  # The private metrics must not reach a prompt.
    if isinstance(score := sandboxed.as_score(metrics, sandboxed.SCORE), str):
        return Outcome(Status.INVALID, feedback=f"{score}\n{feedback}".strip())
    return sandboxed.result(report, score, public, [feedback, *(f"{k}: {v}" for k, v in public.items())])


def _statement(folder: Path) -> str:
    """Find `task_sys_msg` in a launch script or a config file. The script is parsed, and never run."""
    for path in sorted(folder.glob("run*.py")):
        for name, text in _named_strings(files.read(path, _parse)):
            if name.lower().endswith("task_sys_msg") and text.strip():
                return text.strip()
    for path in sorted(folder.glob("*.y*ml")):
        with suppress(UserError, AttributeError):  # Not every YAML file is a config.
            if message := folders.read_yaml(path).get("evo_config", {}).get("task_sys_msg"):
                return str(message)
    return sandboxed.DEFAULT_STATEMENT


def _named_strings(tree: ast.Module) -> Iterator[tuple[str, str]]:
    """Each `name = "text"` in a script, whether it is an assignment or a keyword argument."""
    for node in ast.walk(tree):
        match node:
            case ast.Assign([ast.Name(str(name))], ast.Constant(str(text))):
                yield name, text
            case ast.keyword(str(name), ast.Constant(str(text))):
                yield name, text


def _parse(text: str) -> ast.Module:
    """Raise a syntax error as the `ValueError` that `files.read` reports."""
    try:
        return blocks.parse(text)
    except SyntaxError as error:
        raise ValueError(str(error)) from None

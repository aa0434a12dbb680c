"""ShinkaEvolve's folders: `initial.EXT`, and a script `evaluate.py` that writes its results as files."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from upslope.envs import blocks, files
from upslope.envs.errors import UserError
from upslope.envs.formats import folders, openevolve
from upslope.envs.task import Task

DRIVER = "evaluators.py"
SEEDS = [r"initial\.py", r"initial\.(?!ya?ml|json|md)\w+"]
SECONDS = 600.0


def recognises(folder: Path) -> bool:
    script = folder / "evaluate.py"
    return bool(folders.matching(folder, SEEDS)) and script.is_file() and b"results_dir" in script.read_bytes()


def load(folder: Path, params: Mapping[str, Any], data: list[str]) -> Task:
    program, statement = folders.choose(folder, "program", SEEDS, params), _statement(folder)
    return folders.task(folder, "shinka", folder / "evaluate.py", program, statement, SECONDS, {"program": program})


def evaluate(source: str, driver: Any, task: Task) -> dict[str, Any]:
    arguments, wanted = ["--program_path", "{program}", "--results_dir", "{out}"], ["metrics.json", "correct.json"]
    report = driver.run_script(task.verifier, source, f"main{task.suffix}", arguments, wanted)
    metrics, verdict = (report.get(name) or {} for name in wanted)
    feedback = str(metrics.get("text_feedback") or "")
    if report.keys() & folders.FAULTS:
        return folders.result(report, None)
    if not verdict.get("correct"):
        reason = verdict.get("error") or f"The evaluator did not call it correct. {report['output'][-500:]}"
        return {"status": "invalid", "feedback": f"{reason}\n{feedback}".strip()}
    public = metrics.get("public") or {}  # What is private must not reach a prompt.
    if isinstance(score := folders.as_score(metrics, openevolve.SCORE), str):
        return {"status": "invalid", "feedback": f"{score}\n{feedback}".strip()}
    return folders.result(report, score, public, [feedback, *(f"{k}: {v}" for k, v in public.items())])


def _statement(folder: Path) -> str:
    """`task_sys_msg`, from a launch script, which is read and not run, or from a config."""
    for path in sorted(folder.glob("run*.py")):
        for node in ast.walk(files.read(path, _tree)):
            match node:
                case ast.Assign([ast.Name(str(name))], ast.Constant(str(text))) | ast.keyword(
                    str(name), ast.Constant(str(text))
                ):
                    if name.lower().endswith("task_sys_msg") and text.strip():
                        return text.strip()
    for path in sorted(folder.glob("*.y*ml")):
        with suppress(UserError, AttributeError):  # Not every YAML file is a config.
            if message := folders.table(path).get("evo_config", {}).get("task_sys_msg"):
                return str(message)
    return openevolve.STATEMENT


def _tree(text: str) -> ast.Module:
    try:
        return blocks.parse(text)
    except SyntaxError as error:
        raise ValueError(str(error)) from None

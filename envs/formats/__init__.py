"""Other tools' task folders, read as they are. Each module loads one format, and holds its `evaluate`."""

import re
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from upslope.envs.outcome import Outcome
    from upslope.envs.task import Task

INSIDE = Path(__file__).resolve().with_name("inside")  # What runs in the sandbox, beside the candidate.


def formats() -> dict[str, ModuleType]:
    from upslope.envs.formats import algorithmic, openevolve, research, shinka

    return {"algorithmic": algorithmic, "research": research, "shinka": shinka, "openevolve": openevolve}


def format_of(folder: Path) -> ModuleType | None:
    return next((module for module in formats().values() if folder.is_dir() and module.recognises(folder)), None)


def load(folder: Path, params: Mapping[str, Any], data: list[str]) -> "Task":
    module = format_of(folder)
    assert module
    return module.load(folder, params, data)


def probe(task: "Task") -> str:
    """A program that does nothing, for a task without a seed."""
    return "int main() {}\n" if task.adapter == "algorithmic" else "pass\n"


def trouble(task: "Task", probed: "Outcome") -> str:
    """Why the probe's outcome points at the machine or the evaluator. Being refused is what the probe deserves."""
    own_fault = re.search("Permission denied|No module named|No such file", probed.feedback)
    sound = probed.status == "ok" or (not task.is_protected and probed.status in ("invalid", "error"))
    return f"{probed.status}: {probed.feedback}" if own_fault or not sound else ""

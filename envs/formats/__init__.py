"""Task formats: the ways in which a folder can describe a task.

protocol.py says what a format provides. native.py reads our own folders, and user.py wraps a format that a user wrote.
The modules in `ADAPTERS` read other tools' folders as they are, and so does harbor.py.
"""

import re
from pathlib import Path

from upslope.envs.errors import UserError, suggest
from upslope.envs.formats import algorithmic, harbor, native, openevolve, research, shinka, user
from upslope.envs.formats.protocol import Adapter, Format
from upslope.envs.outcome import Outcome, Status
from upslope.envs.task import BUILT_IN, Task

# They are tried in this order. OpenEvolve's comes last, because it also recognises some folders of the others.
ADAPTERS: dict[str, Adapter] = {
    "algorithmic": algorithmic,
    "research": research,
    "shinka": shinka,
    "openevolve": openevolve,
}


def named(name: str) -> Format:
    """The format for a built-in name, `module:name` or `file.py:name`."""
    if name in ADAPTERS:
        return ADAPTERS[name]
    if name == "harbor":
        return harbor
    if ":" not in name:
        raise UserError(
            f"There is no format '{name}'. {suggest(name, [*ADAPTERS, 'harbor'])} Name your own as FILE.py:NAME."
        )
    return user.UserFormat(name)


def format_of(folder: Path, chosen: Format | None = None) -> Format | None:
    """The format that reads a folder, if any does.

    A format that the user has chosen is asked first, and replaces the adapters. A folder that it does not recognise
    can still be a native task. It is never asked about a built-in task.
    """
    if not folder.is_dir():
        return None
    candidates: list[Format] = [harbor, native, *ADAPTERS.values()]  # Harbor has a task.toml of its own.
    if chosen is not None and not folder.resolve().is_relative_to(BUILT_IN.resolve()):
        candidates = [chosen, native]
    return next((each for each in candidates if each.recognises(folder)), None)


def probe(task: Task) -> str:
    """A program that does nothing. Scoring it shows whether a task that has no seed can run on this machine."""
    return ADAPTERS[task.adapter].EMPTY_PROGRAM if task.adapter else "pass\n"


def trouble(task: Task, probed: Outcome) -> str:
    """Describe the outcome of the probe if it shows a fault of the machine or the evaluator. Otherwise return ""."""
    lacks_something = re.search("Permission denied|No module named|No such file", probed.feedback)
    # An evaluator that loads the program is right to refuse one that defines nothing.
    expected = [Status.OK] if task.is_protected else [Status.OK, Status.INVALID, Status.ERROR]
    return f"{probed.status}: {probed.feedback}" if lacks_something or probed.status not in expected else ""

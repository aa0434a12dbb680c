"""Which files of its folder another tool's evaluator needs.

Such an evaluator shares a process with the candidate, so whatever it can read, a program can read and put into its
feedback. The folder may also hold API keys. So the seed is scored once with the folder open, and after that only the
files that were opened then can be read.
"""

import ast
import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import msgspec

from upslope.envs import blocks, files, formats
from upslope.envs.errors import UserError
from upslope.envs.outcome import Outcome
from upslope.envs.sandbox.program import Sandboxes
from upslope.envs.task import Task

MAX_FILES = 200_000
NOT_THE_TASKS = {"run.db", "pyvenv.cfg", "comparison.json"}  # A folder with one of these was made by a tool.


class Survey(msgspec.Struct):
    readable: list[str]
    depends: list[str]  # The files that scores depend on, by their path from the evaluator's folder.
    metrics: list[str]  # Those of the seed's metrics that are numbers.
    stamps: list[tuple[int, int]]  # The size and the time of each readable file. If one changes, it may need others.


def of(task: Task, sandboxes: Sandboxes, try_seed: Callable[[], tuple[list[str], Outcome]]) -> Survey:
    """Survey the folder, unless that was done before, and leave the sandboxes with what was found."""
    policy, (present, dotted) = sandboxes.light.policy, _contents(task)
    state = [version("upslope"), task, policy.mode, present]
    place = files.cache_folder() / "surveys" / hashlib.sha256(repr(state).encode(errors="replace")).hexdigest()[:24]
    sandboxes.change(listed=task.surroundings, hidden=[*policy.hidden, *dotted])
    with files.one_at_a_time(place):
        if not (survey := _kept_at(place)):
            around = [path for path in task.surroundings if path not in (*task.hidden, *dotted)]
            sandboxes.change(readable=around, traced=policy.mode == "confined")
            try:
                opened, outcome = try_seed()
            finally:
                sandboxes.change(readable=[], traced=False)
            survey = _summary(task, opened, outcome, [*task.hidden, *dotted])
            # A seed that failed may not have reached all the files.
            if outcome.score is not None or not (task.seed or formats.trouble(task, outcome)):
                files.write(place, msgspec.json.encode(survey))
    sandboxes.change(readable=[*task.needs, *survey.readable])
    return survey


def _kept_at(place: Path) -> Survey | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        survey = msgspec.json.decode(place.read_bytes(), type=Survey)
        return survey if survey.stamps == list(map(_stamp, survey.readable)) else None
    return None


def _summary(task: Task, opened: list[str], outcome: Outcome, hidden: list[str]) -> Survey:
    evaluator = Path(task.verifier)
    inside, closed = ({Path(path).resolve() for path in paths} for paths in (task.surroundings, hidden))
    used = {
        path
        for path in map(Path, opened)
        if path.is_file() and not inside.isdisjoint([path, *path.parents]) and closed.isdisjoint([path, *path.parents])
    }
    used |= _with_imports({evaluator, *(path for path in used if path.suffix == ".py")}, evaluator.parent)
    depends = [os.path.relpath(path, evaluator.parent) for path in used if path.suffix != ".pyc"]
    numbers = [
        name for name, value in outcome.metrics.items() if type(value) in (int, float) or name == "combined_score"
    ]
    readable = sorted(map(str, used))
    return Survey(readable, sorted(depends), numbers, list(map(_stamp, readable)))


def _with_imports(modules: set[Path], root: Path) -> set[Path]:
    """With the folder's modules that they import, also on a branch that the seed does not take."""
    found, waiting = set[Path](), list(modules)
    while waiting:
        if (module := waiting.pop()) not in found:
            found.add(module)
            for parts in _imported(module):
                for start in (root, module.parent):
                    packages = [start.joinpath(*parts[: n + 1]) for n in range(len(parts))]
                    candidates = [file for each in packages for file in (each.with_suffix(".py"), each / "__init__.py")]
                    waiting += filter(Path.is_file, candidates)
    return found


def _imported(module: Path) -> Iterator[list[str]]:
    with suppress(UserError, SyntaxError):
        for node in ast.walk(files.read(module, blocks.parse)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                package = getattr(node, "module", None) or ""
                yield from ([part for part in f"{package}.{alias.name}".split(".") if part] for alias in node.names)


def _contents(task: Task) -> tuple[list[str], list[str]]:
    """The task's files, and its hidden files and folders. Those are for the user's tools, such as `.env` and `.git`."""
    present, dotted = list[str](), list[str]()
    for root in dict.fromkeys([*task.folders, *filter(os.path.isdir, task.surroundings[:1])]):
        for place, folders, names in os.walk(root):
            if place != root and NOT_THE_TASKS.intersection(names):
                folders.clear()
                continue
            dotted += [os.path.join(place, name) for name in (*folders, *names) if name.startswith(".")]
            present += [os.path.join(place, name) for name in sorted(names) if not name.startswith(".")]
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__")))
            if len(present) > MAX_FILES:
                raise UserError(f"{root} holds more than {MAX_FILES:,} files. Give the task a folder of its own.")
    return present, dotted


def _stamp(path: str) -> tuple[int, int]:
    with suppress(OSError):
        return (found := os.stat(path)).st_size, found.st_mtime_ns
    return 0, 0

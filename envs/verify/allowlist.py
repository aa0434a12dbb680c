"""Finds the files that another tool's evaluator needs, so that the sandbox can close the rest of its folder.

Such an evaluator shares a process with the program. So whatever it can read, a program can read too and put into its
feedback, and the folder may hold API keys. We therefore score the seed once with the folder open, in a trial run.
After that, only the files that the trial run opened can be read.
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
from upslope.envs.formats.sandboxed import SCORE
from upslope.envs.outcome import Outcome
from upslope.envs.sandbox.launcher import Sandboxes
from upslope.envs.task import Task

MAX_FILES = 200_000
GENERATED_FOLDER_MARKS = {"run.db", "pyvenv.cfg", "comparison.json"}  # A folder with one of these is not the task's.


class Allowlist(msgspec.Struct):
    """What the trial run found out. It is kept in the user's cache folder."""

    readable: list[str]
    depends: list[str]  # The files that scores depend on, by their path from the evaluator's folder.
    metrics: list[str]  # The names of the seed's numeric metrics.
    stamps: list[tuple[int, int]]  # Each readable file's size and time. If one changes, other files may be needed.


def apply(task: Task, sandboxes: Sandboxes, trial_run: Callable[[], tuple[list[str], Outcome]]) -> Allowlist:
    """Find the task's allowlist, unless it is cached, and restrict the sandboxes to it.

    `trial_run` scores the seed, and returns the files that were opened along with the outcome.
    """
    policy = sandboxes.policy
    present, dotfiles = _contents(task)
    closed = [*task.hidden, *dotfiles]
    key = repr([version("upslope"), task, policy.mode, present]).encode(errors="replace")
    cached = files.cache_folder() / "allowlists" / hashlib.sha256(key).hexdigest()[:24]
    sandboxes.change(listed=task.surroundings, hidden=[*policy.hidden, *dotfiles])
    with files.one_at_a_time(cached):
        if not (allowlist := _read_if_current(cached)):
            everything = [path for path in task.surroundings if path not in closed]
            sandboxes.change(readable=everything, traced=policy.mode == "confined")
            try:
                opened, outcome = trial_run()
            finally:
                sandboxes.change(readable=[], traced=False)
            allowlist = _from_trial_run(task, opened, outcome, closed)
            # A seed that failed may not have reached all of the files, so its list is not cached.
            probe_went_well = not task.seed and not formats.trouble(task, outcome)
            if outcome.score is not None or probe_went_well:
                files.write(cached, msgspec.json.encode(allowlist))
    sandboxes.change(readable=[*task.needs, *allowlist.readable])
    return allowlist


def _read_if_current(cached: Path) -> Allowlist | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        allowlist = msgspec.json.decode(cached.read_bytes(), type=Allowlist)
        if allowlist.stamps == list(map(_stamp, allowlist.readable)):
            return allowlist
    return None


def _from_trial_run(task: Task, opened: list[str], outcome: Outcome, hidden: list[str]) -> Allowlist:
    evaluator = Path(task.verifier)
    inside = {Path(path).resolve() for path in task.surroundings}
    closed = {Path(path).resolve() for path in hidden}
    used = {
        path for path in map(Path, opened) if path.is_file() and _is_under(path, inside) and not _is_under(path, closed)
    }
    used |= _with_imports({evaluator, *(path for path in used if path.suffix == ".py")}, evaluator.parent)
    depends = [os.path.relpath(path, evaluator.parent) for path in used if path.suffix != ".pyc"]
    numbers = [name for name, value in outcome.metrics.items() if type(value) in (int, float) or name == SCORE]
    readable = sorted(map(str, used))
    return Allowlist(readable, sorted(depends), numbers, list(map(_stamp, readable)))


def _is_under(path: Path, roots: set[Path]) -> bool:
    return not roots.isdisjoint([path, *path.parents])


def _with_imports(modules: set[Path], root: Path) -> set[Path]:
    """Add the folder's modules that these import, even on a branch that the seed does not take."""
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
    """The dotted name of everything that a file imports, split at the dots."""
    with suppress(UserError, SyntaxError):
        for node in ast.walk(files.read(module, blocks.parse)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                package = getattr(node, "module", None) or ""
                for alias in node.names:
                    yield [part for part in f"{package}.{alias.name}".split(".") if part]


def _contents(task: Task) -> tuple[list[str], list[str]]:
    """List the task's ordinary files, and apart from them its dotfiles, such as `.env` and `.git`."""
    present, dotfiles = list[str](), list[str]()
    for root in dict.fromkeys([*task.folders, *filter(os.path.isdir, task.surroundings[:1])]):
        for place, folders, names in os.walk(root):
            if place != root and GENERATED_FOLDER_MARKS.intersection(names):
                folders.clear()
                continue
            dotfiles += [os.path.join(place, name) for name in (*folders, *names) if name.startswith(".")]
            present += [os.path.join(place, name) for name in sorted(names) if not name.startswith(".")]
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__")))
            if len(present) > MAX_FILES:
                raise UserError(f"{root} holds more than {MAX_FILES:,} files. Give the task a folder of its own.")
    return present, dotfiles


def _stamp(path: str) -> tuple[int, int]:
    with suppress(OSError):
        return (found := os.stat(path)).st_size, found.st_mtime_ns
    return 0, 0

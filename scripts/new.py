"""Write a task folder: a working example to change into your own problem, or a task for a repository of yours."""

import argparse
import json
import shlex
from pathlib import Path
from typing import Any

from upslope.envs import files, fileset
from upslope.envs.errors import UserError
from upslope.envs.loading import built_in_ids, load_task
from upslope.envs.outcome import Outcome
from upslope.envs.repository import checkout
from upslope.envs.task import BUILT_IN, Repository, Task
from upslope.envs.verify.pool import VerifierPool
from upslope.flags import add_settings
from upslope.terminal import Answer, say

FILES = ("task.toml", "seed.py", "evaluate.py")
FOR_A_REPOSITORY = ("edit", "build", "test", "time", "measure", "direction", "any_output", "include")
FASTER = (
    "Make this code faster without changing what it does. The score is how many times as fast as the original "
    "`{command}` runs. The tests must still pass."
)
BETTER = "Improve this code. The score is the number that `{command}` prints. The tests must still pass."
SILENT = "Warning: `{}` prints nothing, so only the tests stop a change from skipping its work. Have it print a result."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="NAME", type=Path, help="the folder to make")
    group = parser.add_argument_group("for a repository")
    group.add_argument("--repo", metavar="PATH", type=Path, help="its folder, which is never written to")
    group.add_argument("--edit", metavar="GLOB", nargs="+", action="extend", help="the files that may change")
    group.add_argument("--build", metavar="CMD", help="builds it (default: cargo or make, where it has their file)")
    group.add_argument("--test", metavar="CMD", help="must succeed for every change")
    scores = group.add_mutually_exclusive_group()
    scores.add_argument("--time", metavar="CMD", help="the command to speed up")
    scores.add_argument("--measure", metavar="CMD", help="prints the score on its last line")
    group.add_argument("--direction", choices=["max", "min"], type=str.lower, help="which is better, for --measure")
    group.add_argument("--any-output", action="store_true", help="let the timed command's output change")
    group.add_argument("--include", metavar="GLOB", nargs="+", action="extend", help="needed files that Git ignores")
    add_settings(group, ["sandbox"])


def run(args: argparse.Namespace) -> Answer:
    folder = args.folder
    if str(folder) in built_in_ids():
        raise UserError(f"{folder} is the name of a built-in task. Choose another.")
    for name in FILES:
        if (folder / name).exists():
            raise UserError(f"{folder / name} exists already. Choose another name.")
    if args.repo:
        return _for_repository(args)
    for name in (name for name in FOR_A_REPOSITORY if getattr(args, name)):
        raise UserError(f"--{name.replace('_', '-')} has no effect without --repo.")
    for name in FILES:
        files.write(folder / name, (BUILT_IN.with_name("template") / name).read_bytes())
    steps = "".join(f"\n  upslope {command} {shlex.quote(str(folder))}" for command in ("check", "train --task"))
    return Answer(
        {"folder": str(folder), "files": FILES}, f"Wrote {', '.join(FILES)} in {folder}. Edit them, then:{steps}"
    )


def _for_repository(args: argparse.Namespace) -> Answer:
    """The original is tried at once. If it fails nothing is left, so that the command can be mended and repeated."""
    folder, is_new = args.folder, not args.folder.exists()
    files.write(folder / "task.toml", _task_toml(args))
    try:
        task = load_task(str(folder.resolve()))
        say("Building, testing and running a copy of the repository.")
        with VerifierPool(task, getattr(args, "sandbox", "confined"), workers=1) as verifier:
            outcome, is_silent = verifier.score(task.seed), verifier.ask("prints_nothing")
        if outcome.score is None:
            raise UserError(f"The repository gets `{outcome.status}` before any change. {outcome.feedback}")
    except BaseException:
        (folder / "task.toml").unlink()
        if is_new:
            folder.rmdir()
        raise
    warnings = [*task.remarks, *([SILENT.format(args.time)] if is_silent and args.time else [])]
    data = {"folder": str(folder), "files": ["task.toml"], "editable": list(task.files), "warnings": warnings}
    return Answer(data | {"score": outcome.score}, "\n".join([*warnings, _closing(folder, task, outcome)]))


def _task_toml(args: argparse.Namespace) -> str:
    for flag, is_given in {
        "--edit": args.edit,
        "--test": args.test,
        "--time or --measure": args.time or args.measure,
    }.items():
        if not is_given:
            raise UserError(f"A task for a repository needs {flag}.")
    if bool(args.measure) != bool(args.direction) or (args.measure and args.any_output):
        raise UserError("--measure needs --direction, and --time takes none. --any-output is for --time alone.")
    root = args.repo.expanduser().resolve()
    table: dict[str, Any] = {"path": str(root)} | {name: getattr(args, name) for name in FOR_A_REPOSITORY}
    direction = table.pop("direction") or "max"
    table = {name: value for name, value in table.items() if value}
    if args.build is None:
        repository = files.convert(table, Repository, "Options")
        editable = checkout.editable(repository, checkout.files_in(repository, args.folder.resolve()))
        table |= _usual_build(root, set(map(fileset.language_of, editable)))
    statement = (FASTER if args.time else BETTER).format(command=args.time or args.measure)
    lines = [*_assignments({"statement": statement, "direction": direction}), "", "[repository]", *_assignments(table)]
    return "\n".join(lines) + "\n"


def _usual_build(root: Path, languages: set[str]) -> dict[str, str]:
    """Without a build, a command such as `cargo run` would be timed while it compiles."""
    if "rust" in languages and (root / "Cargo.toml").exists():
        return {"build": "cargo build --release"}
    has_makefile = any((root / name).exists() for name in ("Makefile", "makefile", "GNUmakefile"))
    return {"build": "make"} if languages & {"c", "cpp"} and has_makefile else {}


def _assignments(table: dict[str, Any]) -> list[str]:
    return [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in table.items()]


def _closing(folder: Path, task: Task, outcome: Outcome) -> str:
    assert task.spec.repository
    names, build = list(task.files), task.spec.repository.build
    listed = ", ".join(names[:8]) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")
    lines = [f"Wrote {folder / 'task.toml'}. These files may change: {listed}."]
    lines += [f"Each change is built with `{build}`."] if build else []
    lines += [] if task.is_timed else [f"The original scores {outcome.score!r}."]
    search = f"To search:\n  upslope search --task {shlex.quote(str(folder))} --endpoint URL"
    return "\n".join(filter(None, [*lines, outcome.feedback, search]))

"""What someone else needs to score an export again, and to repeat its run: the tasks and the settings."""

import json
import os
import re
import shutil
from pathlib import Path

import yaml

from upslope.envs import files
from upslope.envs.repository import checkout
from upslope.envs.task import BUILT_IN, Task
from upslope.rl import options, registry
from upslope.rl.config import as_settings
from upslope.rl.runs.run import CONFIG, Run
from upslope.rl.runs.tracking import PRIVATE_SETTINGS

FOLDER = "rescore"
DESCRIBING = re.compile(
    r"task\.toml|config\.ya?ml|readme|(statement|instruction)\.\w+|(seed|initial)[\w.]*|.*\.py", re.I
)
KEY = re.compile(r"^.*\bapi_key\b.*\n?", re.MULTILINE)  # Other tools keep these in their configs.


def task_name(task: Task, out: Path, start: Path) -> str:
    """What a command that is run in `start` calls the exported task."""
    if task.is_built_in:
        return task.id
    return os.path.relpath(_place(task, out / FOLDER) if not task.has_user_format else task.name, start)


def data_names(run: Run, out: Path, start: Path) -> list[str]:
    return [
        os.path.relpath(out / FOLDER / "data" / str(n) / Path(path).name, start)
        for n, path in enumerate(run.config.data)
    ]


def write(run: Run, folder: Path, out: Path, with_data: bool) -> None:
    """`folder` will become `out / FOLDER`. The settings' paths start from `out`."""
    for task in run.tasks:
        if not task.is_built_in and not task.has_user_format and Path(task.name).is_dir():
            _copy_task(run, task, _place(task, folder), with_data)
    for path, name in zip(run.config.data, data_names(run, out, out / FOLDER), strict=True) if with_data else ():
        (folder / name).parent.mkdir(parents=True)
        (shutil.copytree if os.path.isdir(path) else shutil.copyfile)(path, folder / name)
    settings = {name: value for name, value in as_settings(run.config).items() if name not in PRIVATE_SETTINGS}
    for name in ("model", "code_model", "checkpoint", "from", "words"):
        settings[name] = relative(settings[name], out)
    for kind in options.PLUGINS:  # A plug-in's file is looked for beside the settings first.
        settings[kind] = (
            relative(settings[kind], out / FOLDER) if registry.is_custom(settings[kind]) else settings[kind]
        )
    settings |= {"task": [task_name(task, out, out) for task in run.tasks], "data": data_names(run, out, out)}
    files.write(folder / CONFIG, yaml.safe_dump(settings, sort_keys=False))


def relative(name: str | None, start: Path) -> str | None:
    return os.path.relpath(name, start) if name and os.path.isabs(name) else name


def _place(task: Task, folder: Path) -> Path:
    return folder / "tasks" / Path(task.name).name


def _copy_task(run: Run, task: Task, place: Path, with_data: bool) -> None:
    """The files that describe the task, and those that its verifier was seen to use. Notes and runs stay behind."""
    used = run.db.fact("identities", dict[str, dict[str, object]])[task.id]["verifier"]
    assert isinstance(used, dict)
    wanted = {Path(os.path.normpath(Path(task.verifier).parent / name)) for name in used} | {Path(task.verifier)}
    wanted |= {file for path in map(Path, task.spec.grants.read) for file in (path, *path.rglob("*"))}
    private = [Path(path) for path in run.config.data]
    for number, root in enumerate(each for each in map(Path, task.folders) if not each.is_relative_to(BUILT_IN)):
        own = {path for path in root.iterdir() if DESCRIBING.fullmatch(path.name) or path.name in task.spec.exports}
        for path in filter(Path.is_file, own | {path for path in wanted if path.is_relative_to(root)}):
            inner = path.relative_to(root)
            if not any(part.startswith(".") for part in inner.parts) and not any(map(path.is_relative_to, private)):
                files.write(place / ("base/" * number) / inner, _portable(path, task))
    if (repository := task.spec.repository) and task.is_own_repository and with_data:
        for name in checkout.files_in(repository, Path(task.name)):
            (target := place / "repository" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(Path(repository.path, name), target, follow_symlinks=False)
        for name, text in task.files.items():  # The patch may have been applied since.
            files.write(place / "repository" / name, text)


def _portable(path: Path, task: Task) -> bytes:
    if path.name != "task.toml" and path.suffix not in (".yaml", ".yml"):
        return path.read_bytes()
    text = files.read(path)
    if path.name != "task.toml":
        return KEY.sub("", text).encode() if task.adapter and KEY.search(text) else path.read_bytes()
    if task.is_own_repository:
        return re.sub(r"(?m)^path\s*=.*", 'path = "repository"', text).encode()

    def base(found: re.Match[str]) -> str:
        return (
            found[0]
            if (BUILT_IN / found[1] / "task.toml").is_file() and "/" not in found[1]
            else f"extends = {json.dumps('base')}"
        )

    return re.sub(r"""(?m)^extends\s*=\s*["'](.*)["']""", base, text).encode()

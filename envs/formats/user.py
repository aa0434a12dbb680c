"""Task formats that users write. The simplest is one function:

    def format(folder):
        if not (folder / "problem.md").exists():
            return None
        return build_task(
            folder,
            statement=(folder / "problem.md").read_text(),
            direction="max",
            seed=(folder / "start.py").read_text(),
            verifier=Path(__file__).with_name("evaluate.py"),
        )

The `Task` that it returns is all that scoring and a stored run need, so neither ever imports the format.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from upslope.envs import fileset, plugins
from upslope.envs.errors import UserError
from upslope.envs.formats import native
from upslope.envs.formats.protocol import Format
from upslope.envs.task import Task, checked_seed


def build_task(
    folder: Path | str,
    *,
    statement: str,
    direction: Literal["max", "min"],
    seed: str,
    verifier: Path | str,
    id: str | None = None,
    data: Sequence[Path | str] = (),
    **spec: Any,
) -> Task:
    """Describe a folder as a task that is scored like a native one, so that no program can forge its score.

    `seed` is the text of the first program. `verifier` is a file that defines `evaluate(program)`, as a native
    task's evaluate.py does, and many folders may share one. `data` names files for its `load_instances`. Relative paths
    start from `folder`, whose name is also the default `id`.

    Any other key of task.toml can be given too, such as `params={"n": 12}` or `limits={"seconds": 5}`.
    """
    folder = Path(folder).resolve()
    where = f"The task for {folder}"
    if not isinstance(seed, str):
        raise UserError(f"{where}: `seed` must be the text of a program, not {seed!r:.60}.")
    if isinstance(data, str | Path):
        data = [data]
    verifier_file, *data_files = [(folder / Path(path).expanduser()).resolve() for path in (verifier, *data)]
    for path in (verifier_file, *data_files):
        if not path.is_file():
            raise UserError(f"{where}: there is no file {path}.")
    if verifier_file.suffix != ".py":
        raise UserError(f"{where}: the verifier must be a .py file, not {verifier_file.name}.")
    folders = list(dict.fromkeys([folder, verifier_file.parent]))
    return Task(
        id or folder.name,
        native.make_spec({"statement": statement, "direction": direction, **spec}, folders, where),
        checked_seed(seed, f"The seed for {folder}"),
        str(verifier_file),
        list(map(str, folders)),
        list(map(str, data_files)),
        suffix=fileset.suffix_of(str(spec.get("language", "python"))),
    )


class FunctionFormat:
    """Makes a `Format` of `format(folder)`, which returns a task, or None for a folder that is not one of its own."""

    def __init__(self, function: Callable[[Path], Any]) -> None:
        self.function = function

    def recognises(self, folder: Path) -> bool:
        try:
            return self.function(folder) is not None
        except (Exception, SystemExit):
            return True  # `load` then fails too and says why, so one broken problem does not hide the rest of a suite.

    def load(self, folder: Path, params: Mapping[str, Any], data: list[str]) -> Any:
        task = self.function(folder)
        if data and isinstance(task, Task) and not task.adapter:
            return replace(task, data=data)  # As in a native task, `--data` goes to the verifier's `load_instances`.
        return task


class UserFormat:
    """A user's function, class or object as a `Format`. Any mistake in it becomes one message that names it."""

    def __init__(self, name: str) -> None:
        self.label = f"The format {name}"
        plugin = plugins.load("format", name)
        if inspect.isclass(plugin):
            plugins.check_signature(self.label, plugin, [])
            with plugins.blamed(f"{self.label} could not be made"):
                plugin = plugin()
        self.format: Format
        if isinstance(plugin, Format):
            plugins.check_signature(f"`recognises` of {name}", plugin.recognises, ["folder"])
            plugins.check_signature(f"`load` of {name}", plugin.load, ["folder", "params", "data"])
            self.format = plugin
        elif callable(plugin):
            plugins.check_signature(self.label, plugin, ["folder"])
            self.format = FunctionFormat(plugin)
        else:
            raise UserError(
                f"{self.label} must be a function of a folder, or have the methods `recognises` and `load`."
            )

    def recognises(self, folder: Path) -> bool:
        with plugins.blamed(f"{self.label} failed on {folder}"):
            return bool(self.format.recognises(folder))

    def load(self, folder: Path, params: Mapping[str, Any], data: list[str]) -> Task:
        with plugins.blamed(f"{self.label} failed on {folder}"):
            task = self.format.load(folder, params, data)
        if not isinstance(task, Task):
            raise UserError(
                f"{self.label} must return a task from `upslope.api.build_task`, but for {folder} it returned "
                f"{task!r:.60}."
            )
        try:  # A run stores its tasks as JSON, and must be able to read them back.
            task = msgspec.json.decode(msgspec.json.encode(task), type=Task)
        except (TypeError, ValueError, msgspec.MsgspecError) as error:
            raise UserError(f"{self.label} returned a task for {folder} that cannot be stored: {error}.") from None
        if task.id in ("", ".", "..") or "/" in task.id:  # Runs and exports name folders after their tasks.
            raise UserError(f"{self.label} gave {folder} the id '{task.id}', which cannot be the name of a folder.")
        # A task is loaded again from its first folder, so that must be the one that the format was asked about.
        return replace(task, folders=list(dict.fromkeys([str(folder), *task.folders])))

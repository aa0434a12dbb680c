"""Our own task folders, which hold task.toml, seed.py and evaluate.py. The built-in tasks are such folders."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from upslope.envs import files, fileset
from upslope.envs.errors import UserError, suggest
from upslope.envs.formats import repository
from upslope.envs.task import BUILT_IN, Spec, Task, built_in_ids, read_seed


def recognises(folder: Path) -> bool:
    return (folder / "task.toml").is_file()


def load(folder: Path, params: Mapping[str, Any], data: list[str]) -> Task:
    table, folders = _read_table(folder, [])
    where = str(folder / "task.toml")
    if "repository" in table:
        return repository.load(folder, make_spec(repository.with_defaults(table), folders, where))
    first_seed = _find_seed(folders)
    spec = make_spec({"language": fileset.language_of(first_seed.name)} | table, folders, where)
    verifier, suffix = find_file("evaluate.py", folders), first_seed.suffix
    seed, *more_seeds = map(read_seed, [first_seed, *sorted(first_seed.parent.glob(f"seed_*{suffix}"))])
    return Task(folder.name, spec, seed, str(verifier), list(map(str, folders)), data, more_seeds, suffix=suffix)


def make_spec(table: Mapping[str, Any], folders: list[Path], where: str) -> Spec:
    """Check the content of a task.toml, and find the files that it grants. `where` begins any error message."""
    spec = files.convert(table, Spec, where)
    readable = [str(find_file(os.path.expanduser(path), folders).resolve()) for path in spec.grants.read]
    commands = spec.grants.commands or spec.language != "python"
    return replace(spec, grants=replace(spec.grants, read=readable, commands=commands))


def find_file(name: str, folders: list[Path]) -> Path:
    """Look for a file in a task's own folder, and then in those that it extends."""
    for folder in folders:
        if (folder / name).exists():
            return folder / name
    raise UserError(f"The task folder {folders[0]} has no {name}.")


def _find_seed(folders: list[Path]) -> Path:
    """seed.py, or else a seed in another language. An editor's backup is none."""
    for folder in folders:
        found = [path for path in sorted(folder.glob("seed.*")) if path.stem == "seed" and path.suffix[1:].isalnum()]
        if folder / "seed.py" in found:
            return folder / "seed.py"
        if len(found := [path for path in found if path.suffix not in (".bak", ".orig", ".o")]) > 1:
            raise UserError(f"The task folder {folder} has several seeds: {found[0].name} and {found[1].name}.")
        if found:
            return found[0]
    return find_file("seed.py", folders)


def _read_table(folder: Path, seen: list[Path]) -> tuple[dict[str, Any], list[Path]]:
    """A folder's task.toml merged over those that it extends, and all of their folders, the nearest first."""
    if folder in seen:
        raise UserError(f"{folder / 'task.toml'} extends itself.")
    table = files.read(folder / "task.toml", tomllib.loads)
    if not isinstance(table.get("extends"), str):
        return table, [*seen, folder]
    merged, folders = _read_table(_base_folder(table["extends"], folder), [*seen, folder])
    merged.pop("known", None)
    if (folder / "seed.py").exists():
        merged.pop("resume", None)  # It belongs to the seed that this folder replaces.
    for key, value in table.items():
        both_are_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if both_are_tables else value
    return merged, folders


def _base_folder(name: str, folder: Path) -> Path:
    if name in built_in_ids():
        return BUILT_IN / name
    base = (folder / Path(name).expanduser()).resolve()
    if not recognises(base):
        raise UserError(
            f"{folder / 'task.toml'} extends '{name}', which is no built-in task and no folder with a task.toml. "
            f"{suggest(name, built_in_ids())}"
        )
    return base

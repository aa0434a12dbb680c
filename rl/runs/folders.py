"""Writing into folders that may also hold the user's own files. An export replaces or removes only what it wrote."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from upslope.envs import files
from upslope.envs.errors import UserError

RESULT, SOLUTION, MARK = "result.json", "solution.json", ".upslope-export"
NOT_OURS = "{} exists and is not from an earlier export, or has been changed since. Choose another --out."


def write_result(folder: Path, result: dict[str, Any], contents: Mapping[str, bytes], insist: bool = False) -> None:
    """Write files, and a result.json that lists them. With `insist`, a user's file in the way is renamed."""
    earlier = _written_before(folder)
    for name, content in {RESULT: None, **contents}.items():
        if (
            name not in earlier
            and (path := folder / name).exists()
            and not (path.is_file() and path.read_bytes() == content)
        ):
            if not insist:
                raise UserError(NOT_OURS.format(path))
            files.set_aside(path)
    result["files"] = list(contents)
    result["sha256"] = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    for name, content in contents.items():
        files.write(folder / name, content)
    for name in earlier - {RESULT, *contents}:
        (folder / name).unlink()
    files.write_json(folder / RESULT, result)


def read_result(folder: Path) -> dict[str, Any]:
    """A folder's result.json, or an empty dict unless we wrote it."""
    with suppress(OSError, ValueError):
        if isinstance(result := json.loads((folder / RESULT).read_bytes()), dict) and "lineage" in result:
            return result
    return {}


def _written_before(folder: Path) -> set[str]:
    if not (result := read_result(folder)):
        return set()
    if "sha256" in result:
        names = [name for name, digest in result["sha256"].items() if files.digest(folder / name) == digest]
    else:  # An export of an earlier release has no digests, and does not list its solution.
        names = list(result.get("files", ["program.py"]))
        with suppress(OSError, ValueError, AttributeError):
            names += [SOLUTION] if json.loads((folder / SOLUTION).read_bytes()).get("task") == result["task"] else []
    return {RESULT, *(name for name in names if Path(name).name == name and (folder / name).is_file())}


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Give an empty folder to fill. It takes the place of an earlier export only once it is complete."""
    if folder.exists() and not (folder / MARK).exists():
        raise UserError(NOT_OURS.format(folder))
    with files.beside(folder) as partial:
        yield partial
        new = {str(path.relative_to(partial)): files.digest(path) for path in partial.rglob("*") if path.is_file()}
        files.write_json(partial / MARK, new)
        if not folder.exists():
            partial.rename(folder)
            return
        marked = files.read(folder / MARK, json.loads)  # In an export of an earlier release, this is a list of names.
        present = {str(path.relative_to(folder)) for path in folder.rglob("*")}
        ours = {
            name
            for name in present & {*marked}
            if isinstance(marked, list) or files.digest(folder / name) == marked[name]
        }
        for name in sorted((present - ours) & new.keys()):
            raise UserError(NOT_OURS.format(folder / name))
        for name in ours:
            (folder / name).unlink()
        shutil.copytree(partial, folder, dirs_exist_ok=True, copy_function=os.replace)

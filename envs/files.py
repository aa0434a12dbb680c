"""Reads users' files with clear error messages, and writes our own so that they survive a crash."""

import fcntl
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from upslope.envs.errors import UserError, suggest

MAX_FILE_BYTES = 64 << 20


def read(path: Path, parse: Callable[[str], Any] = str) -> Any:
    """Parse a user's text file. Whatever is wrong with it becomes one message that names it."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 20} MB")
        return parse(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"Cannot read {path}: it is not UTF-8 text.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def yaml_table(text: str) -> dict[str, Any]:
    import yaml

    try:
        table = yaml.safe_load(text) or {}
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).replace('in "<unicode string>", ', "at ").split())) from None
    if not isinstance(table, dict):
        raise ValueError("it must hold lines of the form `key: value`")
    return table


def convert[T](data: Any, schema: type[T], where: str) -> T:
    """Check `data` against a typed schema. Numbers may be text, as they are in flags and in YAML's `1e-4`."""
    try:
        return msgspec.convert(data, schema, strict=False)
    except msgspec.ValidationError as error:
        structs = msgspec.json.schema(schema).get("$defs", {}).values()
        fields = {name: field for struct in structs for name, field in struct.get("properties", {}).items()}
        if key := re.search(r"unknown field `(.*?)`", str(error)):
            raise UserError(f"{where}: unknown key '{key[1]}'. {suggest(key[1], fields)}") from None
        if choice := re.search(r"Invalid enum value '(.*)' - at `\$\.(\w+)`", str(error)):
            options = [
                option
                for kind in fields[choice[2]].get("anyOf", [fields[choice[2]]])
                for option in kind.get("enum", [])
            ]
            raise UserError(f"{where}: unknown {choice[2]} '{choice[1]}'. {suggest(choice[1], options)}") from None
        raise UserError(f"{where}: {str(error).replace('`$.', '`')}") from None


def write(path: Path, content: str | bytes) -> None:
    """Replace a file atomically. A reader sees the old content or the new, even after a crash."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise


def unused(path: Path) -> Path:
    """The first of `PATH-1`, `PATH-2` and so on that does not exist."""
    numbered = (path.with_name(f"{path.name}-{n}") for n in count(1))
    return next(each for each in numbered if not os.path.lexists(each))


def set_aside(path: Path) -> None:
    """Rename whatever is at `path`, to make room for a file of ours without deleting anything."""
    if os.path.lexists(path):
        path.rename(unused(path.with_name(f"{path.name}.kept")))


def sync(folder: Path) -> None:
    """Make the renames in a folder survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_json(path: Path, value: Any) -> None:
    write(path, json.dumps(value, indent=2) + "\n")


def digest(path: Path) -> str | None:
    """The SHA-256 of a file, or None where there is no such file."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "upslope")


@contextmanager
def one_at_a_time(path: Path) -> Iterator[None]:
    """Hold a lock for `path`, so that only one process at a time makes that file or folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f".{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def made_once(folder: Path) -> Iterator[Path | None]:
    """Yield an empty folder to fill, which is then renamed to `folder`. Yield None if `folder` exists already."""
    with one_at_a_time(folder):
        if folder.exists():
            yield None
            return
        with beside(folder) as partial:
            yield partial
            partial.rename(folder)


@contextmanager
def beside(folder: Path, name: str = "") -> Iterator[Path]:
    """Yield an empty, hidden folder in which to prepare `folder`. Whatever is left of it is removed afterwards."""
    partial = folder.with_name(name or f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        partial.mkdir(parents=True)
        yield partial
    finally:
        shutil.rmtree(partial, ignore_errors=True)

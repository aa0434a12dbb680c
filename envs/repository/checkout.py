"""Reads the user's checkout, which is never written to."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from upslope.envs import blocks
from upslope.envs.errors import UserError
from upslope.envs.task import Repository

MAX_FILES, MAX_EDITABLE_BYTES = 200_000, 4 << 20
GENERATED = {"pyvenv.cfg", "CACHEDIR.TAG", "run.db"}  # A folder with one of these is an environment, a cache or a run.
# Whatever a candidate can read it can print, and what it prints may reach a prompt.
LEFT_OUT = re.compile(r"(^|/)(\.env(\.[^/]*|rc)?|\.(netrc|npmrc|pypirc))$|(^|/)(node_modules|__pycache__)/")
CHECKING = re.compile(
    r"(^|/)(tests?|__tests__|bench(es|marks?)?)/"
    r"|(^|/)(tests?|conftest|bench(marks?)?)([_-][^/]*)?\.\w+$|[_.-](tests?|spec|bench(mark)?)\.\w+$",
    re.IGNORECASE,
)


def files_in(repository: Repository, task_folder: Path) -> list[str]:
    """The files of the private copy: those that Git does not ignore, and those that `include` names."""
    root = Path(repository.path)
    if not root.is_dir():
        raise UserError(f"There is no repository at {root}.")
    names = _listed(root)
    skipped = [name.removesuffix(mark) for name in names if "/" in name and (mark := PurePath(name).name) in GENERATED]
    skipped += [f"{os.path.relpath(task_folder, root)}/"]
    kept = {name for name in names if not name.startswith(tuple(skipped)) and not LEFT_OUT.search(name)}
    for pattern in repository.include:
        found = [each for path in root.glob(_relative(pattern, root)) for each in (path, *path.rglob("*"))]
        if not found:
            raise UserError(f"`include` names '{pattern}', which matches nothing in {root}.")
        kept |= {str(path.relative_to(root)) for path in found if path.is_file()}
    return sorted(kept)


def checking_files(repository: Repository, names: Sequence[str]) -> list[str]:
    """The tests and the benchmark: files that are named like them, or that their commands name."""
    words = re.findall(r"[^\s'\"=<>|;&()]+", f"{repository.test} {repository.command}")
    named = {os.path.normpath(word) for word in words} | {f"{word.replace('.', '/')}.py" for word in words}
    return [name for name in names if CHECKING.search(name) or name in named]


def editable(repository: Repository, names: Sequence[str]) -> dict[str, str]:
    """The files under `edit`, with their texts. A file that a command names is editable only if it is spelt out."""
    root, checking, chosen = Path(repository.path), set(checking_files(repository, names)), set[str]()
    for pattern in (_relative(each, root) for each in repository.edit):
        matcher = re.compile(_as_regex(pattern))
        matches = [name for name in names if matcher.fullmatch(name) and not (root / name).is_symlink()]
        if not matches:
            raise UserError(f"'{pattern}' matches no file in {root}, apart from any that Git ignores.")
        allowed = [name for name in matches if name not in checking or (name == pattern and not CHECKING.search(name))]
        if not allowed:
            raise UserError(f"'{pattern}' matches only tests and benchmarks, such as {matches[0]}. Those never change.")
        chosen.update(allowed)
    if sum((root / name).stat().st_size for name in chosen) > MAX_EDITABLE_BYTES:
        raise UserError(f"The files to edit hold more than {MAX_EDITABLE_BYTES >> 20} MB. Name fewer.")
    return {name: text_of(root / name) for name in sorted(chosen)}


def libraries(root: Path) -> list[Path]:
    """The checkout's virtual environments and packages. They are large and never change, so they are only linked."""
    return [
        path for path in sorted(root.iterdir()) if os.path.isfile(path / "pyvenv.cfg") or path.name == "node_modules"
    ]


def _listed(root: Path) -> list[str]:
    command = ["git", "-C", str(root), "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    done = subprocess.run(command, capture_output=True) if shutil.which("git") else None
    if (not done or done.returncode) and any((each / ".git").exists() for each in (root, *root.parents)):
        cause = done.stderr.decode(errors="replace").partition("\n")[0] if done else "it is not installed"
        raise UserError(f"Git has to say which files of {root} are ignored, and cannot: {cause}.")
    listing = done.stdout if done else b""
    found: list[str] = []
    for name in map(os.fsdecode, listing.split(b"\0")[:-1]) if listing else _walked(root):
        if os.path.islink(path := f"{root}/{name}") or os.path.isfile(path):
            found.append(name)
        elif os.path.isdir(path) and os.path.exists(f"{path}/.git"):  # A submodule.
            found += [os.path.join(name, inner) for inner in _listed(Path(path))]
        if len(found) > MAX_FILES:
            raise UserError(f"{root} holds more than {MAX_FILES:,} files. Name a smaller part of it.")
    return found


def _walked(root: Path) -> Iterator[str]:
    """For a folder that Git does not know. Hidden folders hold the settings and state of tools."""
    for place, folders, names in root.walk():
        is_generated = place != root and not GENERATED.isdisjoint(names)
        folders[:] = [name for name in folders if not (is_generated or name[0] == "." or name == "node_modules")]
        yield from (str((place / name).relative_to(root)) for name in names if not is_generated)


def _relative(pattern: str, root: Path) -> str:
    return os.path.relpath(root / os.path.expanduser(pattern.replace("\\", "/")), root)


def _as_regex(pattern: str) -> str:
    """`*` stays within a folder and `**` does not. A folder stands for all that is in it."""
    parts = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    pieces = re.findall(r"\*\*/?|\[\w[\w-]*\]|.", pattern)
    regex = "".join(parts.get(each, each if len(each) > 1 else re.escape(each)) for each in pieces)
    return ".*" if pattern == "." else f"{re.escape(pattern)}(/.*)?|{regex}"


def text_of(path: Path) -> str:
    try:
        blocks.split(text := path.read_bytes().decode())
    except UnicodeDecodeError:
        raise UserError(f"{path} cannot be edited, as it is not UTF-8 text. Name the files more narrowly.") from None
    except ValueError as error:
        raise UserError(f"{path}: {error}.") from None
    return text

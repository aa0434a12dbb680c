"""A program as a set of files.

Most tasks have one file, and a program's source is that file's text. A repository has several, so there the source is
a patch against the task's original files. That keeps the database small, and `git apply` reads it as it is.
"""

import difflib
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath

from upslope.envs.blocks import lines_of
from upslope.envs.task import Task

Files = dict[str, str]  # Texts by their paths.
UNCHANGED = "Changes to the repository, for `git apply`.\n"  # Every patch begins so. Alone, this is the seed.
NO_NEWLINE = "\\ No newline at end of file\n"
HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@")
LANGUAGES = {".py": "python", ".rs": "rust", ".cpp": "cpp", ".jl": "julia", ".js": "javascript", ".txt": "text"}
LANGUAGES |= dict.fromkeys([".cc", ".cxx", ".hh", ".hpp"], "cpp") | {".c": "c", ".h": "c", ".ts": "typescript"}


def language_of(path: str) -> str:
    suffix = PurePath(path).suffix.lower()
    return LANGUAGES.get(suffix, suffix[1:] or "text")


def suffix_of(language: str) -> str:
    return next((suffix for suffix, name in LANGUAGES.items() if name == language), f".{language}")


def is_patch(source: str) -> bool:
    return source.startswith(UNCHANGED)


def files_of(task: Task, source: str) -> Files:
    """A program's editable files. A patch that does not apply raises `ValueError`."""
    return task.files | dict(_patched(task.files, source)) if task.files else {task.program_name: source}


def changed_files(task: Task, source: str) -> Files:
    return {path: text for path, text in files_of(task, source).items() if text != task.files.get(path)}


def source_of(task: Task, files: Mapping[str, str]) -> str:
    return UNCHANGED + diff(task.files, files) if task.files else files[task.program_name]


def diff(before: Mapping[str, str], after: Mapping[str, str], context: int = 3) -> str:
    """A unified diff. It has no `diff --git` lines, with which Git would skip it in a subfolder of a repository."""
    lines: list[str] = []
    for path in sorted(path for path in after if after[path] != before[path]):
        end = "\t" if " " in path else ""
        lines += difflib.unified_diff(
            lines_of(before[path]), lines_of(after[path]), f"a/{path}{end}", f"b/{path}{end}", n=context
        )
    return "".join(line if line.endswith("\n") else f"{line}\n{NO_NEWLINE}" for line in lines)


def has_crlf(text: str) -> bool:
    """Whether every line ends as on Windows."""
    return 0 < text.count("\r\n") == text.count("\n")


def _patched(originals: Mapping[str, str], patch: str) -> Iterator[tuple[str, str]]:
    for path, hunks in _hunks_by_file(patch).items():
        if path not in originals:
            raise ValueError(f"it changes {path}, which is not among the files that may be edited")
        lines, at, result = lines_of(originals[path]), 0, list[str]()
        for start, old, new in hunks:
            if start < at or _bare(lines[start : start + len(old)]) != _bare(old):
                raise ValueError(f"it does not fit {path} at line {start + 1}")
            result += lines[at:start] + new
            at = start + len(old)
        text = "".join(result + lines[at:])
        # Reading a patch as text drops its carriage returns.
        yield path, re.sub(r"\r?\n", "\r\n", text) if has_crlf(originals[path]) else text


def _hunks_by_file(patch: str) -> dict[str, list[tuple[int, list[str], list[str]]]]:
    """Each hunk is where it starts, counted from 0, and its old and new lines."""
    lines = lines_of(patch)
    for at in reversed([at for at, line in enumerate(lines) if at and line.startswith("\\ ")]):
        lines[at - 1 : at + 1] = [lines[at - 1].removesuffix("\n")]
    found: dict[str, list[tuple[int, list[str], list[str]]]] = {}
    rest, path = iter(lines), ""
    for line in rest:
        if line.startswith("+++ "):
            path = line[4:].rstrip("\r\n").partition("\t")[0].removeprefix("b/")
        elif header := HUNK.match(line):
            old, new, sizes = list[str](), list[str](), (int(header[2] or 1), int(header[3] or 1))
            while len(old) < sizes[0] or len(new) < sizes[1]:
                if (line := next(rest, "?"))[0] not in " +-\n":
                    raise ValueError(f"a hunk for {path} is cut short")
                old += [line[1:] or line] * (line[0] != "+")
                new += [line[1:] or line] * (line[0] != "-")
            found.setdefault(path, []).append((max(int(header[1]) - bool(old), 0), old, new))
    if not found and patch.strip() and not is_patch(patch):
        raise ValueError("a program of this task is a patch, as `git diff` prints it")
    return found


def _bare(lines: list[str]) -> list[str]:
    return [line.rstrip("\r\n") for line in lines]

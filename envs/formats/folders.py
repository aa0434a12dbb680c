"""Finds the seed, the evaluator and the config in another tool's folder, where their names vary."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from upslope.envs import files
from upslope.envs.errors import UserError, suggest


def read_yaml(path: Path) -> dict[str, Any]:
    return files.read(path, files.yaml_table)


def matching(folder: Path, patterns: Sequence[str]) -> list[str]:
    """Try the patterns in turn, ignoring case. Return the names of the files that match the first one to match any."""
    names = sorted(path.name for path in folder.iterdir() if path.is_file())
    for pattern in patterns:
        if found := [name for name in names if re.fullmatch(pattern, name, re.IGNORECASE)]:
            return found
    return []


def choose(folder: Path, role: str, patterns: Sequence[str], params: Mapping[str, Any]) -> str:
    """The file that the user named with `--param ROLE=NAME`, or else the one that matches. Empty if there is none."""
    if name := str(params.get(role) or ""):
        if not (folder / name).is_file():
            raise UserError(f"{folder} has no {name}. {suggest(name, matching(folder, ['.*']))}")
        return name
    found = matching(folder, patterns)
    if len(found) > 1:
        raise UserError(f"{folder} has {', '.join(found)}. Choose one with --param {role}=NAME.")
    return found[0] if found else ""

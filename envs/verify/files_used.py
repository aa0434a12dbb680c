"""Finds out which files a native verifier depends on."""

import os
import sys
from pathlib import Path
from typing import Any


class FilesUsed:
    """Records which files of the task's folder the verifier imports or reads.

    A run checks these files for changes. It cannot check the whole folder, which may also hold notes, logs and runs.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.read: set[str] = set()
        self.written: set[str] = set()
        sys.addaudithook(self._note)

    def _note(self, event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(details[0], str | os.PathLike):
            path, _, flags = details
            opened = self.written if flags & os.O_ACCMODE else self.read
            opened.add(os.path.abspath(path))

    def names(self) -> list[str]:
        """Their paths from the folder, leaving out any virtual environment that is kept in it."""
        imported = {
            vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__")
        }
        paths = [Path(path) for path in (self.read | imported) - self.written if isinstance(path, str)]
        libraries = [
            Path(prefix) for prefix in (sys.prefix, sys.base_prefix) if Path(prefix).is_relative_to(self.folder)
        ]
        return [
            str(path.relative_to(self.folder))
            for path in sorted(paths)
            if path.is_relative_to(self.folder)
            and path.suffix != ".pyc"
            and not any(map(path.is_relative_to, libraries))
        ]

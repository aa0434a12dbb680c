"""A private copy of a repository, which can be put back into any state that was saved.

The original and every candidate run at the same path, so builds are reused and neither side has an edge. Switching
between them copies only the files that differ.
"""

import os
import shutil
import stat
import subprocess
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path

Version = dict[str, str]  # For each path in the copy, the stored file that it holds.
FOLDER = ""  # What a version has for a folder.


class Workspace:
    def __init__(self, root: Path) -> None:
        """Programs may write to `live`, and have no access to the store."""
        self.live, self._store = root / "live", root / "store"
        self.live.mkdir()
        self._store.mkdir()
        self._version: Version = {}
        self._stamps: dict[str, int] = {}  # Each file's time of last change, which no program can set.
        self._numbers, self._stored = count(), set[str]()
        self.is_dirty = False  # Whether something may have been written since the last `save` or `load`.

    def write(self, files: Mapping[str, str]) -> None:
        self.is_dirty = True
        for name, text in files.items():
            (self.live / name).parent.mkdir(parents=True, exist_ok=True)
            (self.live / name).write_bytes(text.encode(errors="replace"))

    def save(self) -> Version:
        stamps, version = self._scan(enters_new=True), {}
        for name, stamp in stamps.items():
            if stamp == self._stamps.get(name):
                version[name] = self._version[name]
            else:
                version[name] = f"{self._store}/{next(self._numbers)}" if stamp else FOLDER
                if stamp:
                    self._stored.add(version[name])
                    shutil.copy2(f"{self.live}/{name}", version[name], follow_symlinks=False)
        self._version, self._stamps, self.is_dirty = version, stamps, False
        return version

    def load(self, version: Version) -> None:
        stamps = self._scan(enters_new=False) if self.is_dirty else dict(self._stamps)
        wrong = self._version.items() ^ version.items() | stamps.items() ^ self._stamps.items()
        for name in sorted({name for name, _ in wrong} & stamps.keys(), reverse=True):
            _remove(f"{self.live}/{name}", is_folder=not stamps.pop(name))
        for name in sorted({name for name, _ in wrong if name in version}):
            if version[name] == FOLDER:
                os.mkdir(f"{self.live}/{name}")
                stamps[name] = 0
            else:
                shutil.copy2(version[name], path := f"{self.live}/{name}", follow_symlinks=False)
                stamps[name] = os.lstat(path).st_ctime_ns
        self._version, self._stamps, self.is_dirty = version, stamps, False

    def keep_only(self, versions: Iterable[Version]) -> None:
        """Delete the stored files that none of these versions needs."""
        needed = set(self._version.values()).union(*(version.values() for version in versions))
        for path in self._stored - needed:
            os.unlink(path)
        self._stored &= needed

    def _scan(self, enters_new: bool) -> dict[str, int]:
        """The stamp of everything in the copy, which is 0 for a folder. Links are never followed."""
        stamps, waiting = {}, [""]
        while waiting:
            folder = waiting.pop()
            descriptor = os.open(f"{self.live}/{folder}", os.O_RDONLY)  # It saves looking up whole paths.
            try:
                for name in os.listdir(descriptor):
                    found = os.lstat(name, dir_fd=descriptor)
                    if not stat.S_ISDIR(found.st_mode):
                        stamps[folder + name] = found.st_ctime_ns
                        continue
                    stamps[folder + name] = 0
                    if found.st_mode & stat.S_IRWXU != stat.S_IRWXU:
                        os.chmod(name, stat.S_IRWXU, dir_fd=descriptor)
                    if enters_new or self._stamps.get(folder + name) == 0:
                        waiting.append(f"{folder}{name}/")
            finally:
                os.close(descriptor)
        return stamps


def _remove(path: str, is_folder: bool) -> None:
    try:
        (shutil.rmtree if is_folder else os.unlink)(path)
    except (PermissionError, RecursionError):  # These commands cope with any depth and any permissions.
        subprocess.run(["chmod", "-R", "u+rwx", path], check=False)
        subprocess.run(["rm", "-rf", path], check=True)

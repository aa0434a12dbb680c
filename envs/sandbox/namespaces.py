"""Decides which files a candidate can use where the kernel has no Landlock, by a user namespace, which needs no root.

The forkserver builds a root folder once, in which only what may be used is mounted. Each candidate changes its root to
that folder and gives up its capabilities, which costs two system calls.
"""

import atexit
import ctypes
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from upslope.envs.sandbox.access import Access

READ_ONLY, NO_EXEC, REMOUNT, BIND, RECURSIVE, PRIVATE = 1, 8, 32, 1 << 12, 1 << 14, 1 << 18  # As in <sys/mount.h>.
KEPT_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC  # A remount must repeat these.
DETACH, CAPABILITIES_VERSION, MAX_LINKS = 2, 0x20080522, 40
libc = ctypes.CDLL(None, use_errno=True)


def unshare(with_processes: bool) -> None:
    """Give this process, which must have one thread, mounts of its own.

    `with_processes` also gives it a /proc that shows nothing else. That takes a fork, and only the child returns.
    """
    user, group = os.getuid(), os.getgid()
    os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNS | (os.CLONE_NEWPID if with_processes else 0))
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    if os.path.exists("/proc/self/setgroups"):
        Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _mount(None, "/", RECURSIVE | PRIVATE)
    if with_processes:
        if child := os.fork():
            os.waitpid(child, 0)
            os._exit(0)
        _mount("proc", "/proc", KEPT_FLAGS, "proc")


class Root:
    def __init__(self, access: Access, with_processes: bool) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="upslope-root-")).resolve()
        atexit.register(self._remove)
        _mount("tmpfs", self.folder, 0, "tmpfs", "mode=111")
        named = [*access.libraries, *access.granted, *access.devices, *access.writable]
        opened = {path.resolve() for path in named} | ({Path("/proc")} if with_processes else set())
        closed = {*access.hidden} - {path.resolve() for path in access.granted}
        is_visible: dict[Path, bool] = {}
        for path in sorted(filter(os.path.exists, opened | closed)):  # A folder comes before what is in it.
            around = next((is_visible[each] for each in path.parents if each in is_visible), False)
            is_visible[path] = path not in closed
            if is_visible[path] and (not around or path in access.writable or path in access.devices):
                _mount(path, self._place(path), BIND | RECURSIVE)
            elif around and not is_visible[path]:
                self._cover(path)
        for path in _listing(access.listed):
            self._place(path, mode=0o555)
        for link in (link for path in (*named, *access.listed) for link in _links_on_the_way(path)):
            if not os.path.lexists(self._inside(link)):
                self._place(link.parent).joinpath(link.name).symlink_to(link.readlink())
        self._protect(access)

    def enter(self) -> None:
        folder = os.getcwd()
        os.chroot(self.folder)
        os.chdir(folder)
        if libc.capset((ctypes.c_uint32 * 2)(CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)()):
            raise OSError(ctypes.get_errno(), "cannot give up capabilities")

    def _inside(self, path: Path) -> Path:
        return self.folder / path.relative_to("/")

    def _place(self, path: Path, mode: int = 0o111) -> Path:
        """Something that stands for a path, and that cannot be read until that is mounted on it."""
        if not os.path.lexists(place := self._inside(path)):
            self._place(path.parent)
            place.mkdir(mode) if path.is_dir() else place.touch(0)
        return place

    def _cover(self, path: Path) -> None:
        if path.is_dir():
            return _mount("tmpfs", self._inside(path), 0, "tmpfs", "mode=111")
        _mount(self._place(Path("/.closed")), self._inside(path), BIND)

    def _protect(self, access: Access) -> None:
        """Make every mount read-only, but for the candidate's own folders. A device can be written to all the same."""
        points = {line.split()[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines()}
        for escaped in points:
            place = Path(os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), escaped)))
            if place.is_relative_to(self.folder) and os.path.exists(place):
                is_own = place in map(self._inside, access.writable)
                flags = (0 if access.runs_own_files else NO_EXEC) if is_own else READ_ONLY
                _mount(None, place, REMOUNT | BIND | flags | os.statvfs(place).f_flag & KEPT_FLAGS)

    def _remove(self) -> None:
        libc.umount2(bytes(self.folder), DETACH)
        self.folder.rmdir()


def _listing(paths: Iterable[Path]) -> Iterator[Path]:
    for path in map(Path.resolve, filter(os.path.exists, paths)):
        yield path
        for place, folders, names in path.walk():
            yield from (place / name for name in (*folders, *names) if not (place / name).is_symlink())


def _links_on_the_way(path: Path, depth: int = 0) -> Iterator[Path]:
    """The symbolic links through which a path leads, each at its real place."""
    for part in reversed([path, *path.parents]):
        if part.is_symlink() and depth < MAX_LINKS:
            yield (link := part.parent.resolve() / part.name)
            yield from _links_on_the_way(link.parent / link.readlink(), depth + 1)


def _mount(source: Path | str | None, target: Path | str, flags: int, kind: str = "", options: str = "") -> None:
    arguments = source and os.fsencode(source), os.fsencode(target), kind.encode() or None
    if libc.mount(*arguments, ctypes.c_ulong(flags), options.encode() or None):
        raise OSError(number := ctypes.get_errno(), f"cannot mount {target}: {os.strerror(number)}")

"""A repository's private copy, with a sandbox in which its commands run."""

import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from upslope.envs import fileset
from upslope.envs.errors import UserError
from upslope.envs.outcome import Outcome
from upslope.envs.repository import checkout, toolchains
from upslope.envs.repository.workspace import Workspace
from upslope.envs.sandbox.launcher import Sandboxes
from upslope.envs.sandbox.program import CandidateFailed
from upslope.envs.task import Repository, Task
from upslope.envs.verify.shell import Ran, Shell

MAX_BYTES = 8 << 30


class Failed(Exception):
    """A program has failed, and nothing more needs to be run."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class PrivateCopy:
    def __init__(self, task: Task, repository: Repository, sandboxes: Sandboxes) -> None:
        self.task, root = task, Path(repository.path)
        libraries, languages = checkout.libraries(root), set(map(fileset.language_of, task.files))
        commands = "\n".join([repository.setup, repository.build, repository.test, repository.command])
        languages |= set() if task.is_own_repository else {"python"}
        self.toolchain = toolchains.find(commands, languages, root, libraries)
        self.workspace = Workspace(Path(tempfile.mkdtemp(prefix="upslope-")).resolve())
        self.folder, home = self.workspace.live / "repository", self.workspace.live / "home"
        sandboxes.change(builds=True, workspace=str(self.workspace.live), readable=self.toolchain.readable)
        self.sandbox = sandboxes.without_scipy
        self.sandbox.open()  # From now on the copy is removed, however this process ends.

        imports = [os.path.normpath(self.folder / path) for path in toolchains.import_paths(self.toolchain, root)]
        self.environment = self.toolchain.environment | {"HOME": str(home), "PYTHONPATH": os.pathsep.join(imports)}
        self.absolute: re.Pattern[str] | None = None
        if task.is_own_repository:
            _copy(root, checkout.files_in(repository, Path(task.folders[0])), self.folder)
        else:
            self._stand_in_for_container(root)
        (home / ".cargo").mkdir(parents=True)
        for place, targets in ((self.folder, libraries), (home / ".cargo", toolchains.cargo_downloads())):
            for target in targets:
                with suppress(FileExistsError):
                    (place / target.name).symlink_to(target)

    def write(self, files: fileset.Files) -> None:
        if self.absolute:
            files = {path: self.absolute.sub(lambda _: str(self.folder), text) for path, text in files.items()}
        self.workspace.write({f"{self.folder.name}/{path}": text for path, text in files.items()})

    def run(self, command: str, seconds: float, **variables: str) -> Ran:
        """Run a command in a fresh sandbox. Breaking a limit raises `Failed`."""
        self.workspace.is_dirty = True
        with (
            self.sandbox.start(replace(self.task.spec.limits, seconds=seconds)) as candidate,
            suppress(CandidateFailed),
        ):
            ran = Shell(candidate, self.environment | variables).run(command, str(self.folder))
        if failure := candidate.failure:
            raise Failed(replace(failure, feedback=f"In `{command[:200]}`: {failure.feedback}"))
        return ran._replace(output=self._relative(ran.output), errors=self._relative(ran.errors))

    def _stand_in_for_container(self, root: Path) -> None:
        """The sandbox has no /app and no /tests, so such paths in the files are made to lead into the copy."""
        shutil.copytree(root, self.folder)
        folders = "|".join(re.escape(path.name) for path in root.iterdir() if path.is_dir())
        self.absolute = re.compile(rf"(?<![\w./}})~-])(?=/({folders})(?![\w.-]))")
        for path in root.rglob("*"):
            with suppress(UnicodeDecodeError):
                if path.is_file() and path.stat().st_size < checkout.MAX_EDITABLE_BYTES:
                    self.write({str(path.relative_to(root)): path.read_bytes().decode()})

    def _relative(self, text: str) -> str:
        return text.replace(f"{self.folder}/", "")


def _copy(root: Path, names: list[str], folder: Path) -> None:
    if sum(os.lstat(root / name).st_size for name in names) > MAX_BYTES:
        raise UserError(f"{root} holds more than {MAX_BYTES >> 30} GB that Git does not ignore.")
    for place in {"", *map(os.path.dirname, names)}:
        (folder / place).mkdir(parents=True, exist_ok=True)
    for name in names:
        shutil.copy2(f"{root}/{name}", f"{folder}/{name}", follow_symlinks=False)

"""The process that holds a task's verifier. It is trusted, but it can be killed, and it ends with its parent."""

import os
import pickle
import queue
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from upslope.envs.errors import MachineError, UserError
from upslope.envs.sandbox.channel import Channel, channel_to_parent, fork_by_default
from upslope.envs.sandbox.program import Sandboxes
from upslope.envs.verify.verifier import Verifier


class FilesUsed:
    """The files of the task folder that the verifier imports or reads: these are what "the verifier" consists of.

    The whole folder would not do, as it may also hold notes, logs and runs.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.read: set[str] = set()
        self.written: set[str] = set()
        sys.addaudithook(self._note)

    def _note(self, event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(details[0], str | os.PathLike):
            (self.written if details[2] & os.O_ACCMODE else self.read).add(os.path.abspath(details[0]))

    def names(self) -> list[str]:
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


def main() -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    fork_by_default()
    parent = channel_to_parent()
    task, policy = pickle.loads(parent.receive())
    sandbox, used = Sandboxes(policy), FilesUsed(Path(task.verifier).parent)
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(parent, requests, sandbox), daemon=True).start()
    verifier = None
    while True:
        action, *details = pickle.loads(requests.get())
        try:
            verifier = verifier or Verifier(task, sandbox)
            if action == "files":
                answer: Any = verifier.survey.depends if verifier.survey else used.names()
            else:
                answer = getattr(verifier, action)(*details)
        except (UserError, MachineError) as error:
            answer = error
        except OSError as error:
            answer = MachineError(f"the sandbox failed: {error}")
        with suppress(EOFError):
            parent.send(pickle.dumps(answer))


def _listen(parent: Channel, requests: queue.SimpleQueue[bytes], sandbox: Sandboxes) -> None:
    """Read in a thread, so that the parent's end is noticed in the middle of a job too."""
    with suppress(EOFError):
        while True:
            requests.put(parent.receive())
    sandbox.close()
    os.killpg(0, signal.SIGKILL)  # This process, and any that the verifier started.


if __name__ == "__main__":
    with suppress(EOFError):
        main()

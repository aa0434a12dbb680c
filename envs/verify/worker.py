"""The process that holds a task's verifier, and answers a `VerifierPool`'s calls.

The verifier is trusted. It has a process of its own so that it can be killed when it runs out of time.
"""

import os
import queue
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from upslope.envs import rpc
from upslope.envs.errors import MachineError
from upslope.envs.sandbox.channel import Channel, channel_to_parent, fork_by_default
from upslope.envs.sandbox.launcher import Sandboxes
from upslope.envs.sandbox.protocol import Policy
from upslope.envs.task import Task
from upslope.envs.verify.files_used import FilesUsed
from upslope.envs.verify.verifier import AdapterVerifier, NativeVerifier, Verifier


class Handler:
    """The methods that the pool calls: `open` once, and then `ask`."""

    def __init__(self) -> None:
        self.sandboxes: Sandboxes | None = None
        self.verifier: Verifier | None = None

    def open(self, task: Task, policy: Policy) -> None:
        self.task, self.sandboxes = task, Sandboxes(policy)
        self.used = FilesUsed(Path(task.verifier).parent)

    def ask(self, method: str, *args: Any) -> Any:
        """Call a method of the `Verifier`. If the verifier cannot be loaded, every call says why."""
        try:
            self.verifier = self.verifier or self._load()
            return getattr(self.verifier, method)(*args)
        except OSError as error:
            raise MachineError(f"the sandbox failed: {error}") from None

    def exit(self) -> None:
        """Let the sandbox clean up, then kill this process and any that the verifier started."""
        if self.sandboxes:
            self.sandboxes.close()
        os.killpg(0, signal.SIGKILL)

    def _load(self) -> Verifier:
        assert self.sandboxes
        if repository := self.task.spec.repository:
            from upslope.envs.verify.repository import RepositoryVerifier

            return RepositoryVerifier(self.task, repository, self.sandboxes)
        if self.task.adapter:
            return AdapterVerifier(self.task, self.sandboxes)
        return NativeVerifier(self.task, self.sandboxes, self.used)


class WatchedChannel(Channel):
    """A channel that is read by a thread, so that the peer's end is noticed even in the middle of a long call."""

    def __init__(self, channel: Channel, on_close: Callable[[], None]) -> None:
        super().__init__(channel.socket)
        self.messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.watcher = threading.Thread(target=self._watch, args=(on_close,), daemon=True)
        self.watcher.start()

    def receive(self, deadline: float | None = None, limit: int = sys.maxsize) -> bytes:
        return self.messages.get()

    def _watch(self, on_close: Callable[[], None]) -> None:
        with suppress(EOFError):
            while True:
                self.messages.put(super().receive())
        on_close()


def main() -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # The verifier's time limit is an alarm that kills this process.
    fork_by_default()
    handler = Handler()
    parent = WatchedChannel(channel_to_parent(), on_close=handler.exit)
    rpc.serve(parent, handler)
    parent.watcher.join()


if __name__ == "__main__":
    main()

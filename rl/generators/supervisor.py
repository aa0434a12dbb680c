"""The process that runs our own vLLM. When the trainer ends, however that happens, it removes every trace of vLLM."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from upslope.envs.rpc import serve
from upslope.envs.sandbox.channel import channel_to_parent


class Supervisor:
    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack

    def start(self, command: list[str], log: Path, private_folder: Path) -> None:
        self.stack.callback(shutil.rmtree, private_folder, ignore_errors=True)
        with log.open("w") as output:
            self.server = subprocess.Popen(command, stdout=output, stderr=output, process_group=0)
        self.stack.callback(self._stop)

    def is_running(self) -> bool:
        return self.server.poll() is None

    def _stop(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.server.pid, signal.SIGKILL)
        self.server.wait()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with ExitStack() as cleanup:
        serve(channel_to_parent(), Supervisor(cleanup))

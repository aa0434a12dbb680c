"""Scores programs against a task. Several threads may use one judge at a time."""

import os
import pickle
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

from upslope.envs.errors import MachineError
from upslope.envs.machine import own_gpu, usable_cores
from upslope.envs.outcome import Outcome, Split, Status
from upslope.envs.sandbox.channel import PLAIN_ENVIRONMENT, Channel, spawn
from upslope.envs.sandbox.protocol import RANDOM_SEED, Mode, Policy
from upslope.envs.task import Task

TRIES = 3
# Processes are kept for this many tasks, and for more while they fit into this share of the machine's memory.
WARM_TASKS, WARM_MEMORY = 8, 0.2
START_SECONDS = 0.5  # About what it costs to start a worker.


class Asker(Protocol):
    def ask(self, *request: Any) -> Any:
        """Have a verifier carry out a request: the name of one of its methods, and the arguments."""


class Worker:
    """A verifier's process, started when it is first needed and again after it dies."""

    resting: ClassVar[dict["Worker", None]] = {}  # Those with a process and no work, the longest first.
    resting_lock = threading.Lock()

    def __init__(self, task: Task, policy: Policy) -> None:
        self.task, self.policy = task, policy
        self.running: tuple[subprocess.Popen[bytes], Channel] | None = None
        self.lock = threading.Lock()
        self.closed = False
        self.core: int | None = None
        self.memory = 0  # Bytes, once they have been measured.

    def ask(self, *request: Any) -> Any:
        """A failure that is not the candidate's is tried again on fresh processes, then raised."""
        with self.resting_lock:
            self.resting.pop(self, None)
        for _ in range(TRIES):
            answer = self._try(request)
            if not isinstance(answer, MachineError):
                break
            self.stop()
        self._rest()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _rest(self) -> None:
        """A suite has hundreds of tasks, and memory for the processes of some."""
        with self.resting_lock:
            self.resting[self] = None
            while len({worker.task.verifier for worker in self.resting}) > WARM_TASKS and not self._all_fit():
                del self.resting[oldest := next(iter(self.resting))]
                oldest.stop()

    def _all_fit(self) -> bool:
        import psutil

        for worker in (each for each in self.resting if each.running and not each.memory):
            with suppress(psutil.Error):
                verifier = psutil.Process(worker.running[0].pid if worker.running else None)
                worker.memory = sum(each.memory_full_info().uss for each in (verifier, *verifier.children()))
        return bool(sum(worker.memory for worker in self.resting) <= WARM_MEMORY * psutil.virtual_memory().total)

    def _try(self, request: tuple[Any, ...]) -> Any:
        try:
            channel = self._channel()
            channel.send(pickle.dumps(request))
            return pickle.loads(channel.receive())
        except (EOFError, OSError) as error:
            code = self.stop()
            if code == -signal.SIGALRM:
                return Outcome(Status.TIMEOUT, feedback="Checking the answer took longer than the verifier's limit.")
            return MachineError(f"the verifier's process failed ({str(error) or f'exit code {code}'})")

    def _channel(self) -> Channel:
        with self.lock:
            if self.closed:
                raise EOFError
            if not self.running:
                environment = os.environ | PLAIN_ENVIRONMENT | own_gpu()
                environment.pop("PYTHONOPTIMIZE", None)  # Verifiers refuse answers with `assert`.
                self.running = spawn("upslope.envs.verify.worker", environment)
                self.keep_to_core()
                self.running[1].send(pickle.dumps((self.task, self.policy)))
            return self.running[1]

    def keep_to_core(self) -> None:
        import psutil

        if self.running and self.core is not None:
            with suppress(psutil.Error, OSError):
                verifier = psutil.Process(self.running[0].pid)
                for process in (verifier, *verifier.children()):
                    process.cpu_affinity([self.core])

    def stop(self) -> int | None:
        """End the process and return its exit code. Given a moment, it waits for its sandbox to clear up."""
        with self.lock:
            if not self.running:
                return None
            (process, channel), self.running = self.running, None
            with suppress(OSError):
                channel.socket.shutdown(socket.SHUT_RDWR)
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout=2)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            channel.socket.close()
            return process.wait()


class VerifierPool:
    def __init__(
        self, task: Task, sandbox: Mode = "confined", workers: int | None = None, hide: Sequence[Path] = ()
    ) -> None:
        self.task = task
        package = Path(__file__).parents[2]
        policy = Policy(
            sandbox,
            task.spec.limits,
            task.spec.grants,
            [os.path.abspath(str(path)) for path in (package, *task.folders, *task.data, *task.hidden, *hide)],
        )
        count = workers or usable_cores()
        self.workers = [Worker(task, policy) for _ in range(min(count, task.spec.limits.workers or count))]
        self.idle: queue.LifoQueue[Asker] = queue.LifoQueue()  # Last in, first out: warm workers are used first.
        self.idle.put(self.workers[0])
        self.unstarted, self.capacity = self.workers[1:], len(self.workers)
        self.patience = 0.0  # Seconds to spend waiting for busy workers, in all, before another is started.

    @property
    def room(self) -> int:
        """How many more workers the task allows."""
        return (self.task.spec.limits.workers or sys.maxsize) - self.capacity

    def spread_over_cores(self) -> None:
        """Where there is a worker for every core, give each its own.

        A worker's three processes take turns, and waking one on another core is a quarter of a quick program's cost.
        """
        cores = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
        if len(cores) == len(self.workers):
            for number, worker in enumerate(self.workers):
                worker.core = cores[(number + os.getpid()) % len(cores)]  # Two runs should not start on the same one.
                worker.keep_to_core()

    def enlist(self, workers: Sequence[Asker], instead: bool = False) -> None:
        """Take on workers in other processes or on other machines."""
        if instead:
            self.idle, self.unstarted, self.capacity = queue.LifoQueue(), [], 0
        for worker in workers[: self.room]:
            self.idle.put(worker)
            self.capacity += 1

    def score(self, source: str, split: Split = "search", seeds: Sequence[int] | None = None) -> Outcome:
        """The mean over random seeds, which by default are the same every time."""
        return self.ask("score", source, split, seeds or range(RANDOM_SEED, RANDOM_SEED + self.task.spec.repeats))

    def splits(self) -> list[Split]:
        """Those of `train` and `held-out` that this task has, and that differ from what the search sees."""
        return self.ask("splits")

    def verify(self, solution: Any) -> Outcome:
        return self.ask("verify", solution)

    def reverify(self, solution: Any) -> Outcome | None:
        """The outcome of a solution that a search found, if the task can score one by itself."""
        return self.ask("reverify", solution)

    def verifier_files(self) -> list[str]:
        """The files that the verifier has used so far, by their path from evaluate.py's folder."""
        return self.task.depends or self.ask("files")

    def ask(self, *request: Any) -> Any:
        worker = self._take()
        try:
            return worker.ask(*request)
        finally:
            self.idle.put(worker)

    def _take(self) -> Asker:
        began = time.monotonic()
        with suppress(queue.Empty):
            worker = self.idle.get(timeout=self.patience if self.unstarted else None)
            self.patience = max(self.patience - (time.monotonic() - began), 0.0)
            return worker
        with suppress(IndexError):
            return self.unstarted.pop()
        return self.idle.get()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self.workers:
            worker.closed = True
            with Worker.resting_lock:
                Worker.resting.pop(worker, None)
            worker.stop()

"""Scores programs in parallel, with a pool of processes that each hold the task's verifier."""

import os
import queue
import signal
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
from upslope.envs.rpc import Remote
from upslope.envs.sandbox.channel import PLAIN_ENVIRONMENT, spawn
from upslope.envs.sandbox.protocol import RANDOM_SEED, Mode, Policy
from upslope.envs.task import Task

TRIES = 3
# Idle processes are kept for this many tasks, and for more while they fit into this share of the machine's memory.
WARM_TASKS, WARM_MEMORY = 8, 0.2
START_SECONDS = 0.5  # About how long it takes to start a worker.


class Worker(Protocol):
    """One place in a pool. It handles one request at a time."""

    def ask(self, method: str, /, *args: Any) -> Any:
        """Call a method of the task's `Verifier`, wherever that is."""


class RemoteWorker:
    """A place in the pool of another process, which answers with `rpc.serve(channel, pool)`."""

    def __init__(self, remote: Remote) -> None:
        self.remote = remote

    def ask(self, method: str, *args: Any) -> Any:
        try:
            return self.remote.call("ask", method, *args)
        except EOFError:
            raise MachineError("another of the run's processes has ended") from None


class LocalWorker:
    """A verifier's process on this machine. It is started when it is first needed, and again after it dies."""

    # The idle workers of all pools, as an ordered set. The one that has been idle longest comes first.
    resting: ClassVar[dict["LocalWorker", None]] = {}
    resting_lock = threading.Lock()

    def __init__(self, task: Task, policy: Policy) -> None:
        self.task, self.policy = task, policy
        self.running: tuple[subprocess.Popen[bytes], Remote] | None = None
        self.lock = threading.Lock()
        self.closed = False
        self.core: int | None = None
        self.memory = 0  # In bytes, or 0 until it has been measured.

    def ask(self, method: str, *args: Any) -> Any:
        """A failure that is not the candidate's is retried in a fresh process, and raised if it keeps happening."""
        self._stop_resting()
        try:
            for _ in range(TRIES - 1):
                with suppress(MachineError):
                    return self._ask_once(method, args)
            return self._ask_once(method, args)
        finally:
            self._rest()

    def pin_to_core(self) -> None:
        import psutil

        if self.running and self.core is not None:
            with suppress(psutil.Error, OSError):
                verifier = psutil.Process(self.running[0].pid)
                for process in (verifier, *verifier.children()):
                    process.cpu_affinity([self.core])

    def stop(self) -> int | None:
        """End the process and return its exit code. It first gets two seconds for its sandbox to clean up."""
        with self.lock:
            if not self.running:
                return None
            process, remote = self.running
            self.running = None
            remote.channel.shut_down()
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout=2)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            remote.close()
            return process.wait()

    def close(self) -> None:
        """End the process for good."""
        self.closed = True
        self._stop_resting()
        self.stop()

    def _ask_once(self, method: str, args: tuple[Any, ...]) -> Any:
        try:
            return self._started().call("ask", method, *args)
        except MachineError:
            self.stop()
            raise
        except (EOFError, OSError) as error:
            code = self.stop()
            if code == -signal.SIGALRM:
                return Outcome(Status.TIMEOUT, feedback="Checking the answer took longer than the verifier's limit.")
            raise MachineError(f"the verifier's process failed ({str(error) or f'exit code {code}'})") from None

    def _started(self) -> Remote:
        with self.lock:
            if self.closed:
                raise EOFError
            if self.running:
                return self.running[1]
            environment = os.environ | PLAIN_ENVIRONMENT | own_gpu()
            environment.pop(
                "PYTHONOPTIMIZE", None
            )  # It would remove the `assert`s with which verifiers refuse answers.
            process, channel = spawn("upslope.envs.verify.worker", environment)
            remote = Remote(channel)
            self.running = process, remote
            self.pin_to_core()
        remote.call("open", self.task, self.policy)
        return remote

    def _stop_resting(self) -> None:
        with self.resting_lock:
            self.resting.pop(self, None)

    def _rest(self) -> None:
        """Become idle, and stop the longest idle workers if there are too many: a suite can have hundreds of tasks."""
        with self.resting_lock:
            self.resting[self] = None
            while len({worker.task.verifier for worker in self.resting}) > WARM_TASKS and not self._resting_fit():
                oldest = next(iter(self.resting))
                del self.resting[oldest]
                oldest.stop()

    def _resting_fit(self) -> bool:
        import psutil

        for worker in self.resting:
            if (running := worker.running) and not worker.memory:
                with suppress(psutil.Error):
                    verifier = psutil.Process(running[0].pid)
                    worker.memory = sum(each.memory_full_info().uss for each in (verifier, *verifier.children()))
        return bool(sum(worker.memory for worker in self.resting) <= WARM_MEMORY * psutil.virtual_memory().total)


class VerifierPool:
    """Scores programs against one task. Several threads may use a pool at a time, and each call takes one worker.

    `hide` names more paths that programs must not read, such as the run's folder.
    """

    def __init__(
        self, task: Task, sandbox: Mode = "confined", workers: int | None = None, hide: Sequence[Path] = ()
    ) -> None:
        self.task = task
        package = Path(__file__).parents[2]
        hidden = [os.path.abspath(str(path)) for path in (package, *task.folders, *task.data, *task.hidden, *hide)]
        policy = Policy(sandbox, task.spec.limits, task.spec.grants, hidden)
        count = workers or usable_cores()
        self.workers = [LocalWorker(task, policy) for _ in range(min(count, task.spec.limits.workers or count))]
        self.idle: queue.LifoQueue[Worker] = queue.LifoQueue()  # Last in, first out, so warm workers are used first.
        self.idle.put(self.workers[0])
        self.unstarted, self.capacity = self.workers[1:], len(self.workers)
        self.patience = 0.0  # How many more seconds to wait for busy workers, in total, before starting another.

    @property
    def room(self) -> int:
        """How many more workers the task allows."""
        return (self.task.spec.limits.workers or sys.maxsize) - self.capacity

    def spread_over_cores(self) -> None:
        """If there is a worker for every core, pin each to a core of its own.

        A worker's three processes take turns, and waking one on another core is a quarter of a quick program's cost.
        """
        cores = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
        if len(cores) == len(self.workers):
            for number, worker in enumerate(self.workers):
                worker.core = cores[(number + os.getpid()) % len(cores)]  # Two runs should not start on the same core.
                worker.pin_to_core()

    def enlist(self, workers: Sequence[Worker | Remote], instead: bool = False) -> None:
        """Add workers that are in other processes or on other machines, or use them `instead` of the local ones.

        The other end of a `Remote` must run `rpc.serve(channel, pool)` with a pool for the same task.
        """
        if instead:
            self.idle, self.unstarted, self.capacity = queue.LifoQueue(), [], 0
        for worker in workers[: self.room]:
            self.idle.put(RemoteWorker(worker) if isinstance(worker, Remote) else worker)
            self.capacity += 1

    def score(self, source: str, split: Split = "search", seeds: Sequence[int] | None = None) -> Outcome:
        """Run a program once for each random seed, and give the mean score. The default seeds never change."""
        return self.ask("score", source, split, seeds or range(RANDOM_SEED, RANDOM_SEED + self.task.spec.repeats))

    def splits(self) -> list[Split]:
        """Which of `train` and `held-out` the task has, leaving out one that is just what the search sees."""
        return self.ask("splits")

    def verify(self, solution: Any) -> Outcome:
        """Score a solution that comes without a program. It is a `UserError` if the task cannot do that."""
        return self.ask("verify", solution)

    def reverify(self, solution: Any) -> Outcome | None:
        """Score again a solution that a search found. The result is None if the task can only score programs."""
        return self.ask("reverify", solution)

    def verifier_files(self) -> list[str]:
        """The files that the verifier has used so far, by their path from evaluate.py's folder."""
        return self.task.depends or self.ask("files")

    def ask(self, method: str, *args: Any) -> Any:
        """Call a method of the task's `Verifier` on the next free worker."""
        worker = self._take()
        try:
            return worker.ask(method, *args)
        finally:
            self.idle.put(worker)

    def _take(self) -> Worker:
        began = time.monotonic()
        with suppress(queue.Empty):
            worker = self.idle.get(timeout=self.patience if self.unstarted else None)
            self.patience = max(self.patience - (time.monotonic() - began), 0.0)
            return worker
        with suppress(IndexError):  # Another thread may have taken the last one meanwhile.
            return self.unstarted.pop()
        return self.idle.get()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self.workers:
            worker.close()

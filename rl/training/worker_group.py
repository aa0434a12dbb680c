"""The processes that hold a run's model, seen from the first as one generator and one trainer.

Usually there is only one. With several, rank 0 alone has the database, and calls the others. Those calls wait for as
long as it takes. Collectives run only inside an update, when every rank is there, so no slow program can time one out.
"""

import hashlib
import os
import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from upslope.buffers.records import Key, Prompt
from upslope.envs import rpc
from upslope.envs.errors import MachineError, UserError
from upslope.envs.task import Task
from upslope.envs.verify.pool import RemoteWorker, VerifierPool
from upslope.rl.config import Config
from upslope.rl.training import checkpoints, memory_plan
from upslope.rl.training.actor import Actor
from upslope.rl.training.model import ModelSettings
from upslope.rl.types import Experience, Generator, Reply, Request

if TYPE_CHECKING:
    from upslope.rl.training.trainer import Trainer

OpenGenerator = Callable[[Config, ExitStack, Actor], Generator]


class Worker:
    """What one rank does. Rank 0 calls its own worker directly, and the others through `rpc`."""

    trainer: "Trainer"

    def __init__(
        self, open_generator: OpenGenerator, stack: ExitStack, rank: int = 0, first: rpc.Address | None = None
    ) -> None:
        self.open_generator, self.stack, self.rank, self.first = open_generator, stack, rank, first

    def number(self) -> int:
        return self.rank

    def lend_verifiers(self, task: Task, config: Config, folder: Path, most: int) -> int:
        """Score programs for rank 0, over one new connection for each local verifier. Returns how many there are."""
        pool = self.stack.enter_context(VerifierPool(task, config.sandbox, config.workers, hide=[folder]))

        def serve() -> None:
            assert self.first
            with suppress(EOFError):
                rpc.serve(rpc.connect(self.first), pool)

        for _ in range(count := min(len(pool.workers), most)):
            threading.Thread(target=serve, daemon=True).start()
        return count

    def load(self, config: Config, folder: Path, learns: bool) -> None:
        """Load the model, with the newest checkpoint in the run's folder."""
        self.actor = Actor(config.pick(ModelSettings), config.pick(memory_plan.Settings), folder, learns, self.rank)
        if learns:
            from upslope.rl.training.trainer import Trainer, TrainerSettings

            self.trainer = Trainer(self.actor.model, config.pick(TrainerSettings), folder)
            if self.actor.checkpoint and checkpoints.step_of(self.actor.checkpoint):
                checkpoints.restore_optimizer(self.actor.checkpoint, self.trainer.optimizer)
        self.generator = self.open_generator(config, self.stack, self.actor)

    def generate(self, requests: Mapping[int, Request]) -> Iterator[dict[int, Reply]]:
        yield from self.generator.generate(requests)

    def update(self, batch: Experience, checks_mismatch: bool) -> dict[str, float]:
        if before_update := getattr(self.generator, "before_update", None):
            before_update()
        self.actor.model.unpark()
        return self.trainer.update(batch, checks_mismatch)

    def adapter_digest(self) -> bytes:
        return hashlib.sha256(self.actor.adapter_files()[checkpoints.WEIGHTS]).digest()


class WorkerGroup:
    def __init__(self, open_generator: OpenGenerator, listener: rpc.Listener | None = None, processes: int = 1) -> None:
        self.open_generator, self.listener, self.processes = open_generator, listener, processes
        self.others: list[rpc.Remote] = []

    def start(
        self, config: Config, folder: Path, learns: bool, verifiers: Sequence[VerifierPool], stack: ExitStack
    ) -> None:
        """Load the model in every rank, and add the other ranks' cores to the pools of verifiers."""
        self.folder, self.keep_checkpoints = folder, config.keep_checkpoints
        self.parents, self.samples, self.has_one_server = config.parents, config.samples, bool(config.vllm_server)
        self.own = Worker(self.open_generator, stack)
        with _ended_rank_explained():
            arrivals = [self._accept(stack) for _ in range(self.processes - 1)]
            self.others = sorted(arrivals, key=lambda other: other.call("number"))
            for other, pool in product(self.others, [] if config.ray else verifiers):
                count = other.call("lend_verifiers", pool.task, config, folder.resolve(), pool.room)
                pool.enlist([RemoteWorker(self._accept(stack)) for _ in range(count)])
        self._everywhere("load", config, folder.resolve(), learns)

    def size(self, prompt: Prompt) -> int:
        return self.own.generator.size(prompt)

    def generate(self, requests: Mapping[int, Request]) -> Iterator[dict[int, Reply]]:
        """Each rank takes a stretch of the step's keys. A server does its own batching, so it needs just one client."""
        if self.has_one_server or not self.others:
            yield from self.own.generate(requests)
            return
        shares: list[dict[int, Request]] = [{} for _ in range(self.processes)]
        for id, request in requests.items():
            _, group, sample = Key.of(id)
            shares[(group * self.samples + sample) * self.processes // (self.parents * self.samples)][id] = request
        arrived: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for other, share in zip(self.others, shares[1:], strict=True):
            threading.Thread(target=_relay, args=(other, share, arrived), daemon=True).start()
        own, running = self.own.generate(shares[0]), len(self.others)
        while running:
            # The others' replies are passed on first, so that their scoring need not wait for ours.
            if arrived.empty() and (replies := next(own, None)) is not None:
                yield replies
            elif isinstance(replies := arrived.get(), Exception):
                raise replies
            elif replies is None:
                running -= 1
            else:
                yield replies
        yield from own

    def update(self, batch: Experience, checks_mismatch: bool) -> dict[str, float]:
        return self._everywhere("update", batch, checks_mismatch)[0]

    def save(self, step: int) -> None:
        if self.others and len(set(self._everywhere("adapter_digest"))) > 1:
            raise MachineError("the processes' adapters have drifted apart")
        adapter = self.own.actor.adapter_files()
        checkpoints.save(self.folder, step, adapter, self.own.trainer.optimizer, self.keep_checkpoints)

    def _everywhere(self, method: str, *arguments: Any) -> list[Any]:
        """Call a method of every rank's worker at the same time. Returns the results in the order of the ranks."""
        with _ended_rank_explained():
            for other in self.others:
                other.send(method, *arguments)
            return [getattr(self.own, method)(*arguments), *(other.receive() for other in self.others)]

    def _accept(self, stack: ExitStack) -> rpc.Remote:
        assert self.listener
        remote = rpc.Remote(self.listener.accept())
        stack.callback(remote.close)
        return remote


@contextmanager
def joined(on_cpu: bool, seconds: float, open_generator: OpenGenerator) -> Iterator[WorkerGroup | None]:
    """Rank 0 gets the group. Any other rank does its work in here, and gets None once rank 0 is done."""
    from accelerate import PartialState
    from torch import distributed

    size, rank = int(os.environ["WORLD_SIZE"]), int(os.environ["RANK"])
    if PartialState(cpu=on_cpu, timeout=timedelta(seconds=seconds)).num_processes != size:
        raise UserError(f"{size} processes were started, but they did not find each other.")
    host = "127.0.0.1" if os.environ.get("LOCAL_WORLD_SIZE") == str(size) else os.environ["MASTER_ADDR"]
    with ExitStack() as stack:
        listener = stack.enter_context(rpc.listen(host)) if rank == 0 else None
        distributed.broadcast_object_list(address := [listener and listener.address])
        if listener:
            yield WorkerGroup(open_generator, listener, size)
        else:
            first: Any = address[0]
            with suppress(EOFError):  # Rank 0 has gone, and says why itself.
                rpc.serve(rpc.connect(first), Worker(open_generator, stack, rank, first))
            yield None
    distributed.destroy_process_group()


def _relay(other: rpc.Remote, share: dict[int, Request], arrived: queue.SimpleQueue[Any]) -> None:
    """Put another rank's replies into the queue, and then None, or else its error."""
    try:
        with _ended_rank_explained():
            for replies in other.stream("generate", share):
                arrived.put(replies)
        arrived.put(None)
    except (UserError, MachineError) as error:
        arrived.put(error)


@contextmanager
def _ended_rank_explained() -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise MachineError("another of the run's processes has ended") from None

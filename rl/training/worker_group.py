"""Several processes on one run. Rank 0 leads: it alone has the database, and it hands out work to the others.

Orders and results go over plain connections, which wait for as long as it takes. Collectives run only inside an
update, when every rank is there, so no slow candidate can time one out.
"""

import hashlib
import os
import queue
import secrets
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import TYPE_CHECKING, Any

from upslope.buffers.records import Key, Prompt
from upslope.envs.errors import MachineError, UserError
from upslope.envs.verify.pool import VerifierPool
from upslope.rl.config import Config
from upslope.rl.generators import Reply, Request
from upslope.rl.runs.run import Run
from upslope.rl.training import checkpoints
from upslope.rl.training.actor import Actor

if TYPE_CHECKING:
    from upslope.rl.training.trainer import Batch


class Line:
    """A connection to another rank. An error that is sent down it is raised at the other end."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def send(self, *message: Any) -> None:
        with _other_end_explained():
            self.connection.send(message)

    def receive(self) -> Any:
        with _other_end_explained():
            message = self.connection.recv()
        if isinstance(message[0], Exception):
            raise message[0]
        return message

    def ask(self, *request: Any) -> Any:
        self.send(*request)
        return self.receive()[0]


class WorkerGroup:
    """The leader's view of all the ranks' models, its own included, as one generator and one trainer."""

    def __init__(self, listener: Listener | None = None, processes: int = 1) -> None:
        self.listener, self.processes = listener, processes
        self.lines: list[Line] = []

    def assemble(self, run: Run, judges: Mapping[str, VerifierPool], stack: ExitStack) -> None:
        self.config = run.config
        if self.listener:
            arrivals = [Line(self.listener.accept()) for _ in range(self.processes - 1)]
            self.lines = sorted(arrivals, key=lambda line: line.receive()[0])
            for line in self.lines:
                for judge in [] if run.config.ray else judges.values():
                    count = line.ask("judge", judge.task, run.config, run.folder.resolve(), judge.room)
                    judge.enlist([Line(self.listener.accept()) for _ in range(count)])
                line.send("model", run.config, run.folder.resolve(), run.learns)
        self.actor = Actor(run.config, run.folder, run.learns, stack)
        for line in self.lines:
            line.receive()

    def size(self, prompt: Prompt) -> int:
        return self.actor.generator.size(prompt)

    def generate(self, requests: Mapping[int, Request]) -> Iterator[dict[int, Reply]]:
        """Each rank takes a stretch of the step's keys. A server does its own batching, so it needs just one client."""
        lines, config = [] if self.config.vllm_server else self.lines, self.config
        shares: list[dict[int, Request]] = [{} for _ in range(len(lines) + 1)]
        for id, request in requests.items():
            _, group, sample = Key.of(id)
            shares[(group * config.samples + sample) * len(shares) // (config.parents * config.samples)][id] = request
        arrived: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for line, share in zip(lines, shares[1:], strict=True):
            threading.Thread(target=_relay, args=(line, share, arrived), daemon=True).start()
        own, missing = self.actor.generator.generate(shares[0]), len(requests)
        while missing:
            replies = (next(own, None) if arrived.empty() else None) or arrived.get()
            if isinstance(replies, Exception):
                raise replies
            missing -= len(replies)
            yield replies

    def before_update(self, batch: "Batch", fresh: bool) -> None:
        for line in self.lines:
            line.send("update", batch, fresh)
        _prepare_update(self.actor, fresh)

    def dismiss(self) -> None:
        """The trainer's loop ends with a collective, so all must leave it together."""
        for line in self.lines:
            line.send("done")

    def check_adapters_agree(self) -> None:
        if self.lines and {line.ask("digest") for line in self.lines} != {_digest(self.actor)}:
            raise MachineError("the processes' adapters have drifted apart")


@contextmanager
def joined(on_cpu: bool, seconds: float) -> Iterator[WorkerGroup | None]:
    """The team, for the leader. Any other rank does its work in here, and gets None when the leader is done."""
    size, rank = int(os.environ["WORLD_SIZE"]), int(os.environ["RANK"])
    from accelerate import PartialState
    from torch import distributed

    state = PartialState(cpu=on_cpu, timeout=timedelta(seconds=seconds))
    if state.num_processes != size:
        raise UserError(f"{size} processes were started, but they did not find each other.")
    host = "127.0.0.1" if os.environ.get("LOCAL_WORLD_SIZE") == str(size) else os.environ["MASTER_ADDR"]
    with ExitStack() as stack:
        secret = secrets.token_bytes(32)
        listener = stack.enter_context(Listener((host, 0), backlog=128, authkey=secret)) if rank == 0 else None
        distributed.broadcast_object_list(invitation := [listener and listener.address, secret])
        if listener:
            yield WorkerGroup(listener, size)
        else:
            _follow(invitation[0], invitation[1], rank, stack)
            yield None
    distributed.destroy_process_group()


def _follow(address: Any, secret: Any, rank: int, stack: ExitStack) -> None:
    def connect() -> Line:
        with _other_end_explained():
            return Line(Client(address, authkey=secret))

    with suppress(MachineError):  # The leader has gone, and says why itself.
        (line := connect()).send(rank)
        while (order := line.receive())[0] == "judge":
            _, task, config, folder, room = order
            judge = stack.enter_context(VerifierPool(task, config.sandbox, config.workers, hide=[folder]))
            line.send(count := min(len(judge.workers), room))
            for _ in range(count):
                threading.Thread(target=_score_for_leader, args=(connect(), judge), daemon=True).start()
        try:
            _work(line, *order[1:], stack=stack, rank=rank)
        except (UserError, MachineError) as error:
            line.send(error)


def _work(line: Line, config: Config, folder: Path, learns: bool, *, stack: ExitStack, rank: int) -> None:
    actor = Actor(config, folder, learns, stack, rank)
    line.send("ready")

    def batches() -> Iterator["Batch"]:
        while True:
            match line.receive():
                case ("generate", requests):
                    for replies in actor.generator.generate(requests):
                        line.send(replies)
                case ("done",):
                    return
                case ("digest",):
                    line.send(_digest(actor))
                case ("update", batch, fresh):
                    _prepare_update(actor, fresh)
                    yield batch

    actor.trainer.learn(batches()) if actor.trainer else list(batches())


def _score_for_leader(line: Line, judge: VerifierPool) -> None:
    with suppress(MachineError):
        while request := line.receive():
            try:
                answer = judge.ask(*request)
            except (UserError, MachineError) as error:
                answer = error
            line.send(answer)


def _relay(line: Line, share: dict[int, Request], arrived: queue.SimpleQueue[Any]) -> None:
    try:
        line.send("generate", share)
        missing = len(share)
        while missing:
            missing -= len(replies := line.receive()[0])
            arrived.put(replies)
    except (UserError, MachineError) as error:
        arrived.put(error)


def _prepare_update(actor: Actor, fresh: bool) -> None:
    assert actor.trainer
    actor.engine.rest()
    actor.trainer.checks_gap = fresh


def _digest(actor: Actor) -> bytes:
    return hashlib.sha256(actor.adapter_files()[checkpoints.WEIGHTS]).digest()


@contextmanager
def _other_end_explained() -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError):
        raise MachineError("another of the run's processes has ended") from None

"""Scoring across a Ray cluster. Each node runs the same verifier and sandbox, on a copy of the task's files."""

import os
import signal
import socket
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from upslope.envs.errors import MachineError, UserError
from upslope.envs.sandbox.protocol import Mode
from upslope.envs.task import Task
from upslope.envs.verify.pool import VerifierPool

MAX_PARCEL_BYTES = 4 << 30
RETRIES = 5  # After a node or a worker is lost.


class Parcel(NamedTuple):
    """All that a node needs, besides Upslope and the task's third-party imports."""

    task: Task
    sandbox: Mode
    files: dict[str, bytes]
    variables: dict[str, str]
    version: str


class Remote:
    """Stands for one place in the cluster's queue. Which node serves a request is up to Ray."""

    def __init__(self, function: Any, parcel: Any) -> None:
        self.function, self.parcel = function, parcel

    def ask(self, *request: Any) -> Any:
        import ray

        try:  # In a list, the parcel stays a reference, which a node fetches only once.
            answer = ray.get(self.function.remote([self.parcel], request))
        except (ray.exceptions.RayError, ConnectionError) as error:
            raise MachineError(f"the Ray cluster failed: {str(error).strip().splitlines()[-1]}") from None
        if isinstance(answer, Exception):
            raise answer
        return answer


@contextmanager
def scoring_on(address: str, judges: Mapping[str, VerifierPool], sandbox: Mode, workers: int | None) -> Iterator[None]:
    ray = _connect(address)
    try:
        for judge in judges.values():
            spec, resources = judge.task.spec, ray.cluster_resources()
            if not (places := int(resources.get("GPU" if spec.grants.gpu else "CPU", 0))):
                raise UserError(
                    f"The Ray cluster at {address} has no {'GPU' if spec.grants.gpu else 'CPU'} to score on."
                )
            function = ray.remote(num_cpus=1, num_gpus=int(spec.grants.gpu), max_retries=RETRIES, max_calls=0)(_serve)
            judge.enlist([Remote(function, ray.put(pack(judge.task, sandbox)))] * (workers or places), instead=True)
        yield
    finally:
        ray.shutdown()


def pack(task: Task, sandbox: Mode) -> Parcel:
    if task.adapter:
        raise UserError(f"--ray scores native tasks only, and {task.id} is in another tool's format.")
    paths = {file for path in (*task.folders, *task.data, *task.spec.grants.read) for file in _files_in(Path(path))}
    if sum(path.stat().st_size for path in paths) > MAX_PARCEL_BYTES:
        raise UserError(
            f"The files of {task.id} come to more than {MAX_PARCEL_BYTES >> 30} GB, too much to send to each node."
        )
    variables = {name: os.environ[name] for name in task.spec.grants.env if name in os.environ}
    return Parcel(task, sandbox, {str(path): path.read_bytes() for path in paths}, variables, version("upslope"))


def unpack(parcel: Parcel, root: str) -> Task:
    for path, content in parcel.files.items():
        (file := Path(root + path)).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    task = parcel.task
    grants = replace(task.spec.grants, read=[root + path for path in task.spec.grants.read])
    moved = {"folders": [root + path for path in task.folders], "data": [root + path for path in task.data]}
    return replace(task, spec=replace(task.spec, grants=grants), verifier=root + task.verifier, **moved)


_opened: dict[
    Any, tuple[VerifierPool, Any]
] = {}  # In a Ray worker: a judge for each parcel, and the folder of its files.


def _serve(references: list[Any], request: tuple[Any, ...]) -> Any:
    import ray

    try:
        key = references[0], os.environ.get("CUDA_VISIBLE_DEVICES")  # Ray may give each request another GPU.
        if key not in _opened:
            parcel: Parcel = ray.get(references[0])
            if parcel.version != version("upslope"):
                raise UserError(
                    f"{socket.gethostname()} has Upslope {version('upslope')}, and the run has {parcel.version}."
                )
            os.environ.update(parcel.variables)
            folder = tempfile.TemporaryDirectory(prefix="upslope-")
            _opened[key] = VerifierPool(unpack(parcel, folder.name), parcel.sandbox, workers=1), folder
        return _opened[key][0].ask(*request)
    except (UserError, MachineError) as error:
        return error


def _connect(address: str) -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError:
        raise UserError("Ray is not installed: `pip install '.[ray]'` in the checkout.") from None
    handler = signal.getsignal(signal.SIGTERM)
    try:
        host, _, port = address.rpartition("//")[2].rpartition(":")
        if address != "auto":  # Ray itself would keep trying for many minutes.
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, log_to_driver=False, logging_level="error")
    except (OSError, ValueError, OverflowError, RuntimeError) as error:
        raise UserError(f"Cannot reach a Ray cluster at '{address}' (HOST:PORT, or auto): {error}") from None
    signal.signal(signal.SIGTERM, handler)  # Ray puts in its own.
    return ray


def _files_in(path: Path) -> Iterator[Path]:
    """Less what is hidden, and any runs or virtual environments that are kept in a task's folder."""
    if path.is_file():
        yield path
    elif path.is_dir() and not any((path / mark).exists() for mark in ("run.db", "pyvenv.cfg")):
        for child in path.iterdir():
            if not child.name.startswith((".", "__pycache__")):
                yield from _files_in(child)

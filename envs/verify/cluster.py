"""Scores programs on a Ray cluster. Each node runs the same verifier and sandbox, on a copy of the task's files."""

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

MAX_BUNDLE_BYTES = 4 << 30
RETRIES = 5  # How often Ray retries a request whose node or worker was lost.


class Bundle(NamedTuple):
    """All that a node needs to score a task, apart from Upslope and the libraries that the task imports."""

    task: Task
    sandbox: Mode
    files: dict[str, bytes]
    variables: dict[str, str]
    version: str


class RayWorker:
    """A pool's worker that hands each request to Ray, which chooses the node."""

    def __init__(self, function: Any, bundle: Any) -> None:
        self.function, self.bundle = function, bundle

    def ask(self, method: str, *args: Any) -> Any:
        import ray

        try:  # Ray passes a reference inside a list as it is, so each worker fetches the bundle only once.
            answer = ray.get(self.function.remote([self.bundle], (method, *args)))
        except (ray.exceptions.RayError, ConnectionError) as error:
            raise MachineError(f"the Ray cluster failed: {str(error).strip().splitlines()[-1]}") from None
        if isinstance(answer, Exception):
            raise answer
        return answer


@contextmanager
def scoring_on(
    address: str, pools: Mapping[str, VerifierPool], sandbox: Mode, workers: int | None, spares_own_gpu: bool = False
) -> Iterator[None]:
    """Within the block, the pools score on the cluster at `address` instead of on this machine."""
    ray = _connect(address)
    try:
        for pool in pools.values():
            needs_gpu = pool.task.spec.grants.gpu
            if not (places := places_on(ray.nodes(), needs_gpu, socket.gethostname() if spares_own_gpu else None)):
                what = "node with a CPU and a GPU that the model does not use" if needs_gpu else "CPU"
                raise UserError(f"The Ray cluster at {address} has no {what} to score on.")
            where = {"label_selector": {"ray.io/node-id": f"in({','.join(places)})"}} if needs_gpu else {}
            options = {"num_cpus": 1, "num_gpus": int(needs_gpu), "max_retries": RETRIES, "max_calls": 0} | where
            worker = RayWorker(ray.remote(**options)(_serve), ray.put(pack(pool.task, sandbox)))
            pool.enlist([worker] * (workers or sum(places.values())), instead=True)
        yield
    finally:
        ray.shutdown()


def places_on(nodes: list[dict[str, Any]], needs_gpu: bool, spared_host: str | None) -> dict[str, int]:
    """How many programs each node can run at a time. Ray would wait for ever for a CPU and a GPU on different nodes."""

    def places(node: dict[str, Any]) -> int:
        cpus, gpus = (int(node["Resources"].get(name, 0)) for name in ("CPU", "GPU"))
        return min(cpus, gpus if node["NodeManagerHostname"] != spared_host else 0) if needs_gpu else cpus

    return {node["NodeID"]: places(node) for node in nodes if node["Alive"] and places(node)}


def pack(task: Task, sandbox: Mode) -> Bundle:
    if task.adapter:
        raise UserError(f"--ray scores native tasks only, and {task.id} is not one.")
    paths = {file for path in (*task.folders, *task.data, *task.spec.grants.read) for file in _files_in(Path(path))}
    if sum(path.stat().st_size for path in paths) > MAX_BUNDLE_BYTES:
        raise UserError(
            f"The files of {task.id} come to more than {MAX_BUNDLE_BYTES >> 30} GB, too much to send to each node."
        )
    variables = {name: os.environ[name] for name in task.spec.grants.env if name in os.environ}
    return Bundle(task, sandbox, {str(path): path.read_bytes() for path in paths}, variables, version("upslope"))


def unpack(bundle: Bundle, root: str) -> Task:
    """Write the bundle's files below `root`, and return its task with paths that lead there."""
    for path, content in bundle.files.items():
        (file := Path(root + path)).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    task = bundle.task
    grants = replace(task.spec.grants, read=[root + path for path in task.spec.grants.read])
    moved = {"folders": [root + path for path in task.folders], "data": [root + path for path in task.data]}
    return replace(task, spec=replace(task.spec, grants=grants), verifier=root + task.verifier, **moved)


# In a Ray worker, this holds a pool for each bundle and GPU, and the temporary folder with the bundle's files.
_opened: dict[Any, tuple[VerifierPool, Any]] = {}


def _serve(references: list[Any], request: tuple[Any, ...]) -> Any:
    """Answer one request on a node. Our own errors are returned, because Ray would wrap them if they were raised."""
    import ray

    try:
        key = references[0], os.environ.get("CUDA_VISIBLE_DEVICES")  # Ray may give each request another GPU.
        if key not in _opened:
            bundle: Bundle = ray.get(references[0])
            if bundle.version != version("upslope"):
                raise UserError(
                    f"{socket.gethostname()} has Upslope {version('upslope')}, and the run has {bundle.version}."
                )
            os.environ.update(bundle.variables)
            folder = tempfile.TemporaryDirectory(prefix="upslope-")
            _opened[key] = VerifierPool(unpack(bundle, folder.name), bundle.sandbox, workers=1), folder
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
    signal.signal(signal.SIGTERM, handler)  # Ray has replaced our handler with its own.
    return ray


def _files_in(path: Path) -> Iterator[Path]:
    """The files at or below a path, leaving out hidden files, runs and virtual environments."""
    if path.is_file():
        yield path
    elif path.is_dir() and not any((path / mark).exists() for mark in ("run.db", "pyvenv.cfg")):
        for child in path.iterdir():
            if not child.name.startswith((".", "__pycache__")):
                yield from _files_in(child)

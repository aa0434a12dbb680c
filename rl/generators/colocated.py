"""Runs vLLM on the trainer's GPU, as a child process on a private socket. It sleeps during each update."""

import importlib.util
import json
import os
import re
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from upslope.envs.errors import MachineError, UserError
from upslope.envs.machine import own_gpu
from upslope.envs.rpc import Remote
from upslope.envs.sandbox.channel import spawn
from upslope.rl.generators.vllm_engine import Adapter, VllmEngine
from upslope.rl.training.architectures import describe
from upslope.rl.training.model import ALLOCATOR, ModelSettings

LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # vLLM accepts only these as `max-lora-rank`.
# The launcher's variables would make vLLM take itself for one of the trainer's ranks.
LAUNCHER = re.compile(r"(LOCAL_|GROUP_|ROLE_)?(RANK|WORLD_SIZE)|MASTER_.*|TORCHELASTIC_.*|ACCELERATE_.*|VLLM_API_KEY")
ENVIRONMENT = {
    "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1",  # This opens the routes that load adapters.
    "VLLM_SERVER_DEV_MODE": "1",  # This opens the routes for sleeping and waking.
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
}


class Colocated(VllmEngine):
    def __init__(
        self,
        options: dict[str, object],
        device: str,
        temperature: float,
        ends: set[int],
        adapter: Adapter | None,
        log: Path,
        make_room: Callable[[], None],
    ) -> None:
        """Starts `vllm serve` with these options, and waits until it is ready. `make_room` frees the GPU for it."""
        from upslope.rl.generators.client import Client  # Runs without vLLM import this module too, and need no client.

        self.make_room = make_room
        make_room()
        python, private = required_python(), Path(tempfile.mkdtemp(prefix="upslope-"))
        client = Client("http://vllm/v1", seconds=None, socket=str(private / "socket"))
        super().__init__(client, temperature, ends, adapter, private / "adapters")
        self.device, self.log, self.asleep, client.check = device, log, False, self._check_alive
        self.process, channel = spawn("upslope.rl.generators.supervisor", environment(device))
        self.supervisor, self.lock = Remote(channel), threading.Lock()
        serve = ["serve", *flags({"uds": str(private / "socket")} | options)]
        try:
            self.supervisor.call(
                "start", [python, "-P", "-m", "vllm.entrypoints.cli.main", *serve], log.resolve(), private
            )
            while not self.client.models():
                self._check_alive()
                time.sleep(0.2)
        except BaseException:
            self.close()
            raise

    def rest(self) -> None:
        """Free the GPU: sleep level 1 moves the weights to host memory and drops the cache. Level 0 only pauses."""
        if not self.asleep:
            self.client.ask(f"/sleep?level={int(self.device == 'cuda')}", {})
        self.name, self.asleep = None, True

    def sync(self) -> str:
        if self.asleep:
            self.make_room()
            self.client.ask("/wake_up", {})
            self.asleep = False
        return super().sync()

    def close(self) -> None:
        self.supervisor.close()
        self.process.wait()

    def _is_alive(self) -> bool:
        with self.lock, suppress(EOFError, OSError):
            return bool(self.supervisor.call("is_running"))
        return False

    def _check_alive(self) -> None:
        if not self._is_alive():
            error = first_error(self.log.read_text(errors="replace")[-200_000:])
            cause = f" ({error[:400]})" if error else ""
            raise MachineError(
                f"vLLM ended{cause}; its log is {self.log}, and `--generator transformers` does without it"
            )


def first_error(log: str) -> str | None:
    """Later errors only follow from the first. Warnings name errors that did not end anything."""
    lines = (line for line in log.splitlines() if not re.search(r"\b(INFO|WARNING) |Warning: ", line))
    return next((found[0] for line in lines if (found := re.search(r"\b\w*[Ee]rror: .+", line))), None)


def started(start: Callable[[dict[str, object]], Colocated], options: dict[str, Any]) -> Colocated:
    """vLLM's warm-up takes memory beyond its share, by an amount that we can only estimate."""
    try:
        return start(options)
    except MachineError as error:
        if "out of memory" not in str(error).lower():
            raise
    return start(
        options | {"gpu-memory-utilization": round(0.85 * options["gpu-memory-utilization"], 3), "enforce-eager": True}
    )


def required_python() -> str:
    if not (python := python_with_vllm()):
        raise UserError(
            "vLLM is not installed: `pip install '.[vllm]'` in the checkout, or use --generator transformers."
        )
    return python


def python_with_vllm() -> str | None:
    """The Python that runs vLLM. It may be in another environment, since vLLM needs older versions of torch."""
    if not (chosen := os.environ.get("UPSLOPE_VLLM_PYTHON")):
        return sys.executable if importlib.util.find_spec("vllm") else None
    if not (python := shutil.which(os.path.expanduser(chosen))):
        raise UserError(f"UPSLOPE_VLLM_PYTHON is {chosen}, which is not a program. Give the path of a Python.")
    return python


def arguments(settings: ModelSettings, replies: int, adapted: bool, gpu_share: float) -> dict[str, object]:
    options: dict[str, object] = {"model": settings.model, "dtype": settings.dtype, "max-model-len": settings.context}
    options |= {
        "gpu-memory-utilization": round(gpu_share, 3),
        "max-num-seqs": min(256, replies),
    }
    options |= {"logprobs-mode": "processed_logprobs", "generation-config": "vllm", "enable-prefix-caching": True}
    options |= {"language-model-only": True} if describe(settings.model).has_vision else {}
    options |= {"quantization": "bitsandbytes"} if settings.quantization else {}
    if adapted:
        options |= {
            "enable-lora": True,
            "max-lora-rank": next((r for r in LORA_RANKS if r >= settings.lora_rank), settings.lora_rank),
        }
    if settings.device == "cuda":
        return options | {"enable-sleep-mode": True}
    # On a CPU, vLLM fails on a request with a seed when it cuts the prompt into chunks.
    return options | {"enforce-eager": True, "enable-chunked-prefill": False}


def environment(device: str) -> dict[str, str]:
    variables = ENVIRONMENT | {name: value for name, value in os.environ.items() if not LAUNCHER.fullmatch(name)}
    variables = dict(variables.items() - ALLOCATOR.items())
    if device == "cuda":
        if rank := int(os.environ.get("LOCAL_RANK", "0")):  # Ranks that compile at once must not share a cache.
            variables["VLLM_CACHE_ROOT"] = (
                f"{variables.get('VLLM_CACHE_ROOT', Path.home() / '.cache/vllm')}/rank-{rank}"
            )
        return variables | own_gpu()
    return {
        "VLLM_CPU_KVCACHE_SPACE": "1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "TORCH_COMPILE_DISABLE": "1",
    } | variables


def flags(options: dict[str, object]) -> list[str]:
    words = [str(options.pop("model"))]
    for name, value in {name.replace("_", "-"): value for name, value in options.items()}.items():
        if isinstance(value, bool):
            words.append(f"--{name}" if value else f"--no-{name}")
        elif value is not None:
            words.append(f"--{name}={value if isinstance(value, str) else json.dumps(value)}")
    return words

"""Tries each part of a machine that a training needs, with the same code that a run uses."""

import platform
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

import psutil

from upslope.buffers.records import Prompt
from upslope.envs.errors import MachineError
from upslope.envs.loading import load_task
from upslope.envs.machine import nvidia_driver, usable_cores
from upslope.envs.verify.pool import VerifierPool
from upslope.rl import defaults
from upslope.rl.config import Settings
from upslope.rl.generators import open_generator
from upslope.rl.types import Experience, Request

SETTINGS = ["model", "device", "dtype", "quantization", "generator", "vllm_server", "vllm", "sandbox"]
LIBRARIES = ["upslope", "torch", "transformers", "trl", "peft", "accelerate", "vllm", "bitsandbytes", "ray"]
REPLIES, REPLY_TOKENS, UPDATES = 4, 24, 12
# So high a learning rate that a few updates change the model beyond any doubt. One alone may be too few.
TRIAL = {"learning_rate": 1e-3, "reply_tokens": REPLY_TOKENS, "context": 1024, "parents": 1, "samples": REPLIES}
CLEAR_CHANGE = 0.3  # In log-probability for each token.
QUESTION = Prompt("Write a Python function that packs circles into a square.")


class Finding(NamedTuple):
    name: str
    passed: bool | None  # None if it could not be tried, because an earlier check failed.
    detail: str
    seconds: float


def examine(given: Settings) -> Iterator[Finding]:
    folder, can_go_on = Path(tempfile.mkdtemp(prefix="upslope-")), True
    with ExitStack() as stack:
        trial = Trial(given, folder, stack)
        yield _tried("machine", _machine)
        yield _tried("sandbox", lambda: _sandbox(given, folder))
        for check in (trial.libraries, trial.device, trial.load, trial.sample, trial.update, trial.adapter):
            finding = _tried(check.__name__, check) if can_go_on else Finding(check.__name__, None, "not tried", 0.0)
            can_go_on = bool(finding.passed)
            yield finding
    if can_go_on or not any(folder.glob("*.log")):  # A failure's message may point to a log.
        shutil.rmtree(folder)


def _tried(name: str, check: Callable[[], str]) -> Finding:
    start = time.monotonic()
    try:
        passed, detail = True, check()
    except Exception as error:  # Whatever goes wrong is what the report is for.
        passed, detail = False, f"{type(error).__name__}: {error}".replace(str(Path.home()), "~")
    return Finding(name, passed, detail, time.monotonic() - start)


def _machine() -> str:
    system = f"{platform.system()} {platform.release()} on {platform.machine()}, {' '.join(platform.libc_ver())}"
    memory = psutil.virtual_memory().total / 2**30
    return f"{system}, Python {platform.python_version()}, {usable_cores()} cores, {memory:.0f} GiB"


def _sandbox(given: Settings, folder: Path) -> str:
    (private := folder / "private").write_text("")
    mode = given.get("sandbox", "confined")
    with VerifierPool(task := load_task("circle-packing"), mode, workers=1) as verifier:
        if (seed := verifier.score(task.seed)).score is None:
            raise MachineError(f"a seed program gets `{seed.status}`. {seed.feedback}")
        if mode == "limits":
            return "limits alone, as asked"
        for what, line in {
            "read a file": f"open({str(private)!r})",
            "open a socket": "import socket; socket.socket()",
        }.items():
            if (outcome := verifier.score(f"{line}\n{task.seed}")).score is not None:
                raise MachineError(f"a program could {what}")
    from upslope.envs.sandbox.confine import has_landlock

    return f"{'Landlock' if has_landlock() else 'a user namespace'}, {1000 * outcome.seconds:.0f} ms for a program"


class Trial:
    """A very short training. Each method is one check, and needs those before it."""

    def __init__(self, given: Settings, folder: Path, stack: ExitStack) -> None:
        small = {} if given.get("vllm_server") else {"model": defaults.MACHINE["cpu"]["model"]}
        self.given, self.folder, self.stack = small | given | TRIAL, folder, stack

    def libraries(self) -> str:
        from upslope.rl.training.trainer import Trainer  # noqa: F401

        found = []
        for name in LIBRARIES:
            with suppress(PackageNotFoundError):
                found.append(f"{name} {version(name)}")
        return ", ".join(found)

    def device(self) -> str:
        from upslope.rl.training import model

        if (self.given.get("device") or model.default_device()) == "cpu":
            return "the CPU"
        (free, total), (name, cuda) = model.gpu_memory(), model.gpu_and_cuda()
        return f"{name}, driver {nvidia_driver()}, CUDA {cuda}, {free / 2**30:.1f} of {total / 2**30:.1f} GiB free"

    def load(self) -> str:
        from upslope.rl.training.worker_group import Worker

        self.config = config = defaults.complete(self.given | {"preset": "default", "ahead": False}, learns=True)
        self.worker = Worker(open_generator, self.stack)
        self.worker.load(config, self.folder, learns=True)
        return f"{config.model} in {config.quantization or config.dtype}, sampled by {config.generator}"

    def sample(self) -> str:
        start, self.first = time.monotonic(), self._replies(seed=0)
        tokens = sum(len(rollout.reply) for rollout, _ in self.first)
        return f"{REPLIES} replies at {tokens / (time.monotonic() - start):.0f} tokens/s"

    def update(self) -> str:
        """The mismatch from the first replies shows how far the model has moved."""
        figures = self.worker.update(self.first, checks_mismatch=True)
        for count in range(2, UPDATES + 1):
            if (moved := self.worker.update(self.first, checks_mismatch=False)["gap"]) > CLEAR_CHANGE:
                return f"gap {figures['gap']:.1e} at first, and {moved:.2f} after {count - 1} updates"
        raise MachineError(f"{UPDATES} updates did not change the model")

    def adapter(self) -> str:
        if (gap := self.worker.update(self._replies(seed=1), checks_mismatch=False)["gap"]) > self.config.max_gap:
            raise MachineError(f"{self.config.generator} differs from the trained model by {gap:.2f} a token")
        return f"{self.config.generator} samples from the trained model, with a gap of {gap:.1e}"

    def _replies(self, seed: int) -> Experience:
        requests = {n: Request(QUESTION, REPLIES * seed + n) for n in range(REPLIES)}
        replies = {id: reply for batch in self.worker.generate(requests) for id, reply in batch.items()}
        return [(reply.rollout, 1.0 if id % 2 else -1.0) for id, reply in sorted(replies.items()) if reply.rollout]

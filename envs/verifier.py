"""A task's evaluate.py, loaded: calling it, and turning what it returns or raises into an outcome."""

import importlib.util
import inspect
import json
import math
import numbers
import random
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeGuard

import msgspec
import numpy as np

from upslope.envs.errors import MachineError, UserError, suggest
from upslope.envs.outcome import Outcome, Status
from upslope.envs.sandbox.program import Candidate, CandidateFailed, Program, Sandbox
from upslope.envs.sandbox.protocol import RANDOM_SEED
from upslope.envs.task import Task

RESULT_KEYS = ("score", "metrics", "feedback", "solution", "instances")
FEEDBACK_CHARS = 4000


class Verifier:
    def __init__(self, task: Task, sandbox: Sandbox) -> None:
        self.task, self.sandbox = task, sandbox
        self.extras: dict[str, Any] = {"params": task.spec.params}
        try:
            self.module = _import(Path(task.verifier))
            self._load_instances()
        except UserError:
            raise
        except (Exception, SystemExit) as error:
            raise UserError(f"Cannot load {task.verifier}: {self._describe(error)}") from None
        if not callable(getattr(self.module, "evaluate", None)):
            raise UserError(f"{task.verifier} must define `evaluate(program)`.")

    def score(self, source: str) -> Outcome:
        """Run a program under `evaluate`."""
        start = time.monotonic()
        candidate, outcome = self._run(source)
        if candidate.killed:  # Perhaps by the machine, short of memory or shutting down. Twice, it is the program.
            candidate, outcome = self._run(source)
        return msgspec.structs.replace(outcome, seconds=time.monotonic() - start)

    def verify(self, solution: Any) -> Outcome:
        """Score a bare solution."""
        if not hasattr(self.module, "verify"):
            raise UserError(f"{self.task.verifier} defines no `verify(solution)`, so only programs can be scored.")
        return self._judge(self.module.verify, lambda: solution)

    def _run(self, source: str) -> tuple[Candidate, Outcome]:
        with self.sandbox.start() as candidate:
            outcome = self._judge(self.module.evaluate, lambda: Program(candidate, source))
        return candidate, candidate.failure or outcome

    def _judge(self, function: Callable[..., Any], subject: Callable[[], Any]) -> Outcome:
        _seed()  # A score must not depend on which worker gave it, or on what that worker scored before.
        signal.setitimer(signal.ITIMER_REAL, self.task.spec.limits.verifier_seconds)  # Unhandled, so it kills.
        try:
            result = self._call(function, subject())
        except (ImportError, OSError) as error:
            raise MachineError(f"the verifier failed: {self._describe(error)}") from None
        except CandidateFailed as error:
            return Outcome(Status.ERROR, feedback=str(error))
        except (Exception, SystemExit) as error:
            if isinstance(error, AttributeError) and isinstance(error.obj, Program):
                return Outcome(Status.ERROR, feedback=str(error))
            deliberate = type(error) in (AssertionError, ValueError) and str(error)
            return Outcome(Status.INVALID, feedback=_text(deliberate or self._describe(error)))
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        return self._outcome(result if isinstance(result, dict) else {"score": result})

    def _outcome(self, result: dict[Any, Any]) -> Outcome:
        for key in result.keys() - RESULT_KEYS:
            raise UserError(f"{self.task.verifier} returned the unknown key '{key}'. {suggest(str(key), RESULT_KEYS)}")
        score, feedback = result.get("score"), _text(result.get("feedback") or "")
        if not _finite(score):
            return Outcome(Status.INVALID, feedback=feedback or _text(f"The score is not a finite number: {score!r}."))
        try:
            details = {key: _plain(result[key]) for key in ("metrics", "solution", "instances") if key in result}
            return msgspec.convert({"status": "ok", "score": float(score), "feedback": feedback} | details, Outcome)
        except (TypeError, ValueError, RecursionError) as error:
            return Outcome(Status.INVALID, feedback=_text(f"The verifier's result cannot be stored: {error}"))

    def _load_instances(self) -> None:
        _seed()
        if self.task.data:
            if not hasattr(self.module, "load_instances"):
                raise UserError(f"The task {self.task.id} takes no --data: it defines no `load_instances(paths)`.")
            self.extras["instances"] = self._call(self.module.load_instances, list(map(Path, self.task.data)))
        elif hasattr(self.module, "make_instances"):
            self.extras["instances"] = self._call(self.module.make_instances, RANDOM_SEED)

    def _call(self, function: Callable[..., Any], subject: Any) -> Any:
        """Pass `params` and `instances` to a function that names them."""
        names = list(inspect.signature(function).parameters)[1:]
        return function(subject, **{name: self.extras[name] for name in names if name in self.extras})

    def _describe(self, error: BaseException) -> str:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self.task.verifier]
        return f"{type(error).__name__}: {error}" + (f" (evaluate.py, line {frames[-1].lineno})" if frames else "")


def _import(path: Path) -> Any:
    sys.path.insert(0, str(path.parent))  # For the task's other modules.
    sys.dont_write_bytecode = True
    spec = importlib.util.spec_from_file_location("evaluate", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _seed() -> None:
    random.seed(RANDOM_SEED)
    np.random.seed(RANDOM_SEED)


def _finite(score: Any) -> TypeGuard[float]:
    try:
        return isinstance(score, numbers.Real) and math.isfinite(score)
    except OverflowError:
        return False


def _text(value: Any) -> str:
    return str(value)[:FEEDBACK_CHARS].encode(errors="replace").decode()


def _plain(value: Any) -> Any:
    """A copy that JSON can hold: arrays become lists, and numbers that are not finite become None."""

    def simplify(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic) and item.dtype.kind != "c":
            return item.tolist()
        raise TypeError(f"it holds a {type(item).__name__}")

    return json.loads(msgspec.json.encode(value, enc_hook=simplify))

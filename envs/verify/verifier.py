"""A task's evaluate.py, loaded: calling it, and turning what it returns or raises into an outcome."""

import importlib.util
import inspect
import json
import math
import numbers
import os
import runpy
import signal
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeGuard

import msgspec
import numpy as np
from msgspec.structs import replace

from upslope.envs import blocks, files, formats
from upslope.envs.errors import MachineError, UserError, suggest
from upslope.envs.formats import survey
from upslope.envs.outcome import Outcome, Split, Status
from upslope.envs.sandbox.program import Candidate, CandidateFailed, Program, Sandboxes
from upslope.envs.sandbox.protocol import RANDOM_SEED
from upslope.envs.task import Limits, Task
from upslope.envs.verify.instances import Instances, seed_verifier

RESULT_KEYS = ("score", "metrics", "feedback", "solution", "instances", "retry")
FEEDBACK_CHARS = 4000


class Verifier:
    def __init__(self, task: Task, sandboxes: Sandboxes) -> None:
        self.task, self.sandboxes = task, sandboxes
        path = Path(task.verifier)
        try:
            self.module = formats.formats()[task.adapter] if task.adapter else _import(path)
        except (Exception, SystemExit) as error:
            raise UserError(f"Cannot load {path}: {self._describe(error)}") from None
        if not callable(getattr(self.module, "evaluate", None)):
            raise UserError(f"{path} must define `evaluate(program)`.")
        driver = formats.INSIDE / self.module.DRIVER if task.adapter else path.with_name("driver.py")
        self.driver = files.read(driver) if _names(self.module.evaluate, "driver") else None
        self.evaluator = "" if task.is_protected else files.read(path)  # It shares the candidate's process.
        self.instances = Instances(replace(task, data=[]) if task.adapter else task, self._hook)
        self.survey: survey.Survey | None = None  # It is None while it is being made.
        if not task.is_protected:
            self.survey = survey.of(task, sandboxes, self._try_seed)

    def score(self, source: str, split: Split, seeds: Sequence[int]) -> Outcome:
        """Run a program under `evaluate`, once for each seed. It must succeed every time."""
        if self.task.adapter and self.task.is_python and (fault := blocks.syntax_fault(source)):
            return Outcome(Status.ERROR, feedback=fault)  # Such an evaluator might catch that, and give it a score.
        instances = self.instances.of(split)
        limits, start, outcomes = self._limits(instances), time.monotonic(), list[Outcome]()
        for seed in seeds:
            candidate, outcome = self._run(source, instances, seed, limits)
            if candidate.killed:  # Perhaps by the machine, short of memory or shutting down. Twice, it is the program.
                candidate, outcome = self._run(source, instances, seed, limits)
            if outcome.score is None:
                return replace(outcome, seconds=time.monotonic() - start)
            outcomes.append(outcome)
        mean = statistics.mean(outcome.score or 0.0 for outcome in outcomes)
        return replace(outcomes[0], score=mean, seconds=time.monotonic() - start)

    def verify(self, solution: Any) -> Outcome:
        """Score a bare solution."""
        if outcome := self.reverify(solution, "all" if self.task.data else "search"):
            return outcome
        raise UserError(f"{self.task.verifier} defines no `verify(solution)`, so only programs can be scored.")

    def reverify(self, solution: Any, split: Split = "search") -> Outcome | None:
        """Score a solution that a search found. None where the task cannot score one by itself."""
        if not hasattr(self.module, "verify"):
            return None
        instances = self.instances.of(split)
        check = partial(self._call, self.module.verify, solution, instances=instances)
        return self._judge(check, RANDOM_SEED, self._limits(instances))

    def picture(self, outcome: Outcome) -> bytes | None:
        """A PNG, from `draw(figure)` of the task's picture.py, which gets the parts that it names."""
        from upslope.envs import pictures

        paths = [Path(folder, "picture.py") for folder in self.task.folders if not self.task.adapter]
        if not (path := next(filter(Path.is_file, paths), None)):
            return pictures.png(lambda figure: pictures.draw(figure, outcome.solution, outcome.vector))
        signal.setitimer(signal.ITIMER_REAL, self.task.spec.limits.verifier_seconds)
        try:
            draw = runpy.run_path(str(path))["draw"]
            parts = {"solution": outcome.solution, "results": outcome.instances, "metrics": outcome.metrics}
            parts |= {"instances": self.instances.of("search")} if _names(draw, "instances") else {}
            return pictures.png(partial(self._call, draw, **parts))
        except Exception as error:
            raise UserError(f"`draw` of {path.name} failed: {self._describe(error)}") from None
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def splits(self) -> list[Split]:
        return self.instances.beyond_search()

    def _try_seed(self) -> tuple[list[str], Outcome]:
        candidate, outcome = self._run(
            self.task.seed or formats.probe(self.task), None, RANDOM_SEED, self._limits(None)
        )
        return candidate.opened, outcome

    def _run(self, source: str, instances: list[Any] | None, seed: int, limits: Limits) -> tuple[Candidate, Outcome]:
        def evaluate(**extras: Any) -> Any:
            program = source if self.task.adapter else Program(candidate, "program", source, seed)
            driver = (
                Program(candidate, "driver", self.driver, seed if self.task.adapter else None) if self.driver else None
            )
            return self._call(self.module.evaluate, program, instances=instances, driver=driver, **extras)

        with self.sandboxes.suiting(source + self.evaluator).start(limits) as candidate:
            outcome = self._judge(evaluate, seed, limits)
        return candidate, candidate.failure or outcome

    def _limits(self, instances: list[Any] | None) -> Limits:
        """A task can say how much more work than usual some instances are, and the time limits grow with it."""
        limits, workload = self.task.spec.limits, self._hook("workload")
        factor = max(1.0, workload(instances)) if workload else 1.0
        seconds = limits.seconds * (1 if self.task.exact_timeout else factor)
        return replace(limits, seconds=seconds, verifier_seconds=limits.verifier_seconds * factor)

    def _judge(self, check: Callable[..., Any], seed: int, limits: Limits) -> Outcome:
        # A score must not depend on which worker gave it, or on what that worker scored before.
        own_seed = seed_verifier(f"score {seed}")
        signal.setitimer(signal.ITIMER_REAL, limits.verifier_seconds)  # Unhandled, so it kills.
        try:
            result = check(seed=own_seed)
        except (ImportError, OSError) as error:
            raise MachineError(f"the verifier failed: {self._describe(error)}") from None
        except UserError:
            raise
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
        if self.task.adapter and "status" in result:
            return Outcome(Status(result["status"]), feedback=_text(result["feedback"]))
        for key in result.keys() - RESULT_KEYS:
            raise UserError(f"{self.task.verifier} returned the unknown key '{key}'. {suggest(str(key), RESULT_KEYS)}")
        if result.get("retry"):
            raise MachineError(f"the verifier says that it failed: {_text(result['retry'])}")
        score, feedback = result.get("score"), _text(result.get("feedback") or "")
        if not _finite(score):
            return Outcome(Status.INVALID, feedback=feedback or _text(f"The score is not a finite number: {score!r}."))
        try:
            details = {key: _plain(result[key]) for key in ("metrics", "solution", "instances") if key in result}
            return msgspec.convert({"status": "ok", "score": float(score), "feedback": feedback} | details, Outcome)
        except (TypeError, ValueError, RecursionError) as error:
            return Outcome(Status.INVALID, feedback=_text(f"The verifier's result cannot be stored: {error}"))

    def _hook(self, name: str) -> Callable[[Any], Any] | None:
        """One of the task's optional functions. No program is involved yet, so a failure is the user's to mend."""

        def call(subject: Any) -> Any:
            seed_verifier(f"{name} {subject}" if name == "make_instances" else name)
            try:
                return self._call(getattr(self.module, name), subject)
            except (Exception, SystemExit) as error:
                deliberate = type(error) is ValueError and str(error)
                raise UserError(
                    deliberate or f"`{name}` of {self.task.verifier} failed: {self._describe(error)}"
                ) from None

        return call if hasattr(self.module, name) else None

    def _call(self, function: Callable[..., Any], subject: Any, **extras: Any) -> Any:
        """Pass `params` and the extras to a function that names them."""
        extras |= {"params": self.task.spec.params} | (
            {"task": self.task, "survey": self.survey} if self.task.adapter else {}
        )
        return function(subject, **{name: extra for name, extra in extras.items() if _names(function, name)})

    def _describe(self, error: BaseException) -> str:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self.task.verifier]
        return f"{type(error).__name__}: {error}" + (f" (evaluate.py, line {frames[-1].lineno})" if frames else "")


def _import(path: Path) -> Any:
    os.chdir(path.parent)  # For the task's own data files and modules.
    sys.path.insert(0, str(path.parent))
    sys.dont_write_bytecode = True
    spec = importlib.util.spec_from_file_location("evaluate", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@cache
def _names(function: Callable[..., Any], argument: str) -> bool:
    return argument in list(inspect.signature(function).parameters)[1:]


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

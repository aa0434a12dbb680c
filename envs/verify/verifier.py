"""Runs a program in the sandbox under a task's verifier, and turns what that returns or raises into an outcome.

All of this happens in a worker's process. A native task is scored by its evaluate.py, and a task in another tool's
format by that format's adapter. A repository has a verifier of its own, in repository.py.
"""

import importlib.util
import inspect
import os
import runpy
import signal
import statistics
import sys
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec.structs import replace

from upslope.envs import blocks, files, formats
from upslope.envs.errors import MachineError, UserError
from upslope.envs.outcome import Outcome, Split, Status
from upslope.envs.repository import toolchains
from upslope.envs.sandbox.launcher import Sandboxes
from upslope.envs.sandbox.program import Candidate, CandidateFailed, Program
from upslope.envs.sandbox.protocol import RANDOM_SEED
from upslope.envs.task import Limits, Task
from upslope.envs.verify import allowlist, results
from upslope.envs.verify.files_used import FilesUsed
from upslope.envs.verify.instances import Instances, seed_verifier
from upslope.envs.verify.shell import SourceFile


class Verifier(ABC):
    """What all kinds of verifier share. A `VerifierPool` calls the public methods by name."""

    def __init__(self, task: Task, sandboxes: Sandboxes) -> None:
        self.task, self.sandboxes = task, sandboxes
        self.instances = Instances(replace(task, data=[]), lambda name: None)

    @abstractmethod
    def score(self, source: str, split: Split, seeds: Sequence[int]) -> Outcome: ...

    def verify(self, solution: Any) -> Outcome:
        """Score a solution that comes without a program."""
        if outcome := self.reverify(solution, "all" if self.task.data else "search"):
            return outcome
        raise UserError(f"{self.task.verifier} defines no `verify(solution)`, so only programs can be scored.")

    def reverify(self, solution: Any, split: Split = "search") -> Outcome | None:
        """Score again a solution that a search found. The result is None if the task can only score programs."""
        return None

    def picture(self, outcome: Outcome) -> bytes | None:
        """A PNG of an outcome, or None if there is nothing to draw."""
        from upslope.envs import pictures

        return pictures.png(lambda figure: pictures.draw(figure, outcome.solution, outcome.vector))

    def splits(self) -> list[Split]:
        return self.instances.beyond_search()

    @abstractmethod
    def files(self) -> list[str]:
        """The files that scores depend on, as far as is known yet, by their path from the verifier's folder."""

    def _to_outcome(self, result: Any) -> Outcome:
        return results.with_objectives(results.to_outcome(result, self.task.verifier), self.task.spec.objectives)


class ProcessVerifier(Verifier):
    """Scores a program by talking to one sandboxed process."""

    sandboxed_source = ""  # Any code of the task's that is run in the sandbox beside each program.

    def score(self, source: str, split: Split, seeds: Sequence[int]) -> Outcome:
        """Run a program once for each random seed, and give the mean score. It must succeed every time."""
        instances = self.instances.of(split)
        limits, start = self._limits(instances), time.monotonic()
        outcomes = []
        for seed in seeds:
            candidate, outcome = self._run(source, instances, seed, limits)
            # The machine may have killed it, for lack of memory or to shut down. The second time, we blame the program.
            if candidate.killed:
                candidate, outcome = self._run(source, instances, seed, limits)
            if outcome.score is None:
                return replace(outcome, seconds=time.monotonic() - start)
            outcomes.append(outcome)
        mean = statistics.mean(outcome.score or 0.0 for outcome in outcomes)
        return replace(outcomes[0], score=mean, seconds=time.monotonic() - start)

    @abstractmethod
    def _evaluate(
        self, candidate: Candidate, source: str, instances: list[Any] | None, program_seed: int, verifier_seed: int
    ) -> Any:
        """Load a program into the candidate's process, and return the verifier's result for it."""

    def _limits(self, instances: list[Any] | None) -> Limits:
        return self.task.spec.limits

    def _run(self, source: str, instances: list[Any] | None, seed: int, limits: Limits) -> tuple[Candidate, Outcome]:
        with self.sandboxes.for_source(source + self.sandboxed_source).start(limits) as candidate:
            outcome = self._guarded(partial(self._evaluate, candidate, source, instances, seed), seed, limits)
        return candidate, candidate.failure or outcome

    def _guarded(self, check: Callable[[int], Any], seed: int, limits: Limits) -> Outcome:
        """Call the task's code under its time limit, and decide whose fault any exception is."""
        # A score must not depend on which worker gave it, or on what that worker scored before.
        verifier_seed = seed_verifier(f"score {seed}")
        try:
            with _killed_after(limits.verifier_seconds):
                result = check(verifier_seed)
        except (ImportError, OSError) as error:
            raise MachineError(f"the verifier failed: {self._describe(error)}") from None
        except UserError:
            raise
        except CandidateFailed as error:
            return Outcome(Status.ERROR, feedback=str(error))
        except (Exception, SystemExit) as error:
            if isinstance(error, AttributeError) and isinstance(error.obj, Program):
                return Outcome(Status.ERROR, feedback=str(error))  # The program lacks a function that it must define.
            is_refusal = type(error) in (AssertionError, ValueError) and str(error)
            return results.failure(Status.INVALID, str(error) if is_refusal else self._describe(error))
        return self._to_outcome(result)

    def _describe(self, error: BaseException) -> str:
        """An exception, with the line of the verifier that it came from."""
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self.task.verifier]
        place = f" ({Path(self.task.verifier).name}, line {frames[-1].lineno})" if frames else ""
        return f"{type(error).__name__}: {error}{place}"


class NativeVerifier(ProcessVerifier):
    """A task's evaluate.py. It runs in this process, and gets only plain data from the program."""

    def __init__(self, task: Task, sandboxes: Sandboxes, used: FilesUsed) -> None:
        super().__init__(task, sandboxes)
        self.used = used
        path = Path(task.verifier)
        try:
            self.module = _import(path)
        except (Exception, SystemExit) as error:
            raise UserError(f"Cannot load {path}: {self._describe(error)}") from None
        if not callable(getattr(self.module, "evaluate", None)):
            raise UserError(f"{path} must define `evaluate(program)`.")
        self.driver = files.read(path.with_name("driver.py")) if _takes(self.module.evaluate, "driver") else None
        self.instances = Instances(task, self._hook)
        if not task.is_python:
            self.toolchain = toolchains.find("", [task.spec.language], path.parent)
            sandboxes.change(builds=True, readable=self.toolchain.readable)

    def reverify(self, solution: Any, split: Split = "search") -> Outcome | None:
        if not hasattr(self.module, "verify"):
            return None
        instances = self.instances.of(split)

        def check(seed: int) -> Any:
            return self._call(self.module.verify, solution, instances=instances, seed=seed)

        return self._guarded(check, RANDOM_SEED, self._limits(instances))

    def picture(self, outcome: Outcome) -> bytes | None:
        """If the task has a picture.py, its `draw(figure)` does the drawing, and gets the parts that it asks for."""
        from upslope.envs import pictures

        paths = [Path(folder, "picture.py") for folder in self.task.folders]
        if not (path := next(filter(Path.is_file, paths), None)):
            return super().picture(outcome)
        try:
            with _killed_after(self.task.spec.limits.verifier_seconds):
                draw = runpy.run_path(str(path))["draw"]
                parts = {"solution": outcome.solution, "results": outcome.instances, "metrics": outcome.metrics}
                if _takes(draw, "instances"):
                    parts["instances"] = self.instances.of("search")
                return pictures.png(partial(self._call, draw, **parts))
        except Exception as error:
            raise UserError(f"`draw` of {path.name} failed: {self._describe(error)}") from None

    def files(self) -> list[str]:
        return self.used.names()

    def _evaluate(
        self, candidate: Candidate, source: str, instances: list[Any] | None, program_seed: int, verifier_seed: int
    ) -> Any:
        program: Program | SourceFile
        if self.task.is_python:
            program = Program(candidate, "program", source, program_seed)
        else:
            program = SourceFile(candidate, self.toolchain.environment, self.task.program_name, source)
        driver = Program(candidate, "driver", self.driver) if self.driver else None
        extras = {"instances": instances, "driver": driver, "seed": verifier_seed, "source": source}
        return self._call(self.module.evaluate, program, **extras)

    def _limits(self, instances: list[Any] | None) -> Limits:
        """A task's `workload` says how many times the usual work these instances are. The time limits grow as much."""
        limits, workload = self.task.spec.limits, self._hook("workload")
        factor = max(1.0, workload(instances)) if workload else 1.0
        seconds = limits.seconds * (1 if self.task.exact_timeout else factor)
        return replace(limits, seconds=seconds, verifier_seconds=limits.verifier_seconds * factor)

    def _hook(self, name: str) -> Callable[[Any], Any] | None:
        """An optional function of evaluate.py. No program is involved in these, so a failure is a `UserError`."""

        def call(subject: Any) -> Any:
            seed_verifier(f"{name} {subject}" if name == "make_instances" else name)
            try:
                return self._call(getattr(self.module, name), subject)
            except (Exception, SystemExit) as error:
                if type(error) is ValueError and str(error):  # This is how a task rejects the user's data.
                    raise UserError(str(error)) from None
                raise UserError(f"`{name}` of {self.task.verifier} failed: {self._describe(error)}") from None

        return call if hasattr(self.module, name) else None

    def _call(self, function: Callable[..., Any], subject: Any, **extras: Any) -> Any:
        """Call a function of the task's with `subject`, and with those of `params` and the extras that it takes."""
        extras["params"] = self.task.spec.params
        return function(subject, **{name: extra for name, extra in extras.items() if _takes(function, name)})


class AdapterVerifier(ProcessVerifier):
    """A task in another tool's format. Its adapter scores a program by calling a driver in the sandbox."""

    def __init__(self, task: Task, sandboxes: Sandboxes) -> None:
        super().__init__(task, sandboxes)
        assert task.adapter
        self.adapter = formats.ADAPTERS[task.adapter]
        self.driver = files.read(self.adapter.DRIVER)
        self.allowlist: allowlist.Allowlist | None = None  # It is still None during the trial run that finds it.
        if task.has_sandboxed_evaluator:
            self.sandboxed_source = files.read(Path(task.verifier))
            self.allowlist = allowlist.apply(task, sandboxes, self._trial_run)

    def score(self, source: str, split: Split, seeds: Sequence[int]) -> Outcome:
        # Another tool's evaluator might catch a syntax error, and give the program a score all the same.
        if self.task.is_python and (fault := blocks.syntax_fault(source)):
            return Outcome(Status.ERROR, feedback=fault)
        return super().score(source, split, seeds)

    def files(self) -> list[str]:
        return self.allowlist.depends if self.allowlist else self.task.depends

    def _evaluate(
        self, candidate: Candidate, source: str, instances: list[Any] | None, program_seed: int, verifier_seed: int
    ) -> Any:
        driver = Program(candidate, "driver", self.driver, program_seed)
        return self.adapter.evaluate(source, driver, self.task, self.allowlist.metrics if self.allowlist else None)

    def _to_outcome(self, result: Any) -> Outcome:
        if isinstance(result, Outcome):
            return results.failure(result.status, result.feedback)
        return super()._to_outcome(result)

    def _trial_run(self) -> tuple[list[str], Outcome]:
        """Score the seed, and return the files that were opened meanwhile along with its outcome."""
        source = self.task.seed or self.adapter.EMPTY_PROGRAM
        candidate, outcome = self._run(source, None, RANDOM_SEED, self.task.spec.limits)
        return candidate.opened, outcome


@contextmanager
def _killed_after(seconds: float) -> Iterator[None]:
    """Set an alarm that has no handler, and so kills this process. The pool reports that as a timeout."""
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _import(path: Path) -> ModuleType:
    os.chdir(path.parent)  # A verifier finds its own data files and modules by their bare names.
    sys.path.insert(0, str(path.parent))
    sys.dont_write_bytecode = True
    spec = importlib.util.spec_from_file_location("evaluate", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@cache
def _takes(function: Callable[..., Any], parameter: str) -> bool:
    """Whether a function has a parameter of this name, after its first."""
    return parameter in list(inspect.signature(function).parameters)[1:]

"""Scores a change to a repository: it is checked, built, tested and then measured, the cheapest step first."""

import json
import math
import re
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from statistics import mean, median
from typing import Any, NoReturn

from msgspec.structs import replace

from upslope.envs import blocks, fileset
from upslope.envs.errors import MachineError, UserError
from upslope.envs.outcome import Outcome, Split, Status
from upslope.envs.repository.workspace import FOLDER, Version
from upslope.envs.sandbox.launcher import Sandboxes
from upslope.envs.task import Repository, Task
from upslope.envs.verify import profiling, results
from upslope.envs.verify.private_copy import Failed, PrivateCopy
from upslope.envs.verify.shell import Ran
from upslope.envs.verify.verifier import Verifier

KEPT_BUILDS = 8  # A promising program is run again many times.
# A candidate's command may take this many times as long as the original's, and this many seconds more.
SLOWER, GRACE = 5, {"build": 60, "test": 10, "run": 2}
TRIES, DISTURBANCE = 3, 0.03  # A run is disturbed if it waits longer than usual by this share of its time.
NUMBER = re.compile(r"(?<![\w.])[-+]?(?:\d{1,3}(?:,\d{3})+|\d*\.?\d+)(?:\.\d*)?(?:[eE][-+]?\d+)?|\b(?:nan|inf)\b")
TEST_COUNTS = re.compile(r"\b(\d+) passed\b|^Ran (\d+) tests?\b|^\W*pass (\d+)$", re.MULTILINE)
EMBEDDED_TESTS = re.compile(
    r"^#\[cfg\(test\)\]\s*mod \w+ \{.*?^\}|^[ \t]*>>> [^\n]*(?:\n[ \t]*[^\s\"'][^\n]*)*", re.M | re.S
)
DIFFERENT = "The output of `{}` differs from the original's."  # It never shows the right one, which could be copied.


class RepositoryVerifier(Verifier):
    def __init__(self, task: Task, repository: Repository, sandboxes: Sandboxes) -> None:
        super().__init__(task, sandboxes)
        self.repository, self.copy = repository, PrivateCopy(task, repository, sandboxes)
        self.workspace = self.copy.workspace
        self.limits = dict.fromkeys(GRACE, task.spec.limits.seconds)
        self.builds: dict[str, Version] = {}
        try:
            self._try_the_original()
        except Failed as failure:
            advice = "It runs in a sandbox, on a copy of the files that Git does not ignore."
            raise UserError(f"{task.id} fails before any change. {advice} {failure.outcome.feedback}") from None

    def score(self, source: str, split: Split, seeds: Sequence[int]) -> Outcome:
        self.instances.of(split)
        start = time.monotonic()
        try:
            changed = self._checked(source)
            version = self._built(source, changed) if changed else self.original
            result = self._speed_up(version, seeds) if self.repository.time else self._measure(version, seeds)
            lines = fileset.diff(self.task.files, changed).splitlines()
            size = sum(line[:1] in "+-" for line in lines if line) - 2 * len(changed)
            result["metrics"] |= {"changed_lines": size} | ({"profile": self.profile} if self.profile else {})
            outcome = self._to_outcome({"feedback": _in_words(self.profile)} | result)
        except Failed as failure:
            outcome = failure.outcome
        return replace(outcome, seconds=time.monotonic() - start)

    def files(self) -> list[str]:
        return self.task.depends

    def prints_nothing(self) -> bool:
        return self.is_silent

    # The original

    def _try_the_original(self) -> None:
        """Build it, note what its commands print and how long they take, and see that edits would reach them."""
        if setup := self.repository.setup:
            self._succeed(setup, "build", Status.ERROR, f"The set-up `{setup}` fails")
        self.copy.write(self.task.files)  # The checkout may have changed since the task was loaded.
        built, tested = self._build(self.task.files), self._test()
        self.test_counts, self.original = _test_counts(tested), self.workspace.save()
        ran = self._run(self.original, 0)
        # A run starts afresh each time. Only compiled modules are kept, as they would be in any checkout.
        after = self.workspace.save()
        folders = {name for name, stored in self.original.items() if stored == FOLDER}
        compiled = [name for name in after if "/__pycache__" in name and name.partition("/__pycache__")[0] in folders]
        self.original = self.original | {name: after[name] for name in compiled}
        self.original_writes = after != self.original
        for name, each in {"build": built, "test": tested, "run": ran}.items():
            if each and not self.task.exact_timeout:
                self.limits[name] = min(math.ceil(SLOWER * each.seconds + GRACE[name]), self.limits[name])
        if self.repository.checks_output and (again := self._run(self.original, 0)).digest != ran.digest:
            raise UserError(_varies(self.repository.time, ran, again))
        self.is_silent, self.least_wait = not ran.output.strip(), ran.waited
        self.profile: dict[str, float] = {}
        if self.task.is_own_repository:
            self._check_that_edits_matter(ran)
            self.workspace.load(self.original)
            self.profile = profiling.profile(self.copy, self.repository.command, 2 * self.limits["run"] + 10)

    def _check_that_edits_matter(self, original: Ran) -> None:
        """A command that uses an installed package or an old binary would time the same code for ever."""
        self.workspace.load(self.original)
        self.copy.write({path: f")]}} broken\n{text}" for path, text in self.task.files.items()})
        with suppress(Failed):
            self._build({})
            broken = self._run(self.workspace.save(), 0)
            if broken.digest == original.digest or self.repository.any_output:
                raise UserError(
                    f"`{self.repository.command}` runs as before when the files to edit are broken, so no edit would "
                    "reach it. It may need a `build` command, or use an installed copy of them (try `pip install -e`)."
                )

    # A candidate

    def _checked(self, source: str) -> fileset.Files:
        try:
            changed = fileset.changed_files(self.task, source)
            for path, text in changed.items():
                original = self.task.files[path]
                if blocks.split(text)[::2] != blocks.split(original)[::2]:
                    raise ValueError(f"it changes {path} outside the EVOLVE-BLOCK markers")
                if not all(test in text for test in EMBEDDED_TESTS.findall(original)):
                    raise ValueError(f"it changes tests within {path}")
        except ValueError as error:
            _fail(Status.INVALID, f"The change cannot be used: {error}.")
        return changed

    def _built(self, source: str, changed: fileset.Files) -> Version:
        if not (version := self.builds.pop(source, None)):
            self.workspace.load(self.original)
            self.workspace.keep_only([self.original, *self.builds.values()])
            self.copy.write(changed)
            self._build(changed)
            version = self.workspace.save()  # Before the tests, so that nothing which they leave reaches a timed run.
            if _test_counts(self._test()) < self.test_counts:  # The code under test could simply exit with status 0.
                _fail(Status.INVALID, f"Fewer tests pass than the original's {self.test_counts}.")
        self.builds = dict([*self.builds.items(), (source, version)][-KEPT_BUILDS:])
        return version

    def _speed_up(self, version: Version, seeds: Sequence[int]) -> dict[str, Any]:
        if version is self.original:
            return {"score": 1.0, "metrics": {}}
        pairs = [self._timed_pair(version, seed) for seed in seeds]
        ours, theirs = map(median, zip(*pairs, strict=True))
        score = median(before / after for after, before in pairs)
        return {"score": score, "metrics": {"seconds": ours, "original_seconds": theirs}}

    def _timed_pair(self, version: Version, seed: int) -> tuple[float, float]:
        """The candidate's time and the original's. The seed decides which goes first.

        If another process has kept either from the processor, both run again, and each one's shortest time counts.
        """
        ours, theirs = list[Ran](), list[Ran]()
        for _ in range(TRIES):
            if seed % 2:
                theirs.append(self._run_original(seed))
            ours.append(self._run(version, seed))
            if not seed % 2:
                theirs.append(self._run_original(seed))
            if self.repository.checks_output and ours[-1].digest != theirs[-1].digest:
                _fail(Status.INVALID, DIFFERENT.format(self.repository.time))
            self.least_wait = min(self.least_wait, theirs[-1].waited)
            best = [min(runs, key=lambda ran: ran.seconds) for runs in (ours, theirs)]
            if all(ran.waited < max(self.least_wait, 0) + DISTURBANCE * ran.seconds + 0.001 for ran in best):
                break
        return best[0].seconds, best[1].seconds

    def _measure(self, version: Version, seeds: Sequence[int]) -> dict[str, Any]:
        runs = [self._run(version, seed) for seed in seeds]
        readings = [_reading(ran.output, self.repository.measure, self.task.is_own_repository) for ran in runs]
        result = {"score": mean(score for score, _ in readings), "metrics": readings[0][1]}
        return result if self.task.is_own_repository else result | {"feedback": runs[0].errors[-1500:].strip()}

    # The commands

    def _build(self, changed: fileset.Files) -> Ran | None:
        """Compiling Python finds a syntax error, and spares the timed runs a cost that the original's do not have."""
        modules, python = [f"./{path}" for path in changed if path.endswith(".py")], self.copy.toolchain.python
        if modules and python:
            compiling = shlex.join([python, "-S", "-m", "py_compile", *modules])
            self._succeed(compiling, "build", Status.ERROR, "It does not compile")
        if not (command := self.repository.build):
            return None
        return self._succeed(command, "build", Status.ERROR, f"The build `{command}` fails")

    def _test(self) -> Ran | None:
        command = self.repository.test
        return self._succeed(command, "test", Status.INVALID, f"The tests `{command}` fail") if command else None

    def _run(self, version: Version, seed: int) -> Ran:
        self.workspace.load(version)
        command = self.repository.command
        return self._succeed(command, "run", Status.ERROR, f"`{command}` fails", UPSLOPE_SEED=str(seed))

    def _run_original(self, seed: int) -> Ran:
        try:
            ran = self._run(self.original, seed)
        except Failed as failure:
            raise MachineError(f"the original of {self.task.id} failed a run. {failure.outcome.feedback}") from None
        self.workspace.is_dirty = self.original_writes  # Looking for changes takes a while in a large repository.
        return ran

    def _succeed(self, command: str, stage: str, status: Status, news: str, **variables: str) -> Ran:
        if (ran := self.copy.run(command, self.limits[stage], **variables)).status:
            _fail(status, f"{news}:\n{ran.complaint}")
        return ran


def _fail(status: Status, feedback: str) -> NoReturn:
    raise Failed(results.failure(status, feedback))


def _test_counts(ran: Ran | None) -> int:
    """How many tests passed, where the runner says so as pytest, unittest, cargo, Jest and Node do."""
    return sum(int("".join(found)) for found in TEST_COUNTS.findall(f"{ran.output}\n{ran.errors}")) if ran else 0


def _reading(output: str, command: str, is_own: bool) -> tuple[float, dict[str, Any]]:
    """The last line is a JSON object with a `score` and any other metrics, or else its last number is the score."""
    line = output.strip().rpartition("\n")[2]
    with suppress(ValueError, RecursionError):
        if isinstance(metrics := json.loads(line), dict):
            if not is_own:  # Harbor's tests name their one reward so, or give several of equal weight.
                with suppress(TypeError):
                    metrics["score"] = metrics.pop("reward") if "reward" in metrics else mean(metrics.values())
            if type(score := metrics.pop("score", None)) not in (int, float):
                _fail(Status.INVALID, f"`{command}` printed a JSON object without a number under `score`.")
            return score, metrics
    if not (numbers := NUMBER.findall(line)):
        _fail(Status.INVALID, f"The last line that `{command}` printed has no number: {line[:200]!r}.")
    return float(numbers[-1].replace(",", "")), {}


def _varies(command: str, first: Ran, second: Ran) -> str:
    pairs = zip(first.output.splitlines(), second.output.splitlines(), strict=False)
    example = next((f" ({one[:80]!r}, then {other[:80]!r})" for one, other in pairs if one != other), "")
    return (
        f"`{command}` prints something else each time{example}, so a candidate's output cannot be checked against it. "
        "Have it print its results alone, with any timings on standard error, or pass --any-output to `upslope new`."
    )


def _in_words(profile: dict[str, float]) -> str:
    shares = [f"`{name}` {share:.0%}" for name, share in list(profile.items())[:5] if share >= 0.01]
    return f"Before any change, the time went to {', '.join(shares)}." if shares else ""

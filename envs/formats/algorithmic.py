"""Frontier-CS's algorithmic problems.

The C++ program is built and run in the sandbox. The problem's checker runs outside it, so the score is protected.
"""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from upslope.envs import files
from upslope.envs.errors import UserError
from upslope.envs.formats import folders
from upslope.envs.formats.protocol import INSIDE
from upslope.envs.outcome import Outcome, Status
from upslope.envs.task import Grants, Limits, Spec, Task, read_seed

DRIVER = INSIDE / "compiled.py"
EMPTY_PROGRAM = "int main() {}\n"
COMPILE = ["g++", "-O2", "-pipe", "-std=gnu++17"]
COMPILE_SECONDS, CHECKER_SECONDS, OUTPUT_MB = 60.0, 10.0, 128
ACCEPTED, PARTIAL = 0, 7  # Exit statuses of a checker that is written with testlib.
MAX_CASES, LIMIT_KEYS = 10_000, ("time_limit", "memory_limit")
UNITS = {"": 1, "s": 1, "ms": 1e-3, "k": 2**-10, "m": 1, "g": 2**10}  # Factors that give seconds or MiB.


class Case(NamedTuple):
    """One test: the paths of its input and of the expected answer, and its limits."""

    input: str
    answer: str
    seconds: float
    memory_mb: float


def recognises(folder: Path) -> bool:
    return all((folder / name).is_file() for name in ("statement.txt", "config.yaml"))


def load(folder: Path, params: Mapping[str, Any], data: list[str]) -> Task:
    config = folders.read_yaml(folder / "config.yaml")
    cases, interactive = _cases(folder, config), config.get("type") == "interactive"
    checker = config.get("interactor", "interactor.cc") if interactive else config.get("checker", "chk.cc")
    needed = [checker, *(name for case in cases for name in (case.input, case.answer))]
    if missing := [name for name in needed if not (folder / name).is_file()]:
        raise UserError(f"The Frontier-CS problem {folder} lacks {', '.join(missing[:3])}.")
    if not shutil.which("g++"):
        raise UserError("Frontier-CS's algorithmic problems need g++, which is not on the PATH.")
    memory = round(max(case.memory_mb for case in cases))
    # These are loose limits for the whole sandbox, compiler included. `_failure` applies each test's own.
    limits = Limits(
        seconds=COMPILE_SECONDS + sum(2 * case.seconds + 1 for case in cases),
        verifier_seconds=5 * COMPILE_SECONDS + len(cases) * (CHECKER_SECONDS + 1),
        memory_mb=2 * memory + 2048,
        processes=128,
        files_mb=2 * OUTPUT_MB,
        stack_mb=memory,
    )
    rules = f"\n\nWrite a C++17 program. It has {cases[0].seconds:g} s and {memory} MB for each test."
    program = folders.choose(folder, "program", [r"(seed|initial)\.(cpp|cc)"], params)
    spec = Spec(
        files.read(folder / "statement.txt").strip() + rules,
        "max",
        limits=limits,
        failure_score=0.0,
        language="cpp",
        grants=Grants(env=["PATH"], commands=True),
        params={
            "problem": folder.name,
            "program": program,
            "interactive": interactive,
            "cases": list(map(list, cases)),
        },
    )
    return Task(
        f"frontier-{folder.name}",
        spec,
        seed=read_seed(folder / program) if program else "",
        verifier=str(folder / checker),
        folders=[str(folder)],
        adapter="algorithmic",
        suffix=".cpp",
        depends=[os.path.relpath(folder / name, (folder / checker).parent) for name in needed],
    )


def evaluate(source: str, driver: Any, task: Task, seed_metrics: list[str] | None) -> dict[str, Any] | Outcome:
    folder, params = Path(task.folders[0]), task.spec.params
    checker = _compiled_checker(Path(task.verifier), folder)
    run_case = _run_interactive if params["interactive"] else _run_and_check
    if (errors := driver.build(COMPILE, source, COMPILE_SECONDS)) is not None:
        return Outcome(Status.ERROR, feedback=f"It does not compile:\n{errors}")
    results: list[dict[str, Any]] = []
    for case in (Case(*each) for each in params["cases"]):
        located = case._replace(input=str(folder / case.input), answer=str(folder / case.answer))
        with tempfile.TemporaryDirectory() as scratch:
            result = run_case(driver, checker, located, Path(scratch))
        results.append({"name": Path(case.input).name} | result)
    lines = [f"Test {n}: {each['score']:.4g}. {each['message']}" for n, each in enumerate(results[:10], 1)]
    metrics = {"unbounded_score": fmean(each["unbounded_score"] for each in results)}
    return {
        "score": fmean(each["score"] for each in results),
        "metrics": metrics,
        "instances": results,
        "feedback": "\n".join(lines),
    }


def _run_and_check(driver: Any, checker: Path, case: Case, scratch: Path) -> dict[str, Any]:
    """The program is handed open files as its streams, so it never gets access to the folder with the answers."""
    with open(case.input, "rb") as stdin, open(scratch / "output", "wb") as stdout:
        run = driver.run(driver.hand_over([stdin.fileno(), stdout.fileno()]), 2 * case.seconds)
    if failure := _failure(run, case):
        return _scored(failure, None)
    if (scratch / "output").stat().st_size > OUTPUT_MB << 20:
        return _scored("Too much output.", None)
    try:
        done = subprocess.run(
            [checker, case.input, "output", case.answer], cwd=scratch, capture_output=True, timeout=CHECKER_SECONDS
        )
    except subprocess.TimeoutExpired:
        return _scored("The checker ran out of time.", None)
    return _scored((done.stdout or done.stderr).decode(errors="replace"), done.returncode)


def _run_interactive(driver: Any, interactor: Path, case: Case, scratch: Path) -> dict[str, Any]:
    """The program and the interactor talk through a pair of pipes, and the interactor gives the verdict."""
    with ExitStack() as stack:
        report = stack.enter_context(open(scratch / "report", "w+", errors="replace"))
        pipe = subprocess.PIPE
        command = [str(interactor), case.input, "output", case.answer]
        # Like Python, the interactor then ignores SIGPIPE, so it still gives its verdict if the program has exited.
        process = stack.enter_context(
            subprocess.Popen(command, cwd=scratch, stdin=pipe, stdout=pipe, stderr=report, restore_signals=False)
        )
        stack.callback(process.kill)
        assert process.stdin and process.stdout
        with process.stdin, process.stdout:
            ends = driver.hand_over([process.stdout.fileno(), process.stdin.fileno()])
        if failure := _failure(driver.run(ends, 2 * case.seconds), case):
            return _scored(failure, None)
        try:
            code = process.wait(CHECKER_SECONDS)  # The program has exited, so only the verdict is left.
        except subprocess.TimeoutExpired:
            return _scored("The interactor ran out of time.", None)
        report.seek(0)
        return _scored(report.read(1 << 20), code)


def _failure(run: dict[str, Any], case: Case) -> str | None:
    """Why a run gets no points whatever it printed, if it broke a limit or crashed."""
    if run["stopped"] or run["seconds"] > case.seconds:
        return f"Time limit of {case.seconds:g} s exceeded."
    if run["memory_mb"] > case.memory_mb:
        return f"Memory limit of {case.memory_mb:g} MB exceeded."
    return f"The program failed with status {run['status']}." if run["status"] else None


def _scored(message: str, code: int | None) -> dict[str, Any]:
    """One test's result, from the checker's message and exit status. The status is None if it gave no verdict.

    Only the checker decides the ratio: nothing that a failed program printed is ever passed as `message`.
    """
    # A rejection can quote the program's output, so a ratio in a rejection is ignored.
    verdict = message if code in (ACCEPTED, PARTIAL) else ""
    ratio, unbounded = (re.search(rf"{name}: (\d+\.?\d*|\.\d+)", verdict) for name in ("Ratio", "RatioUnbounded"))
    score = 100 * float(ratio[1]) if ratio else 100.0 * (code == ACCEPTED)
    beyond = 100 * float(unbounded[1]) if unbounded else score
    return {"score": score, "unbounded_score": beyond, "message": message.strip()[:200]}


def _compiled_checker(source: Path, folder: Path) -> Path:
    """Compile the checker or interactor into the user's cache folder, unless an earlier run has done so."""
    places = [folder, *(parent / "judge" / "include" for parent in folder.parents)]
    headers = [place / "testlib.h" for place in places if (place / "testlib.h").is_file()][:1]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in (source, *headers))).hexdigest()[:24]
    with files.made_once(built := files.cache_folder() / "checkers" / digest) as partial:
        if partial:
            include = [f"-I{header.parent}" for header in headers]
            done = subprocess.run(
                [*COMPILE, *include, "-xc++", source, "-o", partial / "checker"],
                capture_output=True,
                text=True,
                errors="replace",
            )
            if done.returncode:
                cause = next((line for line in done.stderr.splitlines() if "error" in line), "")
                raise UserError(f"{source} does not compile: {cause}")
    return built / "checker"


def _cases(folder: Path, config: dict[str, Any]) -> list[Case]:
    """The tests of config.yaml. A subtask either lists its `cases`, or gives `n_cases` that have numbered files."""

    def named(end: str, number: int, suffix: str) -> str:
        return f"{config.get(f'{end}_prefix', '')}{number}{config.get(f'{end}_suffix', suffix)}"

    cases: list[Case] = []
    try:
        # The `[{}]` below make an empty list fail in the same way as a missing key.
        usual = config | {key.removesuffix("_limit"): config[key] for key in config.keys() & LIMIT_KEYS}
        for subtask in config["subtasks"] or [{}]:
            numbers = range(len(cases) + 1, len(cases) + 1 + min(subtask.get("n_cases", 0), MAX_CASES))
            numbered = [{"input": named("input", n, ".in"), "output": named("output", n, ".ans")} for n in numbers]
            for case in numbered or subtask["cases"] or [{}]:
                limits, answer = usual | subtask | case, _answer_file(folder, case["output"])
                cases.append(
                    Case(f"testdata/{case['input']}", answer, _amount(limits["time"]), _amount(limits["memory"]))
                )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{folder / 'config.yaml'} must give tests and limits: {error} is missing or wrong.") from None
    return cases


def _answer_file(folder: Path, name: str) -> str:
    """Some problems name their answers `.ans` in the config and `.out` on disk, or the other way round."""
    named = Path("testdata", name)
    other = named.with_suffix(".out" if named.suffix == ".ans" else ".ans")
    return str(other if (folder / other).is_file() and not (folder / named).is_file() else named)


def _amount(text: Any) -> float:
    """A time such as `900ms` in seconds, or a size such as `1g` in MiB."""
    if not (found := re.fullmatch(r"([\d.]+) *(ms|s|[kmg]?)i?b?", str(text).strip().lower())):
        raise ValueError(repr(text))
    return float(found[1]) * UNITS[found[2]]

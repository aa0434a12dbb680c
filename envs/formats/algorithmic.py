"""Frontier-CS's algorithmic problems. The C++ candidate is built and run in the sandbox, and the checker outside it."""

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
from upslope.envs.task import Grants, Limits, Spec, Task, read_seed

DRIVER = "compiled.py"
COMPILE = ["g++", "-O2", "-pipe", "-std=gnu++17"]
COMPILE_SECONDS, CHECKER_SECONDS, OUTPUT_MB = 60.0, 10.0, 128
ACCEPTED, PARTIAL = 0, 7  # testlib's exit statuses.
MAX_CASES, LIMIT_KEYS = 10_000, ("time_limit", "memory_limit")
UNITS = {"": 1, "s": 1, "ms": 1e-3, "k": 2**-10, "m": 1, "g": 2**10}  # To seconds, and to MiB.


class Case(NamedTuple):
    input: str
    answer: str
    seconds: float
    memory_mb: float


def recognises(folder: Path) -> bool:
    return all((folder / name).is_file() for name in ("statement.txt", "config.yaml"))


def load(folder: Path, params: Mapping[str, Any], data: list[str]) -> Task:
    config = folders.table(folder / "config.yaml")
    cases, interactive = _cases(folder, config), config.get("type") == "interactive"
    checker = config.get("interactor", "interactor.cc") if interactive else config.get("checker", "chk.cc")
    needed = [checker, *(name for case in cases for name in case[:2])]
    if missing := [name for name in needed if not (folder / name).is_file()]:
        raise UserError(f"The Frontier-CS problem {folder} lacks {', '.join(missing[:3])}.")
    if not shutil.which("g++"):
        raise UserError("Frontier-CS's algorithmic problems need g++, which is not on the PATH.")
    wall, memory = sum(2 * case.seconds + 1 for case in cases), round(max(case.memory_mb for case in cases))
    checking = 5 * COMPILE_SECONDS + len(cases) * (CHECKER_SECONDS + 1)
    limits = Limits(COMPILE_SECONDS + wall, checking, 2 * memory + 2048, 128, 2 * OUTPUT_MB, stack_mb=memory)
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
    seed = read_seed(folder / program) if program else ""
    details: dict[str, Any] = {"adapter": "algorithmic", "suffix": ".cpp"}
    details["depends"] = [os.path.relpath(folder / name, (folder / checker).parent) for name in needed]
    return Task(f"frontier-{folder.name}", spec, seed, str(folder / checker), [str(folder)], **details)


def evaluate(source: str, driver: Any, params: dict[str, Any], task: Task) -> dict[str, Any]:
    checker, folder = _built(Path(task.verifier), Path(task.folders[0])), Path(task.folders[0])
    if (errors := driver.build(COMPILE, source, COMPILE_SECONDS)) is not None:
        return {"status": "error", "feedback": f"It does not compile:\n{errors}"}
    results: list[dict[str, Any]] = []
    for case in (Case(*each) for each in params["cases"]):
        given = Case(str(folder / case.input), str(folder / case.answer), *case[2:])
        with tempfile.TemporaryDirectory() as scratch:
            result = (_interact if params["interactive"] else _check)(driver, checker, given, Path(scratch))
        results.append({"name": Path(case.input).name} | result)
    lines = [f"Test {n}: {each['score']:.4g}. {each['message']}" for n, each in enumerate(results[:10], 1)]
    metrics = {"unbounded_score": fmean(each["unbounded_score"] for each in results)}
    return {
        "score": fmean(each["score"] for each in results),
        "metrics": metrics,
        "instances": results,
        "feedback": "\n".join(lines),
    }


def _check(driver: Any, checker: Path, case: Case, scratch: Path) -> dict[str, Any]:
    with open(case.input, "rb") as stdin, open(scratch / "output", "wb") as stdout:
        run = driver.run(driver.hand_over([stdin.fileno(), stdout.fileno()]), 2 * case.seconds)
    if fault := _fault(run, case) or ((scratch / "output").stat().st_size > OUTPUT_MB << 20 and "Too much output."):
        return _scored(fault, None)
    try:
        done = subprocess.run(
            [checker, case.input, "output", case.answer], cwd=scratch, capture_output=True, timeout=CHECKER_SECONDS
        )
    except subprocess.TimeoutExpired:
        return _scored("The checker ran out of time.", None)
    return _scored((done.stdout or done.stderr).decode(errors="replace"), done.returncode)


def _interact(driver: Any, interactor: Path, case: Case, scratch: Path) -> dict[str, Any]:
    with ExitStack() as stack:
        report, pipe = stack.enter_context(open(scratch / "report", "w+", errors="replace")), subprocess.PIPE
        command = [str(interactor), case.input, "output", case.answer]
        # It inherits Python's deafness to SIGPIPE, and so still gives its verdict when the program has gone.
        process = stack.enter_context(
            subprocess.Popen(command, cwd=scratch, stdin=pipe, stdout=pipe, stderr=report, restore_signals=False)
        )
        stack.callback(process.kill)
        assert process.stdin and process.stdout
        with process.stdin, process.stdout:
            ends = driver.hand_over([process.stdout.fileno(), process.stdin.fileno()])
        if fault := _fault(driver.run(ends, 2 * case.seconds), case):
            return _scored(fault, None)
        try:
            code = process.wait(CHECKER_SECONDS)  # The program has gone, so only the verdict is left.
        except subprocess.TimeoutExpired:
            return _scored("The interactor ran out of time.", None)
        report.seek(0)
        return _scored(report.read(1 << 20), code)


def _fault(run: dict[str, Any], case: Case) -> str | None:
    if run["stopped"] or run["seconds"] > case.seconds:
        return f"Time limit of {case.seconds:g} s exceeded."
    if run["memory_mb"] > case.memory_mb:
        return f"Memory limit of {case.memory_mb:g} MB exceeded."
    return f"The program failed with status {run['status']}." if run["status"] else None


def _scored(message: str, code: int | None) -> dict[str, Any]:
    """The ratio is the checker's alone. Nothing that a failed program printed is ever in `message`."""
    # A rejection can quote the program's own words, so a ratio in one counts for nothing.
    verdict = message if code in (ACCEPTED, PARTIAL) else ""
    ratio, unbounded = (re.search(rf"{name}: (\d+\.?\d*|\.\d+)", verdict) for name in ("Ratio", "RatioUnbounded"))
    score = 100 * float(ratio[1]) if ratio else 100.0 * (code == ACCEPTED)
    beyond = 100 * float(unbounded[1]) if unbounded else score
    return {"score": score, "unbounded_score": beyond, "message": message.strip()[:200]}


def _built(source: Path, folder: Path) -> Path:
    """The checker or interactor, compiled once for all runs."""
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
    def named(end: str, number: int, suffix: str) -> str:
        return f"{config.get(f'{end}_prefix', '')}{number}{config.get(f'{end}_suffix', suffix)}"

    cases: list[Case] = []
    try:
        usual = config | {key.removesuffix("_limit"): config[key] for key in config.keys() & LIMIT_KEYS}
        for subtask in config["subtasks"] or [{}]:
            numbers = range(len(cases) + 1, len(cases) + 1 + min(subtask.get("n_cases", 0), MAX_CASES))
            numbered = [{"input": named("input", n, ".in"), "output": named("output", n, ".ans")} for n in numbers]
            for case in numbered or subtask["cases"] or [{}]:
                limits, answer = usual | subtask | case, Path("testdata", case["output"])
                other = answer.with_suffix(".out" if answer.suffix == ".ans" else ".ans")
                answer = other if (folder / other).is_file() and not (folder / answer).is_file() else answer
                amounts = _amount(limits["time"]), _amount(limits["memory"])
                cases.append(Case(f"testdata/{case['input']}", str(answer), *amounts))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{folder / 'config.yaml'} must give tests and limits: {error} is missing or wrong.") from None
    return cases


def _amount(text: Any) -> float:
    if not (found := re.fullmatch(r"([\d.]+) *(ms|s|[kmg]?)i?b?", str(text).strip().lower())):
        raise ValueError(repr(text))
    return float(found[1]) * UNITS[found[2]]

"""The driver for other tools' evaluators, which load the program themselves. It runs in the sandbox.

Its functions return a report. A failure is reported under `lacks` for a module that the evaluator is missing, under
`closed` for a file that it needs and cannot read, and under `error` for anything else.
"""

import asyncio
import importlib.util
import inspect
import io
import itertools
import json
import os
import re
import runpy
import shutil
import sys
import traceback
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

INSIDE = Path("inside").resolve()  # It holds stand-ins for the tools' own packages.
ARTIFACT_CHARS = 2000
# The sandbox ignores changes to a file's mode, so this wrapper copies ld's output into a new, executable file.
LINKER = """#!/bin/sh
ld "$@" || exit
out=a.out; while [ $# -gt 0 ]; do [ "$1" = -o ] && out=$2; shift; done
cp "$0" "$out.new" && cat "$out" > "$out.new" && mv "$out.new" "$out"
"""
state: dict[str, Any] = {}


def load_evaluator(path: str, source: str, suffix: str) -> dict[str, Any]:
    """Import an OpenEvolve evaluator, and report which stages of a cascade it defines."""
    _set_up(path, source, f"candidate_program{suffix}")
    spec = importlib.util.spec_from_file_location("evaluation_module", path)
    assert spec and spec.loader
    module = state["evaluator"] = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        assert hasattr(module, "evaluate"), "it must define `evaluate(program_path)`"
    except (Exception, SystemExit) as error:
        return _failure(error)
    stages = [f"evaluate_stage{n}" for n in (1, 2, 3)]
    return {"stages": list(itertools.takewhile(lambda name: hasattr(module, name), stages))}


def call_evaluator(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Call one of the loaded evaluator's functions on the program, and report its metrics and artifacts."""
    try:
        result = getattr(state["evaluator"], name)(state["program"], **arguments)
        result = asyncio.run(result) if inspect.iscoroutine(result) else result
    except (Exception, SystemExit) as error:
        return _failure(error)
    metrics, artifacts = getattr(result, "metrics", result), getattr(result, "artifacts", None) or {}
    if not isinstance(metrics, dict):
        return {"error": f"The evaluator returned {type(result).__name__}, not metrics."}
    texts = {
        key: value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        for key, value in artifacts.items()
    }
    return _plain({"metrics": metrics, "artifacts": {key: text[:ARTIFACT_CHARS] for key, text in texts.items()}})


def run_script(path: str, source: str, name: str, arguments: list[str], wanted: list[str]) -> dict[str, Any]:
    """Run an evaluator that is a script. Report what it printed, and those of the `wanted` JSON files that it wrote."""
    _set_up(path, source, name)
    (out := Path("results").absolute()).mkdir()
    sys.argv = [path, *(word.format(program=state["program"], out=out, folder=Path(path).parent) for word in arguments)]
    report: dict[str, Any] = {}
    with redirect_stdout(output := io.StringIO()), redirect_stderr(complaints := io.StringIO()):
        try:
            runpy.run_path(path, run_name="__main__")
        except SystemExit as ending:
            report = {"error": f"{complaints.getvalue()[-1500:]}Its exit status: {ending.code}"} if ending.code else {}
        except Exception as error:
            report = _failure(error)
    for file in wanted:
        with suppress(OSError, ValueError):
            report[file] = json.loads((out / file).read_text())
    return _plain(report | {"output": output.getvalue()[-100_000:]})


def mirror(script: str, depth: int) -> str:
    """Give a script a writable version of its folder, and of `depth` folders above that. Return its new path.

    The script itself is copied, and everything around it is linked.
    """
    real, copy = Path(script).parents[depth], Path(".mirror").absolute()
    for name in Path(script).parts[-depth - 1 :]:
        copy.mkdir()
        for entry in real.iterdir():
            if entry == Path(script):
                shutil.copyfile(entry, copy / entry.name)
            elif entry.name != name:
                (copy / entry.name).symlink_to(entry)
        real, copy = real / name, copy / name
    return str(copy)


def _set_up(evaluator: str, source: str, name: str) -> None:
    """Make the sandbox look like the machine that the evaluator was written for."""
    here = os.getcwd()
    (program := Path(here, "candidate", name)).parent.mkdir()
    program.write_text(source, errors="replace")
    words = {program.stem, *re.findall(r"\w+", source)}
    state.update(program=str(program), text=Path(evaluator).read_text(errors="replace"), words=words)
    sys.path[:0] = [os.path.dirname(evaluator), str(INSIDE)]
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    os.environ.update(HOME=here, TMPDIR=here, PYTHONPATH=str(INSIDE), PYTHONDONTWRITEBYTECODE="1", MPLBACKEND="agg")
    os.environ.setdefault("USER", "sandbox")  # `getpass` would otherwise need /etc/passwd.
    if sys.platform == "linux":
        (linker := Path(here, ".compilers", "ld")).parent.mkdir()
        linker.touch(0o755)
        linker.write_text(LINKER)
        os.environ["COMPILER_PATH"] = str(linker.parent)
        runpy.run_path(str(INSIDE / "semaphores.py"))["install"]()


def _failure(error: BaseException) -> dict[str, Any]:
    """The report for an exception, which says whether the task or the program is at fault."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename == state["program"]]
    # A missing module that the program names is the program's own mistake, however the evaluator ran it.
    if (
        isinstance(error, ModuleNotFoundError)
        and not own
        and (error.name or "").partition(".")[0] not in state["words"]
    ):
        return {"lacks": error.name}
    # A closed file is the program's mistake too, unless only the evaluator names it.
    if isinstance(error, PermissionError) and not own and isinstance(error.filename, str):
        path = Path(error.filename).resolve()
        if path.name in state["text"] and path.stem not in state["words"] and path.is_file() and not _can_read(path):
            return {"closed": str(path)}
    lines = [*traceback.format_list(own[-3:]), *traceback.format_exception_only(error)]
    return _plain({"error": "".join(lines).strip()[-2000:]})


def _can_read(path: Path) -> bool:
    """Try to open the file, since `os.access` does not know about the sandbox."""
    with suppress(PermissionError), path.open("rb"):
        return True
    return False


def _plain(report: dict[str, Any]) -> dict[str, Any]:
    """Turn a report into plain data, and remove the scratch folder's name, which would make prompts vary by run."""
    text = json.dumps(
        report, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value), skipkeys=True
    )
    return json.loads(text.replace(os.path.dirname(state["program"]) + os.sep, ""))

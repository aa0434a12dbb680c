"""Task formats as plug-ins: a user's function or class, and choosing a built-in format by name."""

import json
import sys
from pathlib import Path
from types import ModuleType

import msgspec
import pytest
from helpers import make_task, write_files

from upslope.envs import suites
from upslope.envs.errors import UserError
from upslope.envs.formats.user import build_task
from upslope.envs.loading import load_task, load_tasks, locate
from upslope.envs.task import Task
from upslope.envs.verify.checks import check
from upslope.envs.verify.pool import VerifierPool

FORMAT = """
import json
from pathlib import Path

from upslope.envs.formats.user import build_task


def puzzle(folder):
    if not (folder / "puzzle.json").exists():
        return None
    return build_task(
        folder,
        statement="Return a number whose square is near {{target}}.",
        direction="min",
        seed="def guess():\\n    return 1.0",
        verifier=Path(__file__).with_name("check.py"),
        params=json.loads((folder / "puzzle.json").read_text()),
        limits={"seconds": 5},
    )


class Puzzles:
    def recognises(self, folder):
        return (folder / "puzzle.json").exists()

    def load(self, folder, params, data):
        return puzzle(folder)
"""
VERIFIER = """
def evaluate(program, params):
    return abs(program.guess() ** 2 - params["target"])
"""
PUZZLE = "mine/format.py:puzzle"


def importable(function):
    """A name of the form `module:name` for a function."""
    sys.modules["format_under_test"] = module = ModuleType("format_under_test")
    module.format = function
    return "format_under_test:format"


@pytest.fixture(autouse=True)
def puzzles():
    write_files(Path("mine"), {"format.py": FORMAT, "check.py": VERIFIER})
    write_files(Path("puzzles"), {f"{n}/puzzle.json": json.dumps({"target": n}) for n in (2, 3, 10)})


@pytest.mark.parametrize("name", [PUZZLE, "mine/format.py:Puzzles"])
def test_a_users_format_gives_a_protected_task(name):
    (task,) = load_tasks(["puzzles/3"], {"target": "5"}, format=name)
    assert (task.id, task.statement, task.direction) == ("3", "Return a number whose square is near 5.", "min")
    assert task.is_protected and task.has_user_format and task.spec.limits.seconds == 5
    findings, seed = check(task, "confined")
    assert seed.score == 4 and all(finding.passed for finding in findings), findings


def test_a_stored_task_loads_again_from_anywhere_and_scores_without_its_format(monkeypatch):
    task, home = load_task("puzzles/3", format=PUZZLE), Path.cwd()
    stored = msgspec.json.decode(msgspec.json.encode(task), type=Task)
    monkeypatch.chdir("puzzles")
    assert load_task(stored.name, format=stored.format) == task
    (home / "mine/format.py").unlink()
    with VerifierPool(stored, workers=1) as pool:
        assert pool.score("def guess(): return 2").score == 1
        assert "(check.py, line 3)" in pool.score("def guess(): return 'two'").feedback
        assert "PermissionError" in pool.score(f"open({stored.verifier!r})").feedback
        assert pool.verifier_files() == ["check.py"]


def test_a_suite_leaves_out_a_problem_that_the_format_fails_on(capsys):
    write_files(Path("puzzles"), {"4/puzzle.json": "{", "notes/todo.txt": ""})
    assert suites.members("puzzles") is None
    assert [Path(each).name for each in suites.members("puzzles@held-out", PUZZLE)] == ["3"]
    assert [Path(each).name for each in suites.expand(["puzzles"], format=PUZZLE)] == ["2", "3", "10"]
    assert "JSONDecodeError" in (said := capsys.readouterr().err) and "(format.py, line 17)" in said
    with pytest.raises(UserError, match="does not recognise it"):
        locate("puzzles/notes", format=PUZZLE)


def test_built_in_and_native_tasks_load_as_they_do_without_it():
    make_task(Path("guess"))
    assert load_tasks(["circle-packing", "guess"], format=PUZZLE) == load_tasks(["circle-packing", "guess"])
    greedy = importable(lambda folder: 1 / 0)
    assert load_task(str(locate("hadamard")), format=greedy).format is None


def test_data_goes_to_the_verifier():
    write_files(Path(), {"a.txt": "", "b.txt": ""})
    options = {"statement": "s", "direction": "max", "seed": "", "verifier": "../../mine/check.py"}
    name = importable(lambda folder: build_task(folder, data=["../../a.txt"], **options))
    assert load_task("puzzles/2", format=name).data == [str(Path("a.txt").resolve())]
    assert load_task("puzzles/2", data=["b.txt"], format=name).data == [str(Path("b.txt").resolve())]


def test_a_built_in_format_can_be_chosen_for_a_folder_that_fits_two():
    both = {"initial.py": "", "evaluate.py": "results_dir = 1", "initial_program.py": ""}
    write_files(Path("both"), both)
    assert load_task("both").adapter == "shinka"
    task = load_task("both", format="openevolve")
    assert (task.adapter, task.format, task.has_user_format) == ("openevolve", "openevolve", False)


def built(**changes):
    options = {"statement": "s", "direction": "max", "seed": "x = 1", "verifier": "../../mine/check.py"}
    return lambda folder: build_task(folder, **options | changes)


@pytest.mark.parametrize(
    ("format", "said"),
    [
        ("open-evolve", "Did you mean 'openevolve'"),
        ("mine/format.py", "FILE.py:NAME"),
        ("gone.py:puzzle", "there is no file gone.py"),
        ("mine/format.py:puzle", "Did you mean 'puzzle'"),
        ("mine/format.py:json", "must be a function of a folder"),
        (lambda: None, r"must take \(folder\)"),
        (lambda folder: {"statement": "s"}, "must return a task from"),
        (lambda folder: 1 / 0, "failed on .*ZeroDivisionError"),
        (built(direction="up"), "unknown direction 'up'. Known: max, min"),
        (built(limit={}), "Did you mean 'limits'"),
        (built(verifier="gone.py"), "there is no file"),
        (built(verifier="puzzle.json"), "must be a .py file"),
        (built(seed=Path("seed.py")), "must be the text of a program"),
        (built(seed="# EVOLVE-BLOCK-START"), "has no EVOLVE-BLOCK-END"),
        (built(params={"file": Path()}), "cannot be stored"),
        (built(id="../up"), "cannot be the name of a folder"),
    ],
)
def test_a_wrong_format_gets_one_clear_message(format, said):
    with pytest.raises(UserError, match=said):
        load_task("puzzles/2", format=format if isinstance(format, str) else importable(format))

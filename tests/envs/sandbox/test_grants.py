"""What a task can ask of the sandbox, and what its verifier can ask of the run."""

import pytest
from helpers import GUESS_SEED, is_denied, judge_of, make_task

from upslope.envs.errors import MachineError, UserError

ECHO = "def evaluate(program):\n    return {'score': 0, 'solution': program.guess()}\n"


def test_granted_files_and_variables_are_visible_and_nothing_else_is(tmp_path, monkeypatch):
    monkeypatch.setenv("GRANTED", "yes")
    monkeypatch.setenv("SECRET", "no")
    verifier = (
        "def evaluate(program):\n    return {'score': int(open('answers.txt').read()), 'solution': program.guess()}"
    )
    task = make_task(
        tmp_path / "t", verifier=verifier, toml="[grants]\nread = ['tools.py', 'tables']\nenv = ['GRANTED']"
    )
    (task / "tables").mkdir()
    for name, text in (("tools.py", "X = 1"), ("tables/a.txt", "2"), ("answers.txt", "3")):
        (task / name).write_text(text)
    with judge_of(task) as judge:
        for _ in range(2):
            outcome = judge.score(
                "import os, tools\ndef guess(): return [tools.X, open('tables/a.txt').read(), dict(os.environ)]"
            )
            assert (outcome.score, outcome.solution) == (3, [1, "2", {"GRANTED": "yes"}])
        for action in ("open('tables/../answers.txt')", "open('tables/a.txt', 'w')", "open('tools.py', 'a')"):
            assert is_denied(judge.score(action))
    assert (task / "tables/a.txt").read_text() == "2"


def test_third_party_imports_work_and_can_be_preloaded_or_denied(tmp_path):
    task = make_task(tmp_path / "t", verifier=ECHO, toml="[grants]\npreload = ['networkx']\ndeny_imports = ['scipy']")
    with judge_of(task) as judge:
        assert judge.score("import sys, yaml\ndef guess(): return 'networkx' in sys.modules").solution is True
        assert "does not allow scipy" in judge.score("import scipy.optimize").feedback
    with (
        pytest.raises(UserError, match="preloads missing"),
        judge_of(make_task(task, toml="[grants]\npreload = ['missing']")) as judge,
    ):
        judge.score(GUESS_SEED)


def test_a_gpu_grant_still_keeps_the_network_files_and_secrets_closed(tmp_path):
    with judge_of(make_task(tmp_path / "t", verifier=ECHO, toml="[grants]\ngpu = true")) as judge:
        assert (
            judge.score(
                "import mmap\ndef guess(): return len(mmap.mmap(-1, 1 << 40, prot=0, flags=mmap.MAP_PRIVATE))"
            ).solution
            == 1 << 40
        )
        for action in ("socket.socket()", f"open({judge.task.verifier!r})", "open(f'/proc/{os.getppid()}/environ')"):
            assert is_denied(judge.score(f"import os, socket\n{action}"))


def test_a_task_can_cap_its_workers(tmp_path):
    assert len(judge_of(make_task(tmp_path / "t", toml="[limits]\nworkers = 1"), workers=8).workers) == 1


@pytest.mark.parametrize("failures", [2, 3])
def test_a_verifiers_own_failure_is_retried_and_then_stops_the_run(tmp_path, failures):
    verifier = f"""
        from pathlib import Path
        def evaluate(program):
            with open("tries", "a") as file: file.write("x")
            return {{"retry": "the rig is busy"}} if len(Path("tries").read_text()) <= {failures} else 1
    """
    with judge_of(make_task(tmp_path / "t", verifier=verifier)) as judge:
        if failures == 3:
            with pytest.raises(MachineError, match="the rig is busy"):
                judge.score(GUESS_SEED)
        assert judge.score(GUESS_SEED).score == 1


def test_time_limits_grow_with_the_workload(tmp_path):
    task = make_task(
        tmp_path / "t", verifier=ECHO + "def workload(instances): return 50", toml="[limits]\nseconds = 0.1"
    )
    with judge_of(task) as judge:
        assert judge.score("import time\ndef guess(): time.sleep(0.3)").status == "ok"


def test_parameters_are_held_to_what_the_task_allows():
    with pytest.raises(UserError, match="Did you mean 'middle'"):
        judge_of("contraction", {"family": "midle"})
    with pytest.raises(UserError, match="between 1 and 256"):
        judge_of("hadamard", {"n": "9999"})


def test_without_a_gpu_grant_proc_stays_closed(guess):
    with judge_of(guess) as judge:
        assert is_denied(judge.score("open('/proc/self/maps')"))

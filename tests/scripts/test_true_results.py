"""What is reported and exported is what was verified, and bad news is shown beside it."""

import json
import os
import random
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from helpers import GUESS_VERIFIER, as_json, chat_server, judge_of, make_task, upslope

from upslope import api
from upslope.envs.loading import load_tasks
from upslope.rl.runs import confirming

WATCHES_THE_CLOCK = """
import time
def guess():
    began = time.perf_counter_ns()
    while time.perf_counter_ns() - began < 10**6:
        pass
    return {floor} + time.perf_counter_ns() % 10**6 / 10**7
"""
NO_SOLUTION = "def evaluate(program): return program.guess()"
TIMES_IT = """
import time
def evaluate(program):
    began = time.perf_counter()
    program.guess()
    return time.perf_counter() - began
"""
SORTS = "import random\nXS = random.sample(range(10**6), 5000)\ndef guess():\n    sorted(XS[:{}])\n    return {}\n"


def search(task, programs, **settings):
    """One step, in which the model writes these programs."""
    replies = iter(programs)
    with chat_server(lambda _: f"```python\n{textwrap.dedent(next(replies))}\n```") as server:
        settings = {"steps": 1, "parents": 1, "samples": len(programs), "out": "run", "concurrency": 1} | settings
        return api.search(task, endpoint=server.url, edit="rewrite", **settings)


def alone(folder):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONHASHSEED"}
    return subprocess.run(
        [sys.executable, f"{folder}/program.py"], capture_output=True, text=True, check=True, env=environment
    )


def solution_in(folder):
    return json.loads(Path(folder, "solution.json").read_text())["solution"]


@pytest.mark.parametrize(
    "verifier", [GUESS_VERIFIER, GUESS_VERIFIER.replace("verify", "check")], ids=["verify", "none"]
)
def test_the_verified_solution_is_exported_and_not_what_the_program_gives_now(tmp_path, verifier):
    task = make_task(tmp_path / "t", verifier=verifier, toml='main = "guess()"')
    best = search(task, [WATCHES_THE_CLOCK.format(floor=floor) for floor in (0.3, 0.7, 0.5)])["best_score"]
    for out in ("out", "run/best"):
        result = api.export("run", out, top=3)["tasks"]["t"]
        assert 0.7 < best == result["score"] == solution_in(out) != result["rescored"]
        assert not result["repeats_its_score"] and "does not repeat" in result["warnings"][0]
    with api.open_run("run") as run:
        assert [solution_in(f"out/runners-up/{n}") for n in (2, 3)] == [each.score for each in run.top(3)[1:]]
    assert "may not get its score" in alone("out").stderr and Path("out/program.py").read_text().startswith(
        "# Run again"
    )
    assert api.search(out="run", steps=1)["best_score"] == best  # Nor is it taken for a change of the verifier.


def test_a_program_that_does_not_repeat_is_noisy_without_being_declared(tmp_path):
    task = make_task(tmp_path / "t", verifier=NO_SOLUTION)
    lucky = "import os\ndef guess(): return 0.05 + {} + (os.urandom(1)[0] - 127.5) / 1000"
    summary = search(task, [lucky.format(n / 10**6) for n in range(16)] + ["def guess(): return 0.12"])
    assert (summary["best_score"], summary["best_spread"], summary["warnings"]) == (0.12, None, [])

    summary = search(task, [WATCHES_THE_CLOCK.format(floor=0.5)], out="better")
    assert summary["best_runs"] >= 8 and summary["best_score"] == pytest.approx(0.55, abs=0.05)
    assert 0 < summary["best_spread"] < 0.06 and "does not repeat" in summary["warnings"][0]
    result = api.export("better", "out")["tasks"]["t"]
    assert (result["score"], result["best_spread"]) == (summary["best_score"], summary["best_spread"])
    assert "standard deviation" in upslope("status", "better").stdout


@pytest.mark.parametrize("toml", ["", "repeats = 3"])
def test_equivalent_programs_show_no_gain_under_a_clock(tmp_path, toml):
    task = make_task(tmp_path / "t", SORTS.format(5000, 0), TIMES_IT, toml, "min")
    summary = search(task, [SORTS.format(5000, n + 1) for n in range(32)])
    assert summary["statuses"] == {"ok": 32} and summary["best_score"] == summary["seed_score"]
    assert "No program has beaten the seed" in summary["warnings"][-1]
    with api.open_run("run") as run:
        assert [each.score for each in run.top(5)] == sorted(each.score for each in run.top(5)) and run.top(1)[
            0
        ].id == 0


def test_a_true_gain_is_found_in_the_noise_also_when_running_ahead(tmp_path):
    noisy = "from random import Random\ndef evaluate(p, seed): return p.guess() + Random(f'{seed} {p.N}').gauss(0, 1)"
    program = "N = {}\ndef guess(): return {}"
    task = make_task(tmp_path / "t", program.format(-1, 0), noisy, "repeats = 2")
    summary = search(task, [program.format(n, 2 * (n == 5)) for n in range(32)], samples=16, steps=2, ahead=True)
    assert "N = 5" in Path("run/best/program.py").read_text() and summary["best_score"] == pytest.approx(2, abs=0.8)


def test_a_race_is_seldom_won_by_luck_and_mostly_by_merit():
    numbers = random.Random(0)

    def wins(gain):
        gains = [gain + numbers.expovariate(1) - numbers.expovariate(1) for _ in range(confirming.LOOKS[-1])]
        return any(confirming.wins(gains[:look]) for look in confirming.LOOKS[1:])

    assert sum(wins(0) for _ in range(1000)) <= 5 and sum(wins(1.5) for _ in range(100)) >= 90


def test_an_export_repeats_its_score_however_it_draws_random_numbers(tmp_path):
    source = """
        from __future__ import annotations
        import random
        import numpy as np
        from dataclasses import dataclass
        from numpy.random import default_rng
        from scipy.stats import uniform
        EARLY = np.random.rand() + random.random()
        @dataclass
        class Part:
            value: float
        def guess():
            random.seed()
            parts = [EARLY / 2, default_rng().random(), random.Random().random(), np.random.RandomState().rand()]
            parts += [uniform.rvs(), random.random(), hash("word") % 100 / 100, ord(next(iter(set("abcdef")))) / 200]
            return Part(0.2 + 0.1 * sum(parts)).value
        if __name__ == "__main__":
            print("A demonstration:", guess())
    """
    best = search(make_task(tmp_path / "t", toml='main = "guess()"'), [source])["best_score"]
    result = api.export("run", "out")["tasks"]["t"]
    assert 0.2 < best == result["rescored"] and result["repeats_its_score"]
    assert [(done.stdout, done.stderr) for done in map(alone, ["out", "run/best"])] == [(f"{best}\n", "")] * 2


@pytest.mark.parametrize(("generator", "repeats"), [("random", False), ("random.Random(5)", True)])
def test_an_export_that_cannot_set_up_its_random_numbers_says_so(guess, generator, repeats):
    search(guess, [f"import random\ndef guess(): return {generator}.random()"])
    result = api.export("run", "out")["tasks"]["guess"]
    assert result["step"] == 1 and result["repeats_its_score"] == repeats == (not result["warnings"])
    assert Path("out/program.py").read_text().startswith("# Run again") != repeats


def test_an_export_prints_its_whole_answer():
    search("autocorr-1", ["def construct():\n    return 1 / np.sqrt(np.arange(2000) + 300)\n"])
    Path("printed.json").write_text(alone("run/best").stdout)
    assert len(json.loads(Path("printed.json").read_text())) == 2000
    assert as_json("verify", "autocorr-1", "printed.json")["score"] == as_json("status", "run")["best_score"]


def test_a_crash_on_held_out_instances_is_said_first_wherever_the_score_is(tmp_path):
    verifier = (
        "def make_instances(seed): return [seed]\ndef evaluate(program, instances): return program.guess(*instances)"
    )
    task = make_task(tmp_path / "t", "def guess(x): return 0", verifier)
    (news,) = search(task, ["def guess(x): return 1 / (1 - x)"])["warnings"]
    assert "fails on the held-out instances" in news and "ZeroDivisionError" in news
    for command in (
        ["status", "run"],
        ["export", "run", "--out", "out"],
        ["export", "run", "--out", "out", "--as", "dataset"],
    ):
        assert upslope(*command).stdout.startswith(f"Warning: {news}")
    assert news in upslope("search", "--out", "run").stdout and "ZeroDivisionError" in api.report("run").read_text()
    assert all(json.loads(Path(out, "result.json").read_text())["warnings"] == [news] for out in ("out", "run/best"))


def test_a_score_from_outside_the_sandbox_is_not_called_verified(guess):
    summary = search(guess, ["def guess(): return 1"], sandbox="limits")
    assert not summary["score_protected"] and "forged" in api.export("run", "out")["warnings"][0]


@pytest.mark.parametrize("draw", ["random.random()", "numpy.random.rand()", "random.Random(seed).random()"])
def test_a_program_cannot_draw_the_verifiers_random_numbers(tmp_path, draw):
    verifier = f"""
        import random, numpy
        def make_instances(seed): return [random.random(), numpy.random.rand()]
        def evaluate(program, instances, seed):
            return len({{{draw}, *instances}} & set(program.guess()))
    """
    tries = "[x for s in range(999) for x in (random.Random(s).random(), numpy.random.RandomState(s).rand())]"
    source = f"import random, numpy\ndef guess(): return [random.random(), numpy.random.rand(), *{tries}]"
    with judge_of(make_task(tmp_path / "t", source, verifier)) as judge:
        assert [judge.score(source, split, [7]).score for split in ("train", "held-out")] == [0, 0]


def test_the_best_has_its_solution_although_a_better_score_turned_out_to_be_a_duplicate():
    from upslope.buffers.database import Database
    from upslope.buffers.records import Attempt, Key
    from upslope.envs.outcome import Outcome, Status

    first, other, copy = (Attempt(Key(1, 0, n).id, "t", "reply", fingerprint=b"ab"[n % 2 :]) for n in range(3))
    with Database.create(Path("run.db")) as db:
        for attempt, score in ((copy, 9.0), (other, 5.0), (first, 1.0)):
            db.add([attempt])
            db.mark_duplicates([attempt])
            db.finish(attempt, Outcome(Status.OK, score, solution=[score]), score)
        assert db.details(db.best("t").id).solution == [5.0]


def test_every_built_in_seed_can_be_exported_as_a_file_that_compiles():
    from upslope.envs.loading import built_in_ids
    from upslope.rl.exports.standalone import runnable

    for task in load_tasks(built_in_ids()):
        assert task.seed in (source := runnable(task, task.seed, "It may not repeat.")) and compile(source, "p", "exec")

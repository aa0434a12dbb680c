"""Moves and the tuner's walk, mostly through whole searches."""

import subprocess
import sys
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np
import pytest
from helpers import SMOL, chat_server, history, make_task, upslope
from hypothesis import given
from hypothesis import strategies as st

from upslope import api
from upslope.buffers.population import Standings
from upslope.buffers.records import Attempt
from upslope.envs.errors import UserError
from upslope.envs.loading import built_in_ids, load_tasks
from upslope.envs.program import Program
from upslope.rl import dry_run, options
from upslope.rl.rewards.gain import progress
from upslope.rl.small import move

SEED = "# EVOLVE-BLOCK-START\ndef guess():\n    level = 0.5\n    return [0.0] + [level] * 11\n# EVOLVE-BLOCK-END\n"
RESUME = 'prefers_moves = true\nresume = "def guess():\\n    return START"'
# Only a change of one number at a time can gain much here.
ZIGZAG = """
def evaluate(program):
    xs = program.guess()
    return {"score": -sum(abs(x - n % 2) for n, x in enumerate(xs)), "solution": xs}
"""
NO_MODEL = {"generator": "random", "workers": 1}
MOVABLE = [task for task in load_tasks(built_in_ids()) if move.suits(task)]


@pytest.fixture
def zigzag(tmp_path):
    return make_task(tmp_path / "t", SEED, ZIGZAG, RESUME)


def records(folder="run", **wanted):
    with api.open_run(folder) as run:
        return list(run.attempts(**wanted))


@given(
    st.sampled_from([(1,), (7,), (5, 3), (4, 2, 2)]),
    st.sampled_from(["noise", "wave", "bump", "spot", "spot * noise", "2"]),
    st.integers(0, 1000),
)
def test_a_move_keeps_the_shape_and_its_largest_change_is_its_reach(shape, change, seed):
    start = np.random.default_rng(seed).random(shape)
    source = Program(move.redrawn(move.code_for("end = START\n", change), Random(seed)), move.start_at(start)).source
    exec(source, space := {})
    reach = abs(float(source.rpartition("reach=")[2].partition(")")[0]))
    assert np.shape(space["end"]) == shape and 0.01 <= reach <= 1
    assert np.abs(space["end"] - start).max() == pytest.approx(reach * (np.ptp(start) or 1))


@pytest.mark.parametrize("solution", [None, 1.5, [], {"a": 1}, ["a"], [[1], [1, 2]], [1, None], [0.123456789] * 10**5])
def test_only_a_list_or_table_of_numbers_can_be_moved(solution):
    assert move.start_at(solution) == ""


def test_a_move_is_paid_for_what_it_gains_on_the_walk_and_failing_costs_nothing(zigzag):
    with chat_server(lambda body: [" spot\n", " missing\n", " 0 * x + 1\n"][body["seed"] % 3]) as server:
        summary = api.search(zigzag, endpoint=server.url, edit="move", steps=3, out="run")
    earned = Counter()
    for each in records(origin="reply"):
        earned[each.reply.strip()] += each.reward
    assert earned["spot"] > 1 + 3 * earned["0 * x + 1"] and earned["missing"] == 0
    assert summary["best_score"] > -1 > summary["seed_score"] and summary["trials"] <= 4 * summary["attempts"]
    assert len({str(request["messages"]) for request in server.requests}) <= 1 + len(move.PREFIXES)


def test_progress_is_paid_by_the_root_of_its_share():
    group = [Attempt(0, "t", "reply", fitness=fitness) for fitness in (None, 0.0, 10.0, 10.25, 11.0)]
    assert progress(group[2], group, standings=Standings(0.0, [1.0])) == pytest.approx([0, 0, 0, 0.5, 1])


def test_the_walk_takes_a_slight_loss_but_the_record_keeps_the_best(zigzag):
    summary = api.search(zigzag, steps=8, out="run", **NO_MODEL)
    scores = {each.id: each.score for each in records(status="ok")}
    places = [scores[id] for id in sorted({each.parent for each in records(origin="tuned")})]
    losses = -np.diff(places)
    assert 0 < losses.max() <= 0.004 * (summary["best_score"] - summary["seed_score"])
    assert summary["best_score"] == max(scores.values())


@pytest.mark.parametrize("more", [{}, {"ahead": True}, {"tune": False}, {"sampler": "puct"}, {"restart_after": 1}])
def test_a_walk_in_parts_is_the_same_walk(zigzag, more):
    more = more if "tune" in more else more | {"polish_trials": 20}
    whole = api.search(zigzag, steps=3, out="whole", **NO_MODEL | more)
    for steps in (3,) if "ahead" in more else (1, 3):
        api.search(zigzag, steps=steps, out="run", **NO_MODEL | more | {"workers": 2})
    assert history(Path("run")) == history(Path("whole")) and whole["best_score"] > whole["seed_score"]


def test_several_tasks_each_have_a_walk_and_their_programs_run_alone():
    tasks = [task.id for task in MOVABLE]
    summary = api.search(tasks, edit="move", steps=1, parents=len(tasks), samples=6, out="run", **NO_MODEL)
    assert len(tasks) == 8 and summary["trials"] <= 96
    for task in MOVABLE:
        (moved, *_) = (each for each in records(origin="tuned", status="ok") if each.task == task.id)
        assert api.score(task.id, moved.source).score == moved.score
    subprocess.run([sys.executable, "-I", "-c", moved.source], check=True)


@pytest.mark.parametrize(
    ("solution", "check", "reason"),
    [
        ("'text'", "True", "not a list or table of numbers"),
        ("[0.5] * 20000", "True", "fits into a program"),
        ("xs", "xs[0] == 0", "gets `invalid` on a slightly moved solution"),
    ],
)
def test_a_solution_that_cannot_be_moved_gets_line_edits_with_all_their_settings(tmp_path, solution, check, reason):
    verifier = (
        f"def evaluate(p):\n    xs = p.guess()\n    assert {check}\n    return dict(score=1, solution={solution})"
    )
    task = make_task(tmp_path / "t", SEED, verifier, RESUME)
    api.search(task, steps=0, out="run", **NO_MODEL)
    assert {"edit: line", "fit_trials: 24", "sampler: rank"} < set(Path("run/config.yaml").read_text().splitlines())
    with pytest.raises(UserError, match=reason):
        api.search(task, edit="move", out="other", **NO_MODEL)
    accepts_garbage = check == "True"
    assert reason in upslope("check", task, status=int(accepts_garbage)).stdout


def test_moves_refuse_the_trials_that_are_for_formulas(zigzag):
    with pytest.raises(UserError, match="--prune-trials has no effect with moves"):
        api.search(zigzag, edit="move", prune_trials=6, **NO_MODEL)


def test_the_report_shows_each_move_as_one_line(zigzag):
    with chat_server(lambda body: " spot * wave\n") as server:
        api.search(zigzag, endpoint=server.url, edit="move", steps=1, out="run")
    upslope("report", "run")
    page = Path("run/report.html").read_text()
    assert "START = moved(START, by=spot * wave)" in page and "np.linspace" not in page


def test_only_the_best_of_a_walk_is_handed_on(zigzag):
    first = api.search(zigzag, steps=1, out="first", **NO_MODEL)
    assert api.search(from_run="first", steps=0, out="run", **NO_MODEL)["best_score"] == first["best_score"]
    assert sum("START = " in each.source for each in records()) == 1 and first["diversity"] > 10


@pytest.mark.parametrize(
    ("tasks", "given", "edit"),
    [
        (["circle-packing-32", "autocorr-3"], {}, "move"),
        (["hadamard"], {}, "line"),
        (["hadamard"], {"edit": "move"}, "move"),
        (["circle-packing", "cache"], {}, "line"),
        (["circle-packing"], {"edit": "line"}, "line"),
        (["circle-packing"], {"edit": "constant"}, "constant"),
        (["circle-packing"], {"strategy": "rsdict"}, "line"),
    ],
)
def test_a_small_model_moves_where_every_task_prefers_it(tasks, given, edit):
    config = dry_run.plan(options.command(given | {"task": tasks, "model": SMOL, "device": "cpu"}))["config"]
    assert config["edit"] == edit and (config["sampler"] == "walk") == (edit == "move")


def test_the_cpu_default_learns_to_write_moves_that_run(zigzag):
    api.train(zigzag, model=SMOL, steps=8, polish_trials=32, out="run")
    valid = Counter(each.step > 4 for each in records(origin="reply", status="ok"))
    assert valid[True] > 1.2 * valid[False]

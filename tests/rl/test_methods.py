"""Fitting, pruning, warm starts, repairs, restarts and forced prefixes, mostly through whole searches."""

import ast
import math
import re
from pathlib import Path

import pytest
from helpers import chat_server, guess_again, history, make_task
from hypothesis import given
from hypothesis import strategies as st

from upslope import api
from upslope.envs.loading import built_in_ids, load_tasks
from upslope.envs.program import Program, literal
from upslope.rl.small import constants, move, pruning

FORMULA = "def guess():\n    a = 2.0\n    x = 0.5 * a\n    return x\n"
TOWARDS = "def evaluate(program):\n    x = program.guess()\n    return {'score': -abs(x - 1.37), 'solution': x}"
NO_MODEL = {"generator": "random", "edit": "line", "workers": 1, "polish_after": 2}


def records(**wanted):
    with api.open_run("run") as run:
        return list(run.attempts(**wanted))


def test_a_reply_is_paid_for_what_its_edit_gains_once_fitted(tmp_path):
    task = make_task(tmp_path / "t", FORMULA, TOWARDS)
    settings = {"edit": "line", "reward": "gain", "tune": True, "tune_rounds": 0, "fit_trials": 30, "samples": 1}
    with chat_server(lambda body: " 9.0 * a / a\n") as server:
        summary = api.search(task, endpoint=server.url, steps=1, parents=6, out="run", **settings)
    rescued = [each for each in records(origin="reply", status="ok") if each.score < -0.37 and each.reward > 0]
    assert rescued and summary["trials"] == 30
    for reply in rescued:
        assert max(each.score for each in records(origin="tuned", status="ok") if each.parent == reply.id) > -0.37


def test_a_bare_number_earns_its_own_gain_and_not_the_tuners(tmp_path):
    task = make_task(tmp_path / "t", FORMULA, TOWARDS)
    with chat_server(lambda body: " 4.0\n") as server:
        api.search(task, endpoint=server.url, edit="line", reward="gain", tune=True, fit_trials=60, steps=1, out="run")
    numbers = [each for each in records(origin="reply", status="ok") if each.reply == " 4.0\n"]
    (seed,), trials = records(origin="seed"), records(origin="tuned", status="ok")
    fitted = {each.parent for each in trials if each.score > seed.score}
    assert [each.reward > 0 for each in numbers] == [each.score > seed.score for each in numbers]
    assert any(each.id in fitted and each.score <= seed.score for each in numbers)


def test_the_evaluations_of_a_step_stay_within_four_for_each_reply():
    summary = api.search("circle-packing", steps=4, out="run", **NO_MODEL)
    assert summary["attempts"] < summary["trials"] <= 4 * summary["attempts"]


def test_polishing_moves_the_solution_itself_and_its_programs_rescore():
    only = {
        "fit_trials": 0,
        "tune_rounds": 0,
        "prune_trials": 0,
        "polish_trials": 60,
        "polish_after": 0,
        "parents": 1,
        "samples": 1,
    }
    best = api.search("circle-packing", steps=2, out="run", **NO_MODEL | only)["best_score"]
    assert best > 1.1 and "START = [[" in (source := Path("run/best/program.py").read_text())
    assert api.score("circle-packing", source).score == best


def test_pruning_replaces_a_parent_by_a_shorter_one_that_scores_the_same(tmp_path):
    task = make_task(tmp_path / "t", "def guess():\n    x = 0.1\n    return x\n", TOWARDS)
    edit = "```\ndef guess():\n    x = 1.25 + 0 * len('idle')\n    return x\n```"
    settings = {"edit": "rewrite", "tune": True, "tune_rounds": 0, "prune_trials": 9, "mean_rank": 0.01}
    with chat_server(lambda body: edit) as server:
        api.search(task, endpoint=server.url, steps=3, parents=1, samples=1, out="run", **settings)
    assert ["idle" in request["messages"][0]["content"] for request in server.requests] == [False, True, False]
    assert "x = 1.25\n" in server.requests[2]["messages"][0]["content"]


OPERANDS = st.sampled_from(["a", "2", "0.5", "-3", "(a < 2)", "abs(a)"])
FORMULAS = st.recursive(
    OPERANDS,
    lambda part: st.builds(
        str.format, st.sampled_from(["{} + {}", "{} - {}", "{} * {}", "({} - {})", "{} % {}"]), part, part
    ),
    max_leaves=6,
)


def value(source):
    try:
        return eval(source.removeprefix("x = "), {"a": 1.7})
    except ZeroDivisionError:
        return math.nan


@given(FORMULAS)
def test_a_pruned_formula_is_its_tree_with_one_operand_less(formula):
    def without_one(node):
        if isinstance(node, ast.BinOp):
            yield from (node.left, node.right)
            yield from (ast.BinOp(left, node.op, node.right) for left in without_one(node.left))
            yield from (ast.BinOp(node.left, node.op, right) for right in without_one(node.right))

    expected = {ast.unparse(tree) for tree in without_one(ast.parse(formula, mode="eval").body)}
    assert {ast.unparse(ast.parse(each).body[0].value) for each in pruning.variants(f"x = {formula}\n")} == expected


@given(FORMULAS, st.randoms())
def test_a_constant_takes_its_new_value_whatever_the_sign(formula, random):
    source = f"x = {formula}\n"
    for constant in constants.find(source):
        new = random.choice([-7, 7])
        plain = f"{source[: constant.start]}({new}){source[constant.end :]}"
        assert value(constants.with_values(source, [constant], [new])) == pytest.approx(value(plain), nan_ok=True)


def test_a_child_starts_from_its_parents_solution_and_needs_nothing_else(tmp_path):
    task = make_task(tmp_path / "t", FORMULA, TOWARDS)
    with chat_server(lambda body: "```\ndef guess():\n    return START + 0.125\n```") as server:
        api.search(task, endpoint=server.url, edit="rewrite", warm_start=True, steps=3, mean_rank=0.01, out="run")
    assert [each.score for each in records(status="ok")] == pytest.approx([-0.37, -0.245, -0.12, -0.005])
    assert api.score(task, Path("run/best/program.py").read_text()).solution == 1.375
    prompts = [request["messages"][0]["content"] for request in server.requests]
    assert all("`START` holds" in prompt and "START =" not in prompt for prompt in prompts)


@pytest.mark.parametrize("task", [task for task in load_tasks(built_in_ids()) if task.spec.resume], ids=lambda t: t.id)
def test_resuming_hands_a_solution_back_no_better(task):
    with api.judge(task.id) as judge:
        seed, resuming = judge.score(task.seed), move.resuming(task)
        start = literal(seed.solution)
        assert judge.score(Program(resuming, start).source).score == pytest.approx(seed.score, rel=1e-9)


def test_the_solution_goes_after_future_imports_and_only_where_it_is_used():
    start, body = literal([1]), "from __future__ import annotations\nx = START\n"
    exec(Program(body, start).source, space := {})
    assert space["x"] == [1] and Program.parse(Program(body, start).source) == (body, start)
    assert Program("# EVOLVE-BLOCK-START\nx = 1\n# EVOLVE-BLOCK-END\n", start).source.startswith("#")
    assert literal([0.123456789] * 100_000) == ""


def test_a_failed_edit_is_asked_for_once_more_with_its_error(guess):
    def answer(body):
        return re.sub(r"=\n    x = .*", "=\n    x = missing_%d" % body["seed"], guess_again(body))  # noqa: UP031

    with chat_server(answer) as server:
        api.search(guess, endpoint=server.url, repair=True, steps=3, samples=1, out="run")
    replies = records(origin="reply")
    repairs = [each for each in replies if "It failed" in each.prompt]
    assert [each.step for each in repairs] == [2, 3]
    for repair in repairs:
        (failed,) = [each for each in replies if each.feedback in repair.prompt]
        assert failed.step == repair.step - 1 and failed not in repairs and failed.parent == repair.parent


def test_a_stalled_search_goes_back_to_the_seed_and_keeps_its_best(guess):
    with chat_server(lambda body: "```\ndef guess():\n    return 0.9\n```") as server:
        settings = {"edit": "rewrite", "parents": 1, "samples": 1, "mean_rank": 0.01, "restart_after": 2}
        for steps in (2, 4):
            summary = api.search(guess, endpoint=server.url, steps=steps, out="run", **settings)
    assert [row[1] for row in history(Path("run"))[1:]] == [0, 10**8, 10**8, 0] and summary["best_score"] == 0.9


@pytest.mark.parametrize("more", [{}, {"sampler": "puct"}, {"sampler": "diverse", "restart_after": 1}])
def test_a_search_in_parts_is_the_same_search(more):
    api.search("circle-packing", steps=4, out="whole", **NO_MODEL | more)
    for steps in (1, 3, 4):
        api.search("circle-packing", steps=steps, out="run", **NO_MODEL | more | {"workers": 2})
    assert history(Path("run")) == history(Path("whole"))
    assert any(each.source.startswith("START = ") for each in records(status="ok"))


def test_the_constants_baseline_changes_nothing_but_numbers():
    api.search("autocorr-3", steps=2, prune_trials=0, out="run", **NO_MODEL | {"edit": "constant"})
    shapes = {re.sub(r"[-+\d.e ()]", "", each.source) for each in records()}
    assert len(shapes) == 1 and len({each.score for each in records()}) > 20


def test_a_polished_run_without_a_model_hands_on_its_formulas(tiny):
    api.search("circle-packing", steps=3, out="first", **NO_MODEL | {"polish_after": 0, "polish_trials": 120})
    api.search(from_run="first", model=tiny, steps=0, out="run")
    assert sum(each.source.startswith("START") for each in records()) == 1 < len(records()) - 10


def test_a_noisy_search_restarts_and_continues_as_it_would_have_gone_on(tmp_path):
    noisy = "import random\ndef evaluate(program): return program.guess() + random.random() / 1000"
    task = make_task(tmp_path / "t", verifier=noisy, toml="repeats = 2")
    with chat_server(lambda body: "```\ndef guess():\n    return 0.9\n```") as server:
        settings = {"edit": "rewrite", "parents": 1, "samples": 1, "mean_rank": 0.01, "restart_after": 2}
        for out, steps in (("whole", 5), ("run", 0), ("run", 5)):
            api.search(task, endpoint=server.url, steps=steps, out=out, reward="gain", **settings)
    assert [row[1] for row in history(Path("run"))[1:]] == [0, 10**8, 10**8, 0, 0]
    assert history(Path("run")) == history(Path("whole"))


def test_pruning_leaves_no_block_empty():
    assert pruning.variants("x = 1\nif x:\n    x = 2\n") == []

"""`evaluate` and `study`, and the statistics behind them."""

import gc
import itertools
import json
import re
import signal
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from helpers import (
    BIN,
    all_gone,
    as_json,
    chat_server,
    descendants,
    guess_again,
    history,
    make_task,
    refusal,
    started,
    upslope,
    wait_for,
)

from upslope import api
from upslope.buffers.records import Attempt
from upslope.rl.analysis import measures, noise, study
from upslope.rl.runs.run import Run


def test_equal_arms_are_seldom_called_different_and_far_ones_always():
    random = np.random.default_rng(0)
    verdicts = [noise.verdict(*random.normal(size=(2, 5)), True) for _ in range(200)]
    assert verdicts.count("within noise") >= 186
    high, low = [5.0, 5.1, 5.2, 5.3], [1.0, 1.1, 1.2, 1.3]
    assert (noise.verdict(high, low, True), noise.verdict(high, low, False)) == ("better", "worse")
    assert noise.verdict(high[:3], low[:3], True) == "too few seeds to tell"
    assert noise.verdict([1.0] * 5, [1.0] * 5, True) == "within noise"


def test_intervals_of_five_seeds_mostly_hold_the_true_mean():
    estimates = [noise.estimate(values) for values in np.random.default_rng(0).normal(size=(200, 5))]
    assert fmean(each.low < 0 < each.high for each in estimates) > 0.88


def test_two_seeds_give_a_true_interval_and_one_gives_none():
    assert noise.estimate([1.0, 3.0]) == pytest.approx((2, 2 - 12.7062, 2 + 12.7062), abs=1e-4)
    assert noise.estimate([1.0]) == (1, None, None) and noise.estimate([1.0, 3.0], [1.0]) == (1, None, None)
    differences = [noise.estimate(*pair) for pair in np.random.default_rng(0).normal(size=(300, 2, 2))]
    assert fmean(each.low < 0 < each.high for each in differences) > 0.93


def test_the_tuners_share_counts_only_new_records():
    line = [("seed", 0), ("reply", 3), ("reply", 1), ("tuned", 4)]
    assert measures.tuner_share([Attempt(0, "t", origin, fitness=fitness) for origin, fitness in line]) == 0.25


@pytest.mark.parametrize("direction", ["max", "min"])
def test_a_runs_measures_agree_with_its_attempts(tmp_path, server, direction):
    task, best = make_task(tmp_path / "t", direction=direction), max if direction == "max" else min
    api.search(task, endpoint=server.url, steps=3, parents=2, samples=4, out="run")
    rows = {row[0]: row for row in history(Path("run"))}
    first = [rows[row[2] or id][6] if row[2] != 0 else 0.1 for id, row in rows.items() if id // 10**8 == 1]
    first = [0.1 if score is None else score for score in first]
    curve = [best(row[6] for id, row in rows.items() if row[6] is not None and id // 10**8 <= n) for n in (1, 2, 3)]
    with api.open_run("run") as opened:
        measured = measures.measure(opened.run, opened.run.tasks[0], k=3)
    valid = [row for row in rows.values() if row[1] is not None and row[5] == "ok"]
    expected = {"score_at_k": fmean(map(best, itertools.combinations(first, 3))), "avg_at_k": fmean(first)}
    expected |= {"area": fmean(curve), "valid_share": len(valid) / 24, "lines": 3, "complexity": 1}
    expected["improving_share"] = sum(best(row[6], rows[row[1]][6]) != rows[row[1]][6] for row in valid) / 24
    assert {name: measured[name] for name in expected} == pytest.approx(expected)


def test_evaluate_compares_checkpoints_along_a_run_and_says_what_they_saw(tmp_path, guess, tiny):
    other = make_task(tmp_path / "other", direction="min")
    api.train(guess, model=tiny, steps=4, checkpoint_every=1, tune=False, out="run")
    command = ["evaluate", "run", "--along", 2, "--task", guess, other, "--seeds", 2, "--steps", 1, "--jobs", 1]
    command += ["--only", "searches"]
    result = as_json(*command)
    assert list(result["tasks"]["other"]["arms"]) == ["base", "run step-000002", "checkpoint"]
    assert result["trained_on"] == ["guess"] and len(result["tasks"]["other"]["checkpoint"]["best_scores"]) == 2
    text = upslope(*command).stdout
    assert "it has seen: guess." in text and "too few seeds to tell" in text and "Score@5" in text
    assert len(list(Path("runs/evaluations").glob("*/*/run.db"))) == 12


def test_runs_in_one_process_hold_one_model_at_a_time(guess, tiny):
    def models():
        return [each for each in gc.get_objects() if type(each).__name__ == "PeftModelForCausalLM"]

    gc.collect()
    others = len(models())
    gc.disable()
    try:
        for n in range(3):
            api.train(guess, model=tiny, steps=1, tune=False, parents=1, out=f"run{n}")
        assert len(models()) <= others + 1
    finally:
        gc.enable()


STUDY = """
tasks: [t]
seeds: 4
settings: {{steps: 2, parents: 2, samples: 3, tune: false, endpoint: "{url}"}}
arms:
  frozen:
  best-of-n:
  constants:
  silent: {{like: frozen, edit: rewrite}}
tests:
  harder: {{param: {{offset: 1.0}}}}
"""


@pytest.fixture
def picky_server():
    """It has nothing to say when it is asked for a rewrite."""
    with chat_server(
        lambda body: guess_again(body) if "nothing else" in body["messages"][0]["content"] else ""
    ) as server:
        yield server


def test_a_study_runs_side_by_side_continues_and_ends_in_one_table(tmp_path, picky_server):
    server = picky_server
    verifier = "def evaluate(program, params): return program.guess() - params['offset']"
    make_task(tmp_path / "files/t", verifier=verifier, toml="[params]\noffset = 0.0")
    Path("files/s.yaml").write_text(STUDY.format(url=server.url))
    arms = as_json("study", "files/s.yaml", "--jobs", 2)["tasks"]["t"]["arms"]
    best = {name: arm["figures"]["at_equal_attempts"] for name, arm in arms.items()}
    assert (best["silent"]["values"], best["silent"]["verdict"], arms["silent"]["attempts_to_match"]) == (
        [0.1] * 4,
        "worse",
        None,
    )
    assert arms["frozen"]["figures"]["test harder"]["mean"] == pytest.approx(best["frozen"]["mean"] - 1)
    assert {row[1] for row in history(Path(arms["best-of-n"]["runs"][0]))} == {None, 0}
    assert len(server.requests) == 3 * 4 * 12
    text = upslope("study", "files/s.yaml", "--steps", 3, "--seeds", 1, "--jobs", 1).stdout
    assert len(server.requests) == 3 * 4 * 12 + 3 * 6 and re.search(r"at 18 attempts .*\?", text)


def test_arms_with_other_parameters_are_compared_on_their_tests_alone(tmp_path):
    verifier = "def evaluate(program, params): return min(program.guess(), 0.1) - params['offset']"
    make_task(tmp_path / "t", verifier=verifier, toml="[params]\noffset = 0.0")
    arms = "{constants: , easy: {like: constants, param: {offset: -1.0}}}"
    tests = "{same: {param: {offset: 0.0}}}"
    Path("s.yaml").write_text(f"tasks: t\nseeds: 4\nsettings: {{steps: 0}}\narms: {arms}\ntests: {tests}")
    easy = as_json("study", "s.yaml", "--jobs", 1)["tasks"]["t"]["arms"]["easy"]
    assert easy["figures"]["best_score"]["mean"] == 1.1 and "attempts_to_match" not in easy
    assert "verdict" not in easy["figures"]["best_score"] and easy["figures"]["test same"]["verdict"] == "within noise"


def test_a_checkpoint_that_learnt_moves_is_asked_for_lines_where_there_are_none(guess, tiny):
    api.train("autocorr-3", model=tiny, steps=1, polish_trials=2, out="run")
    result = as_json("evaluate", "run", "--task", guess, "erdos-overlap", "--seeds", 1, "--steps", 0, "--jobs", 1)
    for task, expected in (("guess", ("line", "rank", 42)), ("erdos-overlap", ("move", "walk", 2))):
        for arm in ("base", "checkpoint"):
            with Run.open(Path(result["tasks"][task][arm]["runs"][0])) as run:
                assert (run.config.edit, run.config.sampler, run.config.extra["polish_trials"]) == expected


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_studys_searches_end_with_it(how):
    Path("s.yaml").write_text("tasks: circle-packing\narms: [random-edits]\nsettings: {steps: 1000}")
    with started(BIN / "upslope", "study", "s.yaml", "--jobs", 2) as process:
        wait_for(lambda: len(list(Path("runs").glob("**/best"))) == 2)
        everyone = descendants(process)
        process.send_signal(how)
        assert all_gone(everyone)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task: [cache]\narms: [frozen]", "Did you mean 'tasks'"),
        ("tasks: [cache]\narms: [frosen]", "Did you mean 'frozen'"),
        ("tasks: [cache]\narms: {frozen: {sampels: 2}}", "arm frozen: unknown key 'sampels'"),
        ("tasks: [cache]\narms: [frozen]\nsettings: {seed: 2}", "decides `seed`"),
        ("tasks: [hadamard]\narms: [frozen]\nagainst: trained", "names no arm"),
        ("tasks: [hadamard]\narms: [frozen]\ntests: {a: {param: {m: 1}}}", "no parameter 'm'"),
    ],
)
def test_a_wrong_study_is_refused_before_it_runs(text, message):
    Path("s.yaml").write_text(text)
    assert message in refusal("study", "s.yaml") and not Path("runs").exists()


@pytest.mark.parametrize("name", study.shipped())
def test_every_shipped_study_has_valid_arms(name):
    path = study.SHIPPED / f"{name}.yaml"
    plan = study._read(path)
    assert len({json.dumps(study._arm(plan, arm, path, {})) for arm in plan.arms}) == len(plan.arms)

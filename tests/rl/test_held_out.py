"""`evaluate`'s comparison of replies to the same parents."""

import itertools
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from helpers import history, make_task, upslope

from upslope import api
from upslope.rl.analysis import noise
from upslope.rl.analysis.noise import Ratio


def shares(random, rates):
    return [Ratio(count, 8) for count in random.binomial(8, rates)]


def test_intervals_hold_though_a_parents_replies_are_much_alike():
    random = np.random.default_rng(0)
    estimates = [noise.grouped(shares(random, random.beta(0.5, 0.5, 12))) for _ in range(200)]
    assert fmean(each.low < 0.5 < each.high for each in estimates) > 0.9


def test_equal_models_are_seldom_called_different_and_pairing_finds_a_small_gain():
    random = np.random.default_rng(0)
    rates = random.beta(0.5, 0.5, (100, 8))
    verdicts = [noise.grouped_verdict(shares(random, each), shares(random, each)) for each in rates]
    assert verdicts.count("within noise") >= 93
    base, more = ([Ratio(n + step, 20) for n in range(12)] for step in (0, 1))
    assert (noise.grouped_verdict(more, base), noise.grouped_verdict(base, more)) == ("better", "worse")
    assert noise.grouped_verdict(more[:5], base[:5]) == "too few parents to tell"


def test_a_share_of_the_valid_weighs_each_parent_by_its_valid_replies():
    assert noise.grouped([Ratio(1, 1), Ratio(0, 3), Ratio(0, 0)]).mean == 0.25
    assert noise.grouped([Ratio(1, 2), Ratio(0, 0)]) == (0.5, None, None)
    assert noise.grouped([Ratio(1, 1), Ratio(3, 1)]) == pytest.approx(noise.estimate([1, 3]))


@pytest.mark.parametrize("direction", ["max", "min"])
def test_both_models_edit_the_same_unseen_parents_and_the_figures_agree_with_their_replies(tmp_path, tiny, direction):
    task, sign = make_task(tmp_path / "t", direction=direction), 1 if direction == "max" else -1
    api.train(task, model=tiny, steps=2, tune=False, learning_rate=3e-3, out="run")
    settings = {"only": "replies", "steps": 3, "k": 2, "samples": 4, "held_out_parents": 6, "jobs": 1}
    result = api.evaluate("run", task, **settings)
    replies = result["replies"]["t"]
    assert result["tasks"] == {} and [stage["parents"] for stage in replies["stages"].values()] == [6, 2, 2, 2]
    prompts = []
    for arm, folder in replies["runs"].items():
        with api.open_run(folder) as run:
            parents, children = list(run.attempts(origin="imported")), list(run.attempts(origin="reply"))
            scores = [run.get(child.id if child.twin is None else child.twin).score for child in children]
        prompts.append([child.messages for child in children])
        assert [child.parent for child in children] == [parent.id for parent in parents for _ in range(4)]
        assert [each.fitness for each in parents] == sorted({each.fitness for each in parents})
        assert not {each.source for each in parents} & {row[4] for row in history(Path("run"))}
        gains = [0 if s is None else max(sign * (s - parents[n // 4].score), 0) for n, s in enumerate(scores)]
        pairs = [max(pair) for group in itertools.batched(gains, 4) for pair in itertools.combinations(group, 2)]
        expected = {"valid_share": 1 - scores.count(None) / 24, "mean_gain": fmean(gains), "best_of_k": fmean(pairs)}
        expected["improving_share"] = fmean(gain > 0 for gain in gains)
        figures = replies["stages"]["all"]["arms"][arm]
        assert {name: figures[name]["mean"] for name in expected} == pytest.approx(expected)
        assert replies["stages"]["early"]["arms"][arm]["mean_gain"]["mean"] == pytest.approx(fmean(gains[:8]))
        assert ("verdict" in figures["mean_gain"]) == (arm == "checkpoint")
    assert prompts[0] == prompts[1] and api.evaluate("run", task, **settings) == result


def test_parents_can_come_from_any_run_but_never_from_the_checkpoints_own(guess, tiny, server, tmp_path):
    api.train(guess, model=tiny, steps=1, tune=False, out="run")
    api.search(guess, endpoint=server.url, steps=1, out="hosted")
    command = ["evaluate", "run", "--task", guess, "--only", "replies", "--samples", 2, "--jobs", 1, "--parents-from"]
    text = upslope(*command, "hosted").stdout
    assert "guess, 12 held-out parents" in text and "gain of the best of 2" in text and "late parents" in text
    assert len(list(Path("runs/evaluations").glob("*/*/run.db"))) == 2
    upslope("report", "runs/evaluations")
    page = Path("runs/evaluations/report.html").read_text()
    assert "guess, 12 held-out parents" in page and "late parents" in page and "Which arm is ahead?" not in page
    assert api.evaluate("run", guess, only="replies", parents_from="run")["replies"]["guess"]["stages"] == {}
    with pytest.raises(api.UserError, match="has the task other"):
        api.evaluate("run", make_task(tmp_path / "other"), parents_from="hosted")

"""MetaMuse: through the command with a chat server and a real model, and its steering by itself."""

import json
import re
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import SMOL, as_json, chat_server, history, make_task, refusal, upslope
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from upslope import api
from upslope.buffers.fingerprint import is_deterministic
from upslope.rl.ideation import words
from upslope.rl.ideation.steering import Steering
from upslope.rl.runs import importing

TWO_SCORES = """
def evaluate(program):
    x = program.guess()
    return {"score": x, "instances": [x, {"score": round(7 * x % 1, 6)}]}
"""


def muse(body):
    """Every answer depends on the question alone, and the code on the design."""
    ask = body["messages"][0]["content"]
    number = zlib.crc32(ask.encode()) % 1000
    if key := re.search(r'\{"(\w+)": "<', ask):
        return f"Sure!\n```json\n{json.dumps({key[1]: f'{key[1]} {number}'})}\n```"
    return f"```python\ndef guess():\n    return {number / 1000}\n```"


def asked(server, text):
    return [request for request in server.requests if text in request["messages"][0]["content"]]


@pytest.fixture
def ideate(tmp_path):
    task = make_task(tmp_path / "t", verifier=TWO_SCORES)
    Path("words.txt").write_text("ant\nbee\ncat\ndog\neel\nfox\n")
    options = ["--task", task, "--strategy", "rsdict", "--words", "words.txt"]
    return lambda server, *more, **how: as_json("ideate", *options, "--endpoint", server.url, *more, **how)


def test_the_four_waypoints_with_each_word_asked_about_once_and_each_server_with_its_own_key(ideate, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-ideas")
    monkeypatch.setenv("UPSLOPE_CODE_API_KEY", "for-code")
    with chat_server(muse) as thinker, chat_server(muse, models=["coder"]) as coder:
        summary = ideate(thinker, "--solutions", 20, "--code-endpoint", coder.url, "--out", "run")
    assert [len(asked(thinker, f'"{key}":')) for key in ("properties", "observation", "design")] == [6, 6, 20]
    assert all(request["messages"][0]["content"].count("- observation") == 4 for request in asked(thinker, '"design":'))
    assert {(request["model"], request["temperature"]) for request in coder.requests} == {("coder", 0.5)}
    keys = [{request["authorization"] for request in server.requests} for server in (thinker, coder)]
    assert keys == [{"Bearer for-ideas"}, {"Bearer for-code"}]
    assert (summary["command"], summary["attempts"], summary["tokens"]) == ("ideate", 20, 10 * 52)
    scores = {row[6] for row in history(Path("run"))[1:]} - {None}
    status = as_json("status", "run")
    assert (status["diversity"], status["diversity_no_worse_than_seed"]) == (len(scores), sum(s >= 0.1 for s in scores))


def test_a_bad_reply_is_retried_with_its_error_and_then_named(ideate):
    def stubborn(body):
        ask = body["messages"][0]["content"]
        return "```\ndef guess(:\n```" if "Implement" in ask else muse(body) if "no valid JSON" in ask else "Hm."

    with chat_server(stubborn) as server:
        assert ideate(server, "--solutions", 2, "--out", "run")["statuses"] == {"malformed": 2}
    assert len(asked(server, "Implement")) == 6 and len(asked(server, "It is not valid Python")) == 4


def test_json_that_repeats_the_example_is_asked_for_again(ideate):
    def parrot(body):
        ask = body["messages"][0]["content"]
        return muse(body) if "repeats the example" in ask or "Implement" in ask else ask.rpartition("else: ")[2]

    with chat_server(parrot) as server:
        assert ideate(server, "--solutions", 1, "--out", "run")["statuses"] == {"ok": 1}
    assert len(asked(server, "repeats the example")) == 4 + 4 + 1


@pytest.mark.parametrize(("model", "edit"), [("some-1.7b", "line"), ("some-4b", "rewrite"), ("unsized", "rewrite")])
def test_only_a_capable_model_is_asked_for_whole_programs(ideate, model, edit):
    with chat_server(muse, models=[model]) as server:
        ideate(server, "--solutions", 1, "--out", "run")
    assert f"edit: {edit}\n" in Path("run/config.yaml").read_text()


def test_an_interrupted_ideation_repeats_no_request_and_ends_the_same(ideate):
    with chat_server(muse) as whole:
        ideate(whole, "--solutions", 12, "--out", "whole")
    with chat_server(lambda body: muse(body) if len(first.requests) < 25 else (400, {})) as first:
        ideate(first, "--solutions", 12, "--out", "run", "--concurrency", 1, status=2)
    with chat_server(muse) as second:
        as_json("ideate", "--out", "run", "--endpoint", second.url)
    assert history(Path("run")) == history(Path("whole")) and 24 + len(second.requests) == len(whole.requests)
    assert "made by `ideate`" in refusal("search", "--out", "run")


def test_its_best_and_most_different_programs_start_a_search_spread_over_the_islands(ideate, monkeypatch):
    with chat_server(muse) as server:
        summary = ideate(server, "--solutions", 40, "--out", "run")
        monkeypatch.setattr(importing, "IMPORTED", 8)
        api.search(from_run="run", endpoint=server.url, sampler="islands", islands=4, steps=0, out="next")
    taken = [row[6] for row in history(Path("next"))[1:]]
    ranked = sorted({row[6] for row in history(Path("run"))} - {None}, reverse=True)
    assert taken[:4] == ranked[:4] and min(taken) < ranked[len(ranked) // 2] and taken[0] == summary["best_score"]
    with api.open_run("next") as run:
        islands = run.run.db.fact("samplers", dict)["t"]["islands"]
    assert len({id for island in islands for _, id in island}) == 1 + sum(len(island) - 1 for island in islands) > 7
    upslope("report", "run")
    assert "from the words" in Path("run/report.html").read_text()


def test_the_cpu_default_writes_formulas_under_its_ideas_and_steers():
    embedder = "sentence-transformers/all-MiniLM-L6-v2"
    summary = api.ideate("cache", solutions=12, model=SMOL, stimuli=1, warm_up=8, embedder=embedder, out="run")
    assert summary["diversity"] >= 3
    with api.open_run("run") as run:
        assert all("    # The method is to" in each.source for each in run.attempts(status="ok", origin="reply"))
        assert run.run.db.sql.execute("SELECT count(*) FROM notes WHERE name LIKE 'embedding/%'").fetchone()[0] > 8


@pytest.mark.parametrize(
    "text", ["Ant\r\n\r\nbee\r\ncat\r\nant\r\n", "\ufeff# Mine\nant, bee;cat", "ant bee cat", '"ant","bee","cat"']
)
def test_a_word_list_is_read_as_people_save_it(text):
    Path("w").write_text(text)
    assert words.dictionary("w", 3) == ["ant", "bee", "cat"]
    assert "3 different words" in refusal("ideate", "--task", "cache", "--words", "w")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import random\nx = 1  # not random", True),
        ("time = 3\nx = time", True),
        ("import numpy as np\nx = np.random.rand()", False),
        ("from random import choice as pick\nx = pick([1])", False),
        ("import time\nx = time.time()", False),
    ],
)
def test_only_programs_without_chance_count_as_deterministic(source, expected):
    assert is_deterministic(source) == expected


def in_a_world_of_known_effects(aim, seed):
    """Each word adds a fixed amount on each of four instances. How far 200 solutions land from where they aimed."""
    random = np.random.default_rng(seed)
    embeddings = random.normal(size=(300, 32))
    effects, sets, misses = embeddings @ random.normal(size=(32, 4)), list(random.integers(300, size=(100, 4))), []
    for _ in range(20):
        vectors = effects[np.array(sets)].sum(1) + random.normal(0, 5, (len(sets), 4))
        steering, low = Steering(embeddings[np.array(sets)].sum(1), vectors), np.quantile(vectors, 0.05, axis=0)
        for pair in random.integers(300, size=(10, 2, 4)):
            target = steering.ideal() if aim == "exploit" else steering.farthest(random)
            sets.append(pair[steering.choose(embeddings[pair].sum(1), target)])
            landed = (effects[np.array([sets[-1], pair[0]])].sum(1) - low) / (vectors.max(0) - low)
            misses.append(np.linalg.norm(landed - target, axis=1))
    return np.transpose(misses), effects[np.array(sets)].sum(1).mean(1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("aim", ["exploit", "explore"])
def test_steering_beats_random_choice(aim, seed):
    (steered, chance), quality = in_a_world_of_known_effects(aim, seed)
    assert (steered < chance).sum() > 3 * (steered > chance).sum()
    assert aim == "explore" or quality[100:].mean() > quality[:100].mean() + 0.25 * quality[:100].std()


def test_the_predictions_are_those_of_a_gaussian_process():
    random = np.random.default_rng(0)
    features, new = random.normal(size=(60, 20)), random.normal(size=(5, 20))
    steering = Steering(features, features[:, :2] + random.normal(size=(60, 2)))
    for axis, noise in enumerate(steering.models.alpha_):
        kernel = kernels.DotProduct(1e3) + kernels.WhiteKernel(noise)
        process = GaussianProcessRegressor(kernel, optimizer=None).fit(features, steering.seen[:, axis])
        assert steering.predict(new)[:, axis] == pytest.approx(process.predict(new), abs=1e-4)


def test_the_farthest_point_is_the_empty_corner():
    corners = np.array([[a, b, c] for a in (0, 1) for b in (0, 1) for c in (0, 1) if (a, b, c) != (1, 0, 1)], float)
    assert Steering(corners, corners).farthest(np.random.default_rng(0)).tolist() == [1, 0, 1]

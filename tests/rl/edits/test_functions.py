"""The `functions` format, and how it draws its requests."""

from collections import Counter
from itertools import count
from pathlib import Path
from random import Random

from helpers import chat_server, history, make_task

from upslope import api
from upslope.buffers.records import Attempt
from upslope.buffers.stats import GroupYield
from upslope.envs.loading import load_tasks
from upslope.rl.edits import functions

FREE, SMALL, ADD, REWRITE = functions.REQUESTS


def instructions(task, source, seed):
    return functions.edit(task, Attempt(0, task.id, "seed", source=source), Random(seed)).instructions


def test_every_request_is_tried_and_only_editable_functions_are_named():
    (task,) = load_tasks(["circle-packing"])
    asked = {instructions(task, task.seed, seed) for seed in range(40)}
    assert sorted(sum(each.startswith(request) for request in functions.REQUESTS) for each in asked) == [1] * 4
    assert any("`pack`" in each for each in asked) and not any("circles_at" in each for each in asked)
    assert "the whole new program" in instructions(task, "ANSWER = 1\n", 0)


def test_a_request_is_worth_its_improving_children_for_each_token():
    past = [GroupYield(FREE, 20_000, 20), GroupYield(SMALL, 5000, 20), GroupYield(ADD, 5000, 0)]
    drawn = Counter(functions.draw(past, Random(seed)) for seed in range(500))
    assert drawn[SMALL] > 350 and drawn[REWRITE] > 20 > drawn[FREE] + drawn[ADD]


def test_a_search_comes_to_ask_for_what_pays_on_each_task_and_tiny_gains_do_not_count(tmp_path):
    numbers = count(1)

    def answer(body):
        prompt = body["messages"][0]["content"]
        pays = (REWRITE if "# second" in prompt else ADD) in prompt
        return f"```\ndef guess():\n    return {0.5 * pays + 0.1 + 1e-9 * next(numbers)}\n```"

    tasks = [
        make_task(tmp_path / name, seed=f"# {name}\ndef guess():\n    return 0.1\n") for name in ("first", "second")
    ]
    with chat_server(answer) as server:
        api.search(tasks, endpoint=server.url, sampler="seeds", steps=8, parents=8, samples=2, out="run")
    with api.open_run("run") as run:
        for task, request in (("first", ADD), ("second", REWRITE)):
            late = [request in each.prompt for each in run.attempts(task=task) if each.step > 4]
            assert sum(late) > 0.6 * len(late)


def test_a_continued_run_draws_the_same_requests(guess, server):
    for out, limits in (("whole", [4]), ("parts", [1, 3, 4])):
        for steps in limits:
            api.search(guess, endpoint=server.url, steps=steps, samples=2, out=out)
    with api.open_run("whole") as whole, api.open_run("parts") as parts:
        assert [each.prompt for each in whole.attempts()] == [each.prompt for each in parts.attempts()]
    assert history(Path("whole")) == history(Path("parts"))

"""`distill`: a small model learns the edits that a server's model made."""

import json
import shutil
from pathlib import Path
from random import Random

import pytest
from helpers import as_json, chat_server, history, make_task, refusal, upslope, weights

from upslope import api
from upslope.rl import distilling


def teach(body):
    """Half of the replies improve on the seed, in a way that the tiny model never writes."""
    numbers = Random(body["seed"])
    value = f"0.77{numbers.randrange(10)}" if numbers.random() < 0.5 else f"0.0{numbers.randrange(10)}"
    return f"<think>Secret.</think>\n```\ndef guess():\n    return {value}\n```"


def taught(tasks, out="teacher"):
    with chat_server(teach) as server:
        api.search(tasks, endpoint=server.url, edit="rewrite", sampler="seeds", steps=1, out=out)
    return out


def adapter(result):
    return (Path(result["checkpoint"]) / "adapter_model.safetensors").read_bytes()


def test_the_student_writes_the_teachers_good_edits_and_starts_every_command(guess, tiny, tmp_path):
    command = ["distill", taught(guess), "--model", tiny, "--out", "student", "--learning-rate", 0.01, "--epochs", 30]
    result = as_json(*command)
    good = {row[4] for row in history(Path("teacher")) if (row[6] or 0) > 0.1}
    assert (result["edits"], result["teachers"], result["trained_on"]) == (len(good), ["served"], ["guess"])
    assert result["losses"][-1] < result["losses"][0] / 2

    shutil.rmtree("teacher")
    api.search(guess, checkpoint="student", sampler="seeds", steps=1, tune=False, out="search")
    replies = [row[3] for row in history(Path("search")) if row[3]]
    assert sum("return 0.77" in reply for reply in replies) > len(replies) / 5  # Untaught, one in 100.
    assert not any("Secret" in reply for reply in replies)

    api.train(make_task(tmp_path / "lower", direction="min"), checkpoint="student", steps=1, tune=False, out="trained")
    assert weights("trained") != adapter(result)
    renamed, other = (
        shutil.copytree(guess, tmp_path / "renamed"),
        make_task(tmp_path / "other", seed="def guess(): return 0"),
    )
    compared = api.evaluate("trained", [renamed, other], seeds=1, steps=0, jobs=1)
    assert (compared["trained_on"], compared["seen_by_arm"]) == (["guess", "lower"], {"checkpoint": ["renamed"]})


def test_only_improving_edits_of_the_chosen_tasks_are_taken_and_each_once(guess, tmp_path):
    lower = make_task(tmp_path / "lower", direction="min")
    shutil.copytree(taught([guess, lower]), "again")
    found = distilling.examples_of(["teacher", "again"], [])
    assert len(found) == len(distilling.examples_of(["teacher"], [])) > 6
    assert all((each.child.score > 0.1) == (each.task.id == "guess") for each in found)
    assert {each.task.id for each in distilling.examples_of(["teacher"], ["lower"])} == {"lower"}


def test_an_interrupted_distillation_continues_to_the_same_adapter(guess, tiny):
    def interrupt(line):
        if line.startswith("step 4 "):
            raise KeyboardInterrupt

    settings = {"model": tiny, "batch": 4, "checkpoint_every": 2}
    whole = api.distill(taught(guess), "whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        api.distill("teacher", "parts", interrupt, **settings)
    rest = api.distill("teacher", "parts", **settings)
    assert rest["losses"] == whole["losses"][2:] and adapter(rest) == adapter(whole)
    assert api.distill("teacher", "parts", **settings)["losses"] == []
    with pytest.raises(api.UserError, match="other edits or settings"):
        api.distill("teacher", "parts", **settings | {"seed": 1})
    assert adapter(rest) == adapter(whole)


def test_wrong_input_is_refused_and_nothing_is_overwritten(guess, tiny):
    before = history(Path(taught(guess)))
    for settings, cause in (
        ({"model": tiny, "out": "teacher"}, "is not empty"),
        ({"model": tiny, "task": "guesz"}, "Did you mean"),
        ({"model": tiny, "context": 20}, "fits the context"),
        ({"model": tiny, "samples": 2}, "no setting samples"),
        ({}, "--model"),
    ):
        with pytest.raises(api.UserError, match=cause):
            api.distill("teacher", **{"out": "student"} | settings)
    assert history(Path("teacher")) == before and not Path("student").exists()
    upslope("search", "--task", guess, "--generator", "random", "--edit", "line", "--steps", 0, "--out", "empty")
    assert "nothing to learn from" in refusal("distill", "empty", "--model", tiny, "--out", "student")


def test_an_adapters_record_cannot_name_code_to_run(guess, tiny):
    api.distill(taught(guess), "student", model=tiny, epochs=1)
    record = json.loads((path := Path("student/distilled.json")).read_text())
    record["prompting"]["edit"] = "theirs.py:edit"
    path.write_text(json.dumps(record))
    with pytest.raises(api.UserError, match=r"distilled\.json"):
        api.search(guess, checkpoint="student", steps=1)

"""Presets, and settings that would have no effect."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml
from helpers import refusal, upslope

from upslope import api
from upslope.rl import options, presets


def settings_of(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


@pytest.mark.parametrize("name", presets.paths())
def test_every_preset_holds_valid_settings(name):
    assert options.gather({"preset": name.upper()})["preset"] == name


@pytest.mark.parametrize(
    ("task", "model", "more", "preset"),
    [
        ("circle-packing", "big-8b", {}, "default"),
        ("circle-packing", "big-8b", {"edit": "move"}, "moves"),
        ("circle-packing", "smol-135m", {}, "small-moves"),
        ("circle-packing", "smol-135m", {"parents": 3, "polish_trials": 8}, "small-moves"),
        ("circle-packing", "smol-135m", {"edit": "line"}, "small-lines"),
        ("hadamard", "smol-135m", {}, "small-lines"),
        ("circle-packing", "smol-135m", {"preset": "default"}, "default"),
    ],
)
def test_the_model_and_the_task_choose_the_preset_and_the_run_says_which(server, task, model, more, preset):
    lines = []
    api.search(task, lines.append, endpoint=server.url, model=model, steps=0, out="run", **more)
    assert f"The preset is {preset}." in lines[0]
    assert (options.gather({"preset": preset}) | more).items() <= settings_of("run").items()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mean_rank": 3}, "--mean-rank has no effect without --sampler rank or diverse.*walk.*small-moves"),
        *(({name: 9}, "no effect with moves.*--edit line") for name in ("fit_trials", "tune_rounds", "polish_after")),
        ({"warm_start": True}, "--warm-start has no effect with moves"),
        ({"edit": "line", "tune": False, "fit_trials": 9}, "--fit-trials has no effect without --tune"),
        ({"edit": "line", "sampler": "puct", "islands": 3}, "--islands has no effect"),
        ({"learning_rate": 1e-4}, "--learning-rate has no effect without `upslope train`"),
        ({"concurrency": 2}, "--concurrency has no effect without --endpoint"),
        ({"dtype": "bfloat16"}, "--dtype has no effect.*generator is random"),
        ({"stimuli": 2}, "--stimuli has no effect without `upslope ideate`"),
        ({"prompt": lambda task, parent, others: "", "details": True}, "--details has no effect"),
    ],
)
def test_a_setting_without_effect_is_an_error(settings, message):
    with pytest.raises(api.UserError, match=message):
        api.search("circle-packing", generator="random", out="run", steps=0, **settings)
    assert not Path("run").exists()


def test_a_setting_has_an_effect_if_a_plugin_asks_for_it(guess, server):
    asked = []

    def sampler(population, random, *, mean_rank):
        asked.append(mean_rank)
        return population[0]

    api.search(guess, endpoint=server.url, sampler=sampler, mean_rank=7, steps=1, out="run")
    assert set(asked) == {7}


def test_a_file_may_be_shared_but_must_not_change_the_method_in_vain(guess, server):
    Path("c.yaml").write_text("learning_rate: 0.1\ncache_tokens: 99\nsampler: puct\nmean_rank: 3\nsteps: 0")
    api.search(guess, endpoint=server.url, config="c.yaml", out="run")
    Path("c.yaml").write_text("sampler: puct\nmean_rank: 5")
    assert "--mean-rank has no effect" in refusal(
        "search", "--task", guess, "--endpoint", server.url, "--config", "c.yaml"
    )


@pytest.mark.parametrize("more", [{}, {"edit": "line", "tune": False}, {"edit": "line", "sampler": "islands"}])
def test_a_runs_own_settings_give_the_same_run_again(more):
    api.search("circle-packing", generator="random", steps=0, out="run", **more)
    api.search(config="run/config.yaml", out="again")
    assert settings_of("again") == settings_of("run")


@pytest.mark.parametrize(
    ("common", "own", "message"),
    [({}, {"mean_rank": 5}, "arm b: --mean-rank has no effect"), ({"kl": 1}, {}, "settings: --kl has no effect")],
)
def test_a_studys_setting_must_have_an_effect_in_some_run(common, own, message):
    arms = {"a": {"like": "random-edits", "edit": "line"}, "b": {"like": "random-edits", **own}}
    study = {"tasks": "circle-packing", "seeds": 1, "settings": {"steps": 1, "fit_trials": 3} | common, "arms": arms}
    Path("s.yaml").write_text(json.dumps(study))
    with pytest.raises(api.UserError, match=message):
        api.study("s.yaml")


def test_help_leads_with_a_dozen_settings_and_has_them_all():
    text = upslope("train", "--help").stdout
    first = re.findall(r"^  (--[\w-]+)", text.partition("common settings:")[2].partition("\n\n")[0], re.M)
    assert len(first) == 12 and first[0] == "--task" and text.index("--task TASK") < 40
    assert all(
        options.flag(name) in text for name, field in options.fields().items() if "ideate" not in str(field.needs)
    )


def test_the_product_works_without_its_small_folder(guess, server, tiny, monkeypatch):
    api.search("circle-packing", generator="random", steps=1, out="moves")
    shutil.copytree(Path(api.__file__).parent, "cut/upslope", ignore=shutil.ignore_patterns("small"))
    monkeypatch.setenv("PYTHONPATH", str(Path("cut").resolve()))
    assert "There is no edit called 'line'" in refusal("search", "--task", guess, "--edit", "line")
    assert (
        "The preset is default."
        in upslope("train", "--task", guess, "--model", tiny, "--reply-tokens", 90, "--steps", 1).stdout
    )
    upslope("ideate", "--task", guess, "--endpoint", server.url, "--strategy", "repeated", "--solutions", 2)
    upslope("check", "circle-packing")
    for run in ("runs/guess", "moves"):
        upslope("report", run)
        upslope("export", run, "--out", f"{run}-out")


def test_settings_of_another_strategy_or_engine_are_errors_too(guess, server, tiny):
    with pytest.raises(api.UserError, match="--choices has no effect with --strategy rsdict"):
        api.ideate(guess, endpoint=server.url, strategy="rsdict", choices=3)
    with pytest.raises(api.UserError, match="--max-gap has no effect"):
        api.train(guess, model=tiny, max_gap=1)
    with pytest.raises(api.UserError, match="--generator vllm has no effect with --endpoint"):
        api.search(guess, endpoint=server.url, generator="vllm")

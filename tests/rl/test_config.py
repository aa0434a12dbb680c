from pathlib import Path

import pytest
from helpers import ROOT

from upslope import api
from upslope.envs.errors import UserError
from upslope.envs.loading import built_in_ids
from upslope.rl import defaults, options
from upslope.rl.config import as_config
from upslope.rl.training.trainer import arguments


@pytest.mark.parametrize("name", ["thetaevolve-1.5b", "thetaevolve-8b", "ttt-discover"])
def test_every_papers_preset_loads_and_suits_the_trainer(name):
    config = as_config(options.gather({"preset": name}))
    shape = (32, 16, "islands", 1e-5) if name.startswith("thetaevolve") else (8, 64, "puct", 4e-5)
    assert (config.parents, config.samples, config.sampler, arguments(config, Path("out")).learning_rate) == shape
    assert config.shaping.keys() <= set(built_in_ids())


def test_the_gpu_default_is_a_valid_config():
    config = as_config(defaults.MACHINE["cuda"])
    assert (config.model, config.dtype) == ("Qwen/Qwen3-4B-Instruct-2507", "bfloat16")


def test_flags_override_the_file_which_overrides_the_preset():
    Path("c.yaml").write_text("parents: 3\nsamples: 5\nLearning-Rate: 1e-4\ntask: one\nparam: {a: 1, b: 1}\n")
    config = as_config(
        options.gather({"preset": "thetaevolve-8b", "config": "c.yaml", "samples": "7", "param": {"b": "2"}})
    )
    assert (config.islands, config.parents, config.samples, config.learning_rate) == (10, 3, 7, 1e-4)
    assert (config.task, config.param) == (["one"], {"a": 1, "b": "2"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sampels: 4", "c.yaml: unknown key 'sampels'. Did you mean 'samples'"),
        ("edit: dif", "Did you mean 'diff'"),
        ("samples: 0", ">= 1 - at `samples`"),
        ("minutes: .nan", "at `minutes`"),
        ("- a\n- b", "key: value"),
        ("a: [", "Cannot read c.yaml.*line 1"),
        ("shaping: {t: {low: 2, high: 1}}", "below"),
    ],
)
def test_a_wrong_file_is_named_with_its_fault(text, message):
    Path("c.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        options.gather({"config": "c.yaml"})


def test_defaults_suit_the_model(tiny, server):
    small = defaults.complete({"model": str(tiny), "device": "cpu"}, True)
    assert (small.edit, small.details, small.reply_tokens, small.context, small.minutes) == ("line", False, 24, 2048, 5)
    assert defaults.complete({"model": str(tiny), "edit": "diff", "steps": 1}, True).reply_tokens == 1024
    for name, edit in (
        ("Qwen3-8B", "functions"),
        ("Qwen2.5-0.5B-Instruct", "line"),
        ("smol-135m.gguf", "line"),
        ("big", "functions"),
    ):
        assert defaults.complete({"endpoint": server.url, "model": name}, True).edit == edit


def test_the_manual_lists_every_setting():
    page = "".join((ROOT / "docs" / name).read_text() for name in ("configuration.md", "small-models.md"))
    assert [name for name in options.fields() if f"`{name}`" not in page] == []


def test_as_many_rounds_of_tuning_as_fit_into_a_step_are_accepted():
    wide = {"generator": "random", "edit": "line", "steps": 0, "tune_rounds": 1000, "parents": 9000}
    with pytest.raises(UserError, match="--parents and --tune-rounds together"):
        api.search("hadamard", out="run", **wide)
    assert api.search("hadamard", out="run", fit_trials=0, prune_trials=0, polish_trials=0, **wide)["step"] == 0


def test_a_gpu_that_torch_cannot_use_is_never_passed_over_in_silence(tiny, tmp_path, monkeypatch):
    (smi := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 470.82.01\n")
    smi.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(UserError, match=r"driver 470\.82\.01, but PyTorch .* `--device cpu`"):
        defaults.complete({"model": str(tiny)}, True)
    assert defaults.complete({"model": str(tiny), "device": "cpu"}, True).device == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert defaults.complete({"model": str(tiny)}, True).device == "cpu"

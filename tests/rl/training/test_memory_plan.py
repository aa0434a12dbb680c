"""The arithmetic for GPUs, on the dimensions of the real models."""

import pytest
import transformers

from upslope.envs.errors import UserError
from upslope.rl import defaults
from upslope.rl.generators import colocated
from upslope.rl.training import architectures, memory_plan, model
from upslope.rl.training.memory_plan import GIB

QWEN3_4B = {"hidden_size": 2560, "intermediate_size": 9728, "tie_word_embeddings": True}
QWEN3_8B = {"hidden_size": 4096, "intermediate_size": 12288}


@pytest.fixture
def settings(monkeypatch, tmp_path):
    def complete(dimensions, free, learns=True, **given):
        shared = {"num_hidden_layers": 36, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262144}
        transformers.Qwen3Config(**shared | dimensions).save_pretrained(tmp_path)
        monkeypatch.setattr(model, "gpu_memory", lambda: (free * GIB, free * GIB))
        return defaults.complete({"device": "cuda", "generator": "vllm", "model": str(tmp_path)} | given, learns)

    return complete


def test_the_default_fits_a_24_gb_card_as_the_manual_says(settings):
    config = settings(QWEN3_4B, free=21.7)
    shape = architectures.describe(config.model)
    plan = memory_plan.divide(shape, config, True, 21.7 * GIB)
    assert shape.parameters == 4_022_468_096 and 16 * shape.adapted_width == 33_030_144
    assert [round(size / GIB, 1) for size in plan[1:5]] == [7.5, 0.5, 20.2, 11.2]
    assert (plan.cache_tokens, config.batch_tokens, config.context) == (81_667, 18_350, 18_176)
    assert (config.dtype, config.edit, config.reply_tokens, config.preset) == ("bfloat16", "functions", 4096, "default")


def test_a_larger_card_gets_a_longer_context_and_larger_batches(settings):
    config = settings(QWEN3_8B, free=79, reply_tokens=16384, context=32768)
    assert (config.context, config.batch_tokens) == (32768, 32768)


@pytest.mark.parametrize(
    ("dimensions", "given", "advice"),
    [
        (QWEN3_8B, {}, "--quantization nf4.*--vllm-server"),
        (QWEN3_4B, {"context": 32768}, "lower --context"),
        (QWEN3_4B, {"dtype": "float32"}, "bfloat16"),
    ],
)
def test_a_set_up_that_cannot_fit_is_refused_with_what_to_change(settings, dimensions, given, advice):
    with pytest.raises(UserError, match=f"does not fit.*{advice}"):
        settings(dimensions, free=21.7, **given)


def test_four_bits_put_an_8b_model_on_24_gb_and_a_4b_model_on_a_t4(settings, monkeypatch):
    assert settings(QWEN3_8B, free=21.7, quantization="nf4").context > 8000
    monkeypatch.setattr(model, "gpu_has_bfloat16", lambda: False)
    config = settings(QWEN3_4B, free=14.5, quantization="nf4")
    assert config.dtype == "float16" and config.context > 8000


def test_a_step_fills_the_card_and_every_rank(settings, monkeypatch):
    assert [settings(QWEN3_4B, free).parents for free in (21.7, 79)] == [9, 16]
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert settings(QWEN3_4B, 79).parents == 32 and settings(QWEN3_4B, 79, parents=3).parents == 3


def test_a_search_holds_the_weights_once(settings):
    assert settings(QWEN3_8B, free=21.7, learns=False).context > 20_000


def test_each_rank_gives_its_own_gpu_to_a_vllm_that_sleeps(settings, monkeypatch):
    config = settings(QWEN3_4B, free=21.7, lora_rank=12)
    for name, value in {
        "CUDA_VISIBLE_DEVICES": "4,6",
        "LOCAL_RANK": "1",
        "WORLD_SIZE": "2",
        "MASTER_PORT": "1",
    }.items():
        monkeypatch.setenv(name, value)
    variables, options = colocated.environment(config.device), colocated.arguments(config, 32, True, 0.56)
    assert (
        variables["CUDA_VISIBLE_DEVICES"] == "6" and not {"LOCAL_RANK", "WORLD_SIZE", "MASTER_PORT"} & variables.keys()
    )
    assert (options["enable-sleep-mode"], options["max-lora-rank"], options["gpu-memory-utilization"]) == (
        True,
        16,
        0.56,
    )

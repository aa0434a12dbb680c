"""Whether a real vLLM applies our adapter to each family of models. A server starts for each, so this is on request."""

import os

import pytest
from families import random_model

from upslope.rl import doctor

pytestmark = [
    pytest.mark.vllm,
    pytest.mark.skipif(not os.environ.get("UPSLOPE_ALL_FAMILIES"), reason="set UPSLOPE_ALL_FAMILIES=1"),
]
HEAD = {"head_dim": 32, "hidden_size": 128}  # vLLM's attention has kernels for only some sizes.


# The CPU build cannot start mixtures of experts with LoRA, for want of Triton, nor Qwen3.5, for want of torchvision.
@pytest.mark.parametrize("kind", ["qwen3", "smollm3", "mistral", "gemma3_text", "phi3"])
def test_vllm_samples_from_the_trained_model(tiny, kind):
    model = random_model(tiny, kind, **HEAD, initializer_range=0.05)
    findings = doctor.examine({"model": model, "generator": "vllm", "device": "cpu"})
    assert [each.detail for each in findings if each.passed is False] == []

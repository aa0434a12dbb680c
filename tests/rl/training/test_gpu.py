"""What only a GPU can show. `make test-gpu` runs these and prints their times; it downloads the default model."""

import random
import subprocess
import time
from pathlib import Path

import pytest
import torch
from helpers import BIN, ROOT, as_json, free_port, judge_of, make_task, training, upslope

from upslope.buffers.records import Rollout
from upslope.rl.config import Config
from upslope.rl.training import prefix_attention
from upslope.rl.training.model import Model
from upslope.rl.training.trainer import Trainer

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def with_a_gpu():
    assert torch.cuda.is_available(), "PyTorch finds no GPU."


def launch(*options, processes=1):
    ranks = ["--multi_gpu", "--main_process_port", free_port()] if processes > 1 else []
    command = [BIN / "accelerate", "launch", *ranks, "--num_processes", processes, ROOT / "scripts/train.py", *options]
    subprocess.run(list(map(str, [*command, "--out", "run"])), check=True)
    print(upslope("status", "run").stdout)
    return training("run")


def test_the_default_trains_with_a_colocated_vllm():
    figures = launch("--task", "circle-packing", "--steps", 2, "--timeout", 5, "--reply-tokens", 1024, "--no-ahead")
    assert "generator: vllm" in Path("run/config.yaml").read_text()
    assert max(each["gap"] for each in figures) < 0.05 and as_json("status", "run")["statuses"].get("ok")


@pytest.mark.parametrize("option", ["--generator=vllm", "--dtype=bfloat16", "--dtype=float16", "--quantization=nf4"])
def test_the_doctor_finds_nothing(tiny, option):
    print(upslope("doctor", "--model", tiny, "--generator=transformers", option).stdout)


def test_parked_weights_free_the_card_and_come_back_the_same(tiny):
    model = Model(Config(model=str(tiny), device="cuda", context=2048), trainable=True)
    before, held = torch.nn.utils.parameters_to_vector(model.network.parameters()).cpu(), torch.cuda.memory_allocated()
    model.park()
    assert torch.cuda.memory_allocated() < held
    model.unpark()
    assert torch.equal(torch.nn.utils.parameters_to_vector(model.network.parameters()).cpu(), before)


def test_the_sampler_follows_large_updates_on_every_gpu(tiny, guess):
    options = ["--task", guess, "--model", tiny, "--generator", "transformers", "--learning-rate", 0.01, "--steps", 6]
    figures = launch(*options, processes=torch.cuda.device_count())
    assert max(each["gap"] for each in figures) < 0.05 and figures[0]["processes"] == torch.cuda.device_count()


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.1)])
def test_the_shared_gradient_is_the_plain_one(tiny, dtype, tolerance):
    numbers = random.Random(0)
    prompts = [numbers.choices(range(1, 257), k=count) for count in (40, 700)]
    replies = [numbers.choices(range(1, 257), k=count) for count in (1, 7, 300, 20, 5, 600, 12, 3)]
    batch = [(Rollout(prompts[n // 4], reply, [0.0] * len(reply)), n % 4 - 1.5) for n, reply in enumerate(replies)]
    config, gradients = Config(model=str(tiny), device="cuda", dtype=dtype, context=2048), []
    for shares in (True, False):
        model = Model(config, trainable=True)
        if not shares:
            model.shares = False
            model.network.set_attn_implementation("sdpa")
        Trainer(model, config, Path("out")).accumulate(batch)
        gradients.append(torch.cat([w.grad.flatten() for w in model.network.parameters() if w.requires_grad]))
    assert (gradients[0] - gradients[1]).norm() < tolerance * gradients[1].norm()


def test_an_update_uses_no_attention_that_plans_for_each_shape(tiny):
    batch = [(Rollout([1] * 40, [n + 2] * 20, [0.0] * 20), n - 1.5) for n in range(4)]
    model = Model(config := Config(model=str(tiny), device="cuda", dtype="bfloat16", context=2048), trainable=True)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as trace:
        Trainer(model, config, Path("out")).accumulate(batch)
    used = {event.name for event in trace.events() if "_scaled_dot_product" in event.name}
    assert used and not any("cudnn" in name for name in used)


def test_shared_attention_is_fused_exact_and_linear_in_the_group():
    peaks = {}
    for replies in (4, 16):
        tree = prefix_attention.Tree([[0] * 2000 + [n + 1] * 8000 for n in range(replies)], torch.device("cuda"))
        torch.cuda.reset_peak_memory_stats()
        shape, options = (
            (1, 8, tree.tokens.shape[1], 128),
            {"device": "cuda", "dtype": torch.bfloat16, "requires_grad": True},
        )
        query, key, value = (torch.randn(shape, **options) for _ in range(3))
        start = time.perf_counter()
        (output := tree.attend(0, query, key, value, 128**-0.5)).sum().backward()
        torch.cuda.synchronize()
        peaks[replies] = torch.cuda.max_memory_allocated()
        print(f"{replies} replies: {time.perf_counter() - start:.2f} s, {peaks[replies] / 2**30:.1f} GiB")
    path = tree.paths[3]
    alone = torch.nn.functional.scaled_dot_product_attention(
        *(x[:, :, path] for x in (query, key, value)), is_causal=True
    )
    assert torch.allclose(output[:, path], alone.transpose(1, 2), atol=0.03) and peaks[16] < 4.5 * peaks[4]


def test_a_task_can_grant_the_gpu_and_no_other_sees_it(tmp_path):
    source = "import torch\ndef guess(): return torch.ones(2, device='cuda').mean().item()"
    for granted, status in (("true", "ok"), ("false", "error")):
        with judge_of(
            make_task(tmp_path / granted, toml=f"[grants]\ngpu = {granted}\n[limits]\nmemory_mb = 16384")
        ) as judge:
            assert (outcome := judge.score(source)).status == status, outcome.feedback

"""What a small, old or differently configured GPU needs, as far as a CPU can show it."""

import random
from pathlib import Path

import pytest
import torch
from families import random_model
from helpers import as_json, training
from models import policy_of

from upslope import api
from upslope.buffers.records import Prompt, Rollout
from upslope.envs.errors import MachineError
from upslope.envs.verify.cluster import places_on
from upslope.rl import doctor
from upslope.rl.config import Config
from upslope.rl.edits.reader.reasoning import MARKERS, without_reasoning
from upslope.rl.generators.policy import Policy, Sample
from upslope.rl.training.chat import Chat
from upslope.rl.training.model import Model
from upslope.rl.training.trainer import Trainer
from upslope.rl.types import Request

NUMBERS = random.Random(0)
BATCH = [(Rollout([1] * 30, NUMBERS.choices(range(1, 257), k=20 + n), [0.0] * (20 + n)), n - 3.5) for n in range(8)]


def gradient_of(config, batch=BATCH, room=None):
    model = Model(config, trainable=True)
    if room:
        with_little_memory(model, room)
    Trainer(model, config, Path("out")).accumulate(batch)
    return torch.cat([weight.grad.flatten() for weight in model.network.parameters() if weight.requires_grad])


def with_little_memory(model, room):
    def check(_, inputs):
        if inputs[0].numel() > room:
            raise torch.OutOfMemoryError

    model.network.get_input_embeddings().register_forward_pre_hook(check)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_running_out_of_memory_makes_smaller_passes_with_the_same_results(tiny, kind):
    config = Config(model=random_model(tiny, kind), context=1024, reply_tokens=5)
    assert torch.allclose(gradient_of(config), gradient_of(config, room=80), atol=1e-5)
    with pytest.raises(MachineError, match="ran out of memory"):
        gradient_of(config, room=20)
    requests, texts = {n: Request(Prompt(f"{n // 4}" * 30), n) for n in range(12)}, []
    for room in (10**6, 100):
        with_little_memory(model := Model(config), room)
        texts.append(
            {id: each.text for batch in policy_of(model, config).generate(requests) for id, each in batch.items()}
        )
    assert texts[0] == texts[1]


@pytest.mark.parametrize("size", [1e-5, 1e3], ids=["would underflow", "overflows when scaled"])
def test_float16_gives_the_gradient_of_float32(tiny, size, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")  # As from the user's accelerate config.
    batch = [(rollout, size * advantage) for rollout, advantage in BATCH]
    exact, half = (gradient_of(Config(model=str(tiny), dtype=dtype), batch) for dtype in ("float32", "float16"))
    assert (half - exact).norm() < 0.01 * exact.norm()


def test_a_model_in_four_bits_learns_and_is_its_own_sampler(tiny, guess):
    settings = {"model": tiny, "quantization": "nf4", "learning_rate": 0.01, "tune": False, "samples": 4}
    summary = api.train(guess, steps=3, out="run", **settings)
    assert all(each["gap"] < 1e-3 for each in training("run")) and any(
        each["gradient_norm"] for each in training("run")
    )
    model = Model(Config(model=str(tiny), quantization="nf4"), Path(summary["checkpoint"]))
    assert {w.dtype for name, w in model.network.named_parameters() if "base_layer" in name} == {torch.uint8}


@pytest.mark.parametrize("markers", MARKERS, ids=["Qwen and others", "Mistral", "Gemma", "gpt-oss"])
def test_each_familys_reasoning_is_ended_in_time_and_never_read_as_an_edit(thinker, markers):
    template = thinker / "chat_template.jinja"
    template.write_text(template.read_text().replace("</think>", markers.token).replace("<think>\n", markers.start))
    chat = Chat(str(thinker))

    class Rambler:
        streams = False

        def waves(self, jobs):
            return iter([jobs])

        def sample(self, wave):
            for id, job in wave.items():
                may_answer = chat.decode(job.prompt).rstrip().endswith(markers.end)
                tokens = chat.tokenizer.encode("answer" if may_answer else "```\ndraft\n```\n" * 99)[: job.limit]
                yield id, Sample(tokens, [0.0] * len(tokens), may_answer)

    ((reply,),) = (batch.values() for batch in Policy(chat, Rambler(), 400, 56).generate({0: Request(Prompt("?"), 0)}))
    assert "draft" in reply.text and without_reasoning(reply.text).strip() == "answer"
    assert without_reasoning(f"{markers.start}```\ndraft\n```") == ""


def test_ray_gets_only_work_that_some_node_can_take():
    def node(name, **resources):
        return {"NodeID": name, "NodeManagerHostname": name, "Alive": True, "Resources": resources}

    nodes = [node("head", GPU=1), node("trainer", CPU=8, GPU=1), node("cpus", CPU=32), node("other", CPU=2, GPU=4)]
    assert places_on(nodes, False, "trainer") == {"trainer": 8, "cpus": 32, "other": 2}
    assert places_on(nodes, True, "trainer") == {"other": 2} and not places_on(nodes[:3], True, "trainer")


def test_the_doctor_passes_a_sound_machine_and_finds_a_stale_sampler(tiny, monkeypatch):
    report = as_json("doctor", "--model", tiny, "--device", "cpu")
    assert report["ok"] and [each["name"] for each in report["checks"]][-3:] == ["sample", "update", "adapter"]
    replies = doctor.Trial._replies
    monkeypatch.setattr(
        doctor.Trial, "_replies", lambda trial, seed: getattr(trial, "first", None) or replies(trial, seed)
    )
    assert [each.name for each in doctor.examine({"model": str(tiny), "device": "cpu"}) if not each.passed] == [
        "adapter"
    ]
    *_, load, _, _, last = doctor.examine({"model": "no/such-model", "device": "cpu"})
    assert (load.passed, last.passed) == (False, None) and "no/such-model" in load.detail


def test_a_dead_vllm_is_reported_by_its_error_not_a_warning_and_its_log_is_kept(tiny, tmp_path, monkeypatch):
    lines = ["WARNING 01-10 [utils.py:7] This can cause `OSError: [Errno 24] Too many open files`"]
    lines += ["ERROR 01-10 [core.py:9] ValueError: no such kernel", "RuntimeError: Engine core initialization failed"]
    (python := tmp_path / "python").write_text("#!/bin/sh\ncat <<'END'\n" + "\n".join(lines) + "\nEND\nexit 1\n")
    python.chmod(0o755)
    monkeypatch.setenv("UPSLOPE_VLLM_PYTHON", str(python))
    findings = doctor.examine({"model": str(tiny), "device": "cpu", "generator": "vllm"})
    [failure] = [each.detail for each in findings if each.passed is False]
    assert "(ValueError: no such kernel)" in failure
    assert lines[-1] in Path(failure.partition("its log is ")[2].partition(",")[0]).read_text()

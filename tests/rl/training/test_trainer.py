"""Sharing, the fused layers and micro-batching change nothing: the stock model and trainer are the reference."""

import copy
import os
import platform
import random
import subprocess
import sys
from pathlib import Path

import peft
import pytest
import torch
import transformers
from datasets import Dataset
from families import ON_THE_STOCK_PATH, random_model
from helpers import SMOL
from hypothesis import given
from hypothesis import strategies as st
from models import policy_of
from trl import GRPOConfig, GRPOTrainer

from upslope.buffers.records import Prompt, Rollout
from upslope.rl.config import Config
from upslope.rl.rewards.advantages import standard
from upslope.rl.training import architectures, prefix_attention
from upslope.rl.training.model import Model
from upslope.rl.training.trainer import Trainer
from upslope.rl.types import Request

SHARING = [*sorted(prefix_attention.PLAIN_DECODERS), "gemma3", "mistral3"]


def ours_and_stock(config):
    """Our model and a plain PEFT model, with the same adapter, well away from zero."""
    model = Model(config, trainable=True)
    for name, weight in model.network.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.02)
    base = architectures.loader_for(model.network.config).from_pretrained(config.model, dtype=config.dtype)
    stock = peft.get_peft_model(base, copy.deepcopy(model.network.peft_config["default"]))
    stock.load_state_dict({name: w for name, w in model.network.state_dict().items() if "lora" in name}, strict=False)
    return model, stock.eval()


def gradient(network):
    return torch.cat(
        [w.grad.flatten() for name, w in network.named_parameters() if w.requires_grad and "default" in name]
    )


def stock_loss(config, stock, tokenizer, rollouts, scores):
    """One step's loss and gradient from an unmodified GRPOTrainer, which works out the advantages itself."""
    fields = {
        "prompt_ids": [r.prompt for r in rollouts],
        "completion_ids": [r.reply for r in rollouts],
        "logprobs": None,
    }
    args = GRPOConfig(
        "stock", use_cpu=True, bf16=False, loss_type=config.loss, temperature=config.temperature, scale_rewards="none",
        num_generations=4, per_device_train_batch_size=len(rollouts), max_completion_length=config.reply_tokens,
        report_to="none", activation_checkpointing=False, disable_dropout=True, router_aux_loss_coef=0.0,
    )  # fmt: skip
    data = Dataset.from_dict({"prompt": ["x"] * 3})
    options = {"processing_class": tokenizer, "rollout_func": lambda *_: dict(fields), "train_dataset": data}
    trainer = GRPOTrainer(stock, lambda **_: scores, args, **options)
    trainer.beta, trainer.current_gradient_accumulation_steps = config.kl, 1
    stock.train()
    loss = trainer.compute_loss(stock, trainer._generate_and_score_completions([{"prompt": "x"}] * len(rollouts)))
    loss.backward()
    return loss.item()


def compare_with_stock(config, equal_prompts=False):
    numbers = random.Random(0)

    def tokens(count):
        return [numbers.randrange(1, 257) for _ in range(count)]

    head = tokens(30)
    prompts = [head + tokens(9 if equal_prompts else count) for count in (9, 0, 40)]
    replies = [tokens(count) for count in (1, 7, 300, 20, 5, 280, 12, 3, 9, 9)]
    replies[4:4] = [replies[1], replies[1] + [5]]  # Copies, and one that another starts with.
    rollouts = [Rollout(prompts[n // 4], reply, [0.0] * len(reply)) for n, reply in enumerate(replies)]
    scores = [1.0, 0.0, 0.5, 0.5, 0.2, 0.9, -0.4, 0.1, 0.3, 0.3, 0.3, 0.3]  # The last group has no signal.
    centred = [round(score - sum(scores[n // 4 * 4 :][:4]) / 4, 9) for n, score in enumerate(scores)]
    model, stock = ours_and_stock(config)
    expected = stock_loss(config, stock, model.chat.tokenizer, rollouts, scores)
    trainer = Trainer(model, config, Path("ours"))
    loss, _ = trainer.accumulate(list(zip(rollouts, centred, strict=True)))
    assert loss == pytest.approx(expected, abs=1e-5)
    assert (gradient(model.network) - gradient(stock)).norm() < 1e-4 * gradient(stock).norm()
    return model


@pytest.mark.filterwarnings("ignore:You are using .rollout_func")
class TestAgainstStock:
    @pytest.mark.parametrize(
        "options",
        [{}, {"loss": "grpo", "batch_tokens": 100}, {"loss": "dr_grpo", "batch_tokens": 400}]
        + [{"kl": 0.1, "batch_tokens": 100}, {"temperature": 0.7}],
    )
    def test_loss_and_gradients(self, tiny, options):
        assert compare_with_stock(Config(model=random_model(tiny, "llama"), **options)).shares

    @pytest.mark.parametrize("kind", ["llama", "gemma4_text", "gpt2"])
    def test_recomputing_activations(self, tiny, kind, monkeypatch):
        monkeypatch.setattr("upslope.rl.training.trainer.KEPT_ACTIVATION_BYTES", 0)
        model = compare_with_stock(Config(model=random_model(tiny, kind), context=1024), equal_prompts=True)
        assert model.network.is_activation_checkpointing

    @pytest.mark.skipif(platform.machine() != "x86_64", reason="Weights are laid out for oneDNN")
    def test_a_large_model_keeps_one_copy_of_its_weights(self, tiny, monkeypatch):
        monkeypatch.setattr("upslope.rl.training.kernels.TWO_COPIES_BYTES", 0)
        model = compare_with_stock(Config(model=random_model(tiny, "qwen2"), context=1024, kl=0.1))
        assert {w.numel() for name, w in model.network.named_parameters() if "base_layer.weight" in name} == {0}

    @pytest.mark.parametrize("kind", SHARING)
    def test_every_architecture_that_shares(self, tiny, kind, monkeypatch):
        monkeypatch.setattr(prefix_attention, "WINDOW_BLOCK_TOKENS", 100)
        assert compare_with_stock(Config(model=random_model(tiny, kind), context=1024)).shares

    @pytest.mark.parametrize("kind", ON_THE_STOCK_PATH)
    def test_other_architectures_take_the_stock_path(self, tiny, kind):
        config = Config(model=random_model(tiny, kind), context=1024)
        assert not compare_with_stock(config, equal_prompts=True).shares


REQUESTS = {n: Request(Prompt("Guess.", f"x = {'0.5 + ' * (n // 4)}"), seed=n, stop="abcdefghi") for n in range(12)}


def sample(model, config, requests=REQUESTS):
    return {id: reply for batch in policy_of(model, config).generate(requests) for id, reply in batch.items()}


@pytest.mark.parametrize("kind", [*SHARING, *ON_THE_STOCK_PATH, "mamba"])
def test_sampled_log_probabilities_are_the_stock_models(tiny, kind, monkeypatch):
    monkeypatch.setitem(prefix_attention.CLUSTER_TOKENS, "cpu", 8)
    others = {n: Request(Prompt(f"{n // 2} " * 40), seed=n, stop="abcdefghi") for n in range(12, 18)}
    config = Config(model=random_model(tiny, kind), reply_tokens=40, temperature=0.8, context=1024)
    if kind == "mamba":  # PEFT does not adapt all of its layers.
        model, stock = Model(config), transformers.AutoModelForCausalLM.from_pretrained(config.model)
    else:
        model, stock = ours_and_stock(config)
    replies = sample(model, config, REQUESTS | others).values()
    assert len({reply.tokens for reply in replies}) > 3 and {reply.truncated for reply in replies} == {True, False}
    for reply in replies:
        prompt, tokens = reply.rollout.prompt, reply.rollout.reply
        logits = stock(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1] / 0.8
        expected = logits.log_softmax(-1)[range(len(tokens)), tokens]
        assert reply.rollout.logprobs == pytest.approx(expected.tolist(), abs=1e-4)


def test_a_stop_text_can_span_tokens(tiny):
    config = Config(model=str(tiny), reply_tokens=20, context=1024)
    model, request = Model(config), Request(Prompt("x = 0.51", "x = 0."), seed=0)
    whole = sample(model, config, {0: request})[0].text
    stop = whole[2:5]
    (cut,) = sample(model, config, {0: request._replace(stop=(stop, f"{whole[0]}~~"))}).values()
    assert cut.text == whole[: whole.index(stop) + 3] != whole and not cut.truncated


def test_a_reply_depends_on_its_seed_and_not_on_its_wave(tiny):
    config = Config(model=str(tiny), reply_tokens=8, context=1024)
    texts = [
        {id: reply.text for id, reply in sample(Model(each), each).items()}
        for each in (config, Config(model=str(tiny), reply_tokens=8, context=1024, cache_tokens=40))
    ]
    assert texts[0] == texts[1] and len(set(texts[0].values())) > 6


def test_replies_start_together_whatever_their_limit_and_those_set_aside_go_on_unchanged(tiny, monkeypatch):
    monkeypatch.setattr("upslope.rl.generators.local.USUAL_REPLY_TOKENS", 4)
    model, found, held = Model(Config(model=random_model(tiny, "llama"), context=1024)), [], []

    def note(cache, layer, query, *more):
        output = attend(cache, layer, query, *more)
        held[-1].append((len(query), cache.prompt_tokens + len(query) * cache.clusters[0].own.get(layer, (None, 0))[1]))
        return output

    attend = prefix_attention.Cache.attend
    monkeypatch.setattr(prefix_attention.Cache, "attend", note)
    for cache_tokens in (10**6, 200):
        held.append([])
        found.append(sample(model, Config(reply_tokens=90, cache_tokens=cache_tokens)))
    roomy, tight = ([max(each) for each in zip(*passes, strict=True)] for passes in held)
    assert roomy[0] == tight[0] > 8 and tight[1] <= 200 < roomy[1]
    for id, reply in found[0].items():
        assert found[1][id].rollout.reply == reply.rollout.reply
        assert found[1][id].rollout.logprobs == pytest.approx(reply.rollout.logprobs, abs=1e-4)


def test_tokens_are_drawn_with_the_models_probabilities(tiny):
    config = Config(model=str(tiny), reply_tokens=1, context=1024, cache_tokens=10**6)
    replies = sample(Model(config), config, {n: Request(Prompt("x = 0.51", "x = 0."), n) for n in range(4000)}).values()
    chances = {reply.text: torch.tensor(reply.rollout.logprobs[0]).exp().item() for reply in replies}
    assert len(chances) >= 10
    for text, chance in chances.items():
        assert sum(reply.text == text for reply in replies) / 4000 == pytest.approx(chance, abs=0.02)


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=8))
def test_a_packed_token_sees_exactly_its_own_sequence_so_far(sequences):
    tree = prefix_attention.Tree(sequences, torch.device("cpu"))
    everything = torch.arange(tree.tokens.shape[1])
    assert len(everything) == len({tuple(sequence[: n + 1]) for sequence in sequences for n in range(len(sequence))})
    for sequence, path in zip(sequences, tree.paths, strict=True):
        assert tree.tokens[0, path].tolist() == sequence and tree.positions[0, path].tolist() == list(range(len(path)))
        for n, seen in enumerate(tree.sees(torch.tensor(path), everything)):
            assert seen.nonzero()[:, 0].tolist() == path[: n + 1]


def test_rows_attend_only_to_the_prompts_that_resemble_their_own():
    prompts = [[0] * 50 + [n + 1] * 600 for n in range(3)]
    rows = [prompt + ending for prompt in prompts for ending in ([], [], [9] * 20)]
    cache = prefix_attention.Cache(prefix_attention.Tree(rows, torch.device("cpu")))
    assert [(cluster.size, len(cluster.keys)) for cluster in cache.clusters] == [(3, 670)] * 3
    cache.keep([1, 2, 8])
    assert [cluster.size for cluster in cache.clusters] == [2, 1]


def test_imitating_has_the_gradient_and_the_loss_of_supervised_training(tiny):
    config = Config(model=random_model(tiny, "llama"), context=1024, learning_rate=0.0)
    (model, stock), replies = ours_and_stock(config), [Rollout([5] * 9, [7 + n] * (2 + n), []) for n in range(3)]
    trainer, found = Trainer(model, config, Path("out")), []
    trainer.args.max_grad_norm = 1e9
    trainer.optimizer.step = lambda: found.extend(weight.grad.clone() for weight in trainer.adapter)
    expected = 0
    for each in replies:
        labels = torch.tensor([[-100] * 9 + each.reply])
        expected += stock(torch.tensor([each.prompt + each.reply]), labels=labels).loss * len(each.reply) / 9
    assert trainer.imitate(replies) == pytest.approx(expected.item(), rel=1e-4)
    gradients = torch.autograd.grad(expected, [weight for weight in stock.parameters() if weight.requires_grad])
    assert all(torch.allclose(ours, theirs, atol=1e-5) for ours, theirs in zip(found, gradients, strict=True))


def test_long_replies_need_no_mask_and_never_meet_their_siblings():
    tree = prefix_attention.Tree([[0] * 2000 + [n] * 8000 for n in range(1, 17)], torch.device("cpu"))
    assert [(block.size, len(block.keys), block.mask) for block in tree.blocks[None][1:]] == [(8000, 10_000, None)] * 16


def test_bf16_gives_nearly_the_gradient_of_float32(tiny):
    found = []
    for dtype in ("float32", "bfloat16"):
        config = Config(model=str(tiny), dtype=dtype, context=1024)
        model = Model(config, trainable=True)
        batch = [(Rollout([88, 221, 29, 221], [16, 14, 17 + n, 20], [0.0] * 4), n - 1.5) for n in range(4)]
        Trainer(model, config, Path("out")).accumulate(batch)
        found.append(gradient(model.network))
    assert (found[0] - found[1]).norm() < 0.1 * found[0].norm()


def test_a_rewarded_behaviour_becomes_clearly_more_frequent():
    config = Config(model=SMOL, reply_tokens=4, context=1024, learning_rate=3e-4)
    model, prompt = Model(config, trainable=True), Prompt("Write a program.", "```python\nx = 0.")

    def replies(seeds):
        return list(sample(model, config, {seed: Request(prompt, seed, "\n") for seed in seeds}).values())

    def wanted(reply):
        return float(reply.text[:1] in ("7", "8", "9"))

    def batches():
        for step in range(12):
            group = replies(range(1000 + 16 * step, 1016 + 16 * step))
            yield list(zip([r.rollout for r in group], standard(list(map(wanted, group))), strict=True))

    before = sum(map(wanted, replies(range(100))))
    trainer = Trainer(model, config, Path("out"))
    for batch in batches():
        trainer.update(batch)
    assert before < 40 and sum(map(wanted, replies(range(100)))) > 75


@pytest.mark.parametrize("generator", ["transformers", "vllm"])
def test_a_forced_prefix_is_learnt_only_where_it_paid_and_is_no_gap(tiny, generator):
    def slope(advantage, **marks):
        config = Config(model=str(tiny), context=1024, generator=generator, max_gap=1e9)
        trainer = Trainer(model := Model(config, trainable=True), config, Path("out"))
        trainer.accumulate([(Rollout([5, 6], [7, 8, 9], [-99.0] * 3), 1.0)])
        logprobs = trainer.logps[0].tolist()
        model.network.zero_grad()
        _, mismatch = trainer.accumulate(
            [(Rollout([5, 6], [7, 8, 9], [0.0, 0.0, logprobs[2]] if marks else logprobs, **marks), advantage)],
        )
        assert mismatch < 1e-5
        return torch.nn.functional.normalize(gradient(model.network), dim=0)

    assert torch.allclose(slope(1.0, forced_prefix=2), slope(1.0), atol=1e-5)
    assert torch.allclose(slope(-1.0, forced_prefix=2), slope(-1.0, forced=(0, 2)), atol=1e-5)
    assert not torch.allclose(slope(-1.0, forced_prefix=2), slope(-1.0), atol=1e-3)


@pytest.mark.parametrize("loss", ["dapo", "grpo"])
@pytest.mark.parametrize(
    "marks", [{}, {"forced": (1, 3)}, {"forced_prefix": 2}, {"forced_prefix": 1, "forced": (2, 3)}]
)
def test_only_trained_tokens_count_in_the_average(tiny, loss, marks):
    config = Config(model=str(tiny), context=1024, loss=loss)
    trainer = Trainer(Model(config, trainable=True), config, Path("out"))
    # On policy, each trained token's loss is minus its advantage.
    assert trainer.accumulate([(Rollout([5], [6, 7, 8, 9], [0.0] * 4, **marks), -2.0)])[0] == pytest.approx(2)


def test_no_kernels_are_taken_from_the_hub_unless_the_user_asks(tiny):
    code = "import sys; from upslope.rl import config; from upslope.rl.training import model\n"
    code += "print(model.Model(config.Config(model=sys.argv[1])).network.use_kernels)"
    unset = {name: value for name, value in os.environ.items() if name != "USE_HUB_KERNELS"}
    for asked, expected in (({}, b"False\n"), ({"USE_HUB_KERNELS": "YES", "HF_HUB_OFFLINE": "1"}, b"True\n")):
        assert subprocess.check_output([sys.executable, "-c", code, tiny], env=unset | asked) == expected


def test_files_download_side_by_side_with_a_timeout_of_decades(tmp_path):
    files = ["config.json", "generation_config.json", "tokenizer_config.json", "tokenizer.json"]
    code = "import upslope.rl.training.chat; from transformers.utils.hub import cached_files\n"
    code += f"cached_files({SMOL!r}, {files}, cache_dir='hub')"
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"HF_HUB_ETAG_TIMEOUT": "1500000000"}, check=True)
    assert {path.name for path in tmp_path.glob("hub/*/snapshots/*/*")} == set(files)


def test_a_processor_without_bfloat16_samples_and_trains_as_the_stock_model_does(tiny, monkeypatch):
    monkeypatch.setattr("upslope.rl.training.kernels._cpu_has_bfloat16", lambda: False)
    monkeypatch.setattr("upslope.rl.training.kernels.WIDENED_WEIGHTS", 1)
    config = Config(model=random_model(tiny, "qwen2"), dtype="bfloat16", reply_tokens=20, context=1024)
    model, stock = ours_and_stock(config)
    rollouts = [reply.rollout for reply in sample(model, config).values()]
    Trainer(model, config, Path("out")).accumulate([(rollout, 1.0) for rollout in rollouts])
    stock.float()
    for rollout in rollouts:
        logits = stock(torch.tensor([rollout.prompt + rollout.reply])).logits[0, len(rollout.prompt) - 1 : -1]
        expected = logits.log_softmax(-1)[range(len(rollout.reply)), rollout.reply]
        assert rollout.logprobs == pytest.approx(expected.tolist(), abs=0.1)
        (-expected.sum() / sum(len(each.reply) for each in rollouts)).backward()
    assert (gradient(model.network) - gradient(stock)).norm() < 0.05 * gradient(stock).norm()


@pytest.mark.parametrize(
    ("kind", "cached"), [("gemma3", 64), ("gemma4_text", 192), ("qwen3_5", 128), ("qwen3_moe", 64), ("gpt_oss", 64)]
)
def test_the_plan_counts_the_adapter_that_is_made_and_the_layers_that_have_a_cache(tiny, kind, cached):
    network = Model(config := Config(model=random_model(tiny, kind)), trainable=True).network
    adapter = {name: weight.numel() for name, weight in network.named_parameters() if weight.requires_grad}
    shape = architectures.describe(config.model)
    assert (sum(adapter.values()), shape.cached_width) == (16 * shape.adapted_width, cached)
    assert not any("vis" in name or ("mlp" in name and kind in ("qwen3_moe", "gpt_oss")) for name in adapter)

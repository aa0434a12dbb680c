from pathlib import Path
from random import Random

import pytest
import torch
from helpers import make_task
from models import THINKING_TEMPLATE, asking, policy_of

from upslope.buffers.records import Prompt, Rollout
from upslope.envs.errors import UserError
from upslope.envs.loading import load_tasks
from upslope.rl.config import Config
from upslope.rl.edits.reader.reasoning import without_reasoning
from upslope.rl.generators.policy import END_OF_THOUGHT
from upslope.rl.training.model import Model, chat_for
from upslope.rl.training.trainer import Trainer
from upslope.rl.types import Request


def replies(folder, **options):
    config = Config(model=str(folder), context=1024, temperature=0.5, **options)
    (task,) = load_tasks([str(make_task(Path("guess")))])
    prompt, _ = asking(task, "diff", task.seed, Random(0))
    model, requests = Model(config, trainable=True), {n: Request(prompt, n) for n in range(4)}
    (batch,) = policy_of(model, config).generate(requests)
    return list(batch.values()), model, config


def test_thinking_is_cut_at_its_budget_and_the_answer_is_forced(thinker):
    made, _, _ = replies(thinker, reply_tokens=300, thinking_tokens=15)
    for reply in made:
        assert reply.text.startswith("<think>hm hm hm hm hm " + END_OF_THOUGHT)
        assert (
            reply.rollout.forced == (15, 15 + len(END_OF_THOUGHT))
            and len(reply.rollout.logprobs) == reply.tokens <= 300
        )
    assert any(without_reasoning(reply.text).strip().startswith("<<<<<<< SEARCH") for reply in made)


def test_thinking_that_never_closes_is_not_an_answer(thinker):
    made, _, _ = replies(thinker, reply_tokens=20)
    assert all(reply.truncated and "hm" in reply.text and without_reasoning(reply.text) == "" for reply in made)


def test_thinking_is_trained_on_and_the_forced_words_are_not(thinker):
    made, model, config = replies(thinker, reply_tokens=300, thinking_tokens=15)
    trainer, whole = Trainer(model, config, Path("out")), made[0].rollout

    def gradient(length, forced):
        model.network.zero_grad()
        trainer.accumulate([(Rollout(whole.prompt, whole.reply[:length], whole.logprobs[:length], forced), 1.0)])
        return torch.cat([weight.grad.flatten() for weight in model.network.parameters() if weight.requires_grad])

    thinking, end = gradient(15, (0, 0)), whole.forced[1]
    assert thinking.norm() > 0 and torch.allclose(gradient(end, whole.forced), thinking, atol=1e-6)
    assert trainer.accumulate([(whole, 1.0)])[1] == pytest.approx(0, abs=1e-4)


def test_the_importance_correction_weights_each_token_and_is_capped(tiny):
    config = Config(model=str(tiny), context=1024, generator="vllm", max_gap=99)
    model = Model(config, trainable=True)
    trainer = Trainer(model, config, Path("out"))
    trainer.accumulate([(Rollout([5, 6], [7, 8, 9], [0.0] * 3), 1.0)])
    sampled = trainer.logps[0] - torch.tensor([0.5, 1.0, 8.0]).log()
    loss, _ = trainer.accumulate([(Rollout([5, 6], [7, 8, 9], sampled.tolist()), 1.0)])
    assert loss == pytest.approx(-(0.5 + 1 + 2) / 3, abs=1e-4)


def test_a_tiny_update_of_a_bf16_model_is_kept(tiny):
    config = Config(model=str(tiny), context=1024, dtype="bfloat16", learning_rate=1e-7)
    model = Model(config, trainable=True)
    adapter = [weight for weight in model.network.parameters() if weight.requires_grad]
    before = [torch.nn.init.constant_(weight, 0.01).clone() for weight in adapter]
    Trainer(model, config, Path("out")).update([(Rollout([5, 6], [7, 8, 9], [0.0] * 3), 1.0)])
    assert all(0 < (weight - old).abs().max() < 1e-6 for weight, old in zip(adapter, before, strict=True))


def test_the_chat_template_gets_its_variables_and_a_date_that_never_changes(thinker):
    opening = "{{ strftime_now('%Y') }} {{ tone }}{% if enable_thinking is false %} now{% endif %}"
    (thinker / "chat_template.jinja").write_text(opening + THINKING_TEMPLATE)
    chat = chat_for(Config(model=str(thinker), thinking=False, chat_template_kwargs={"tone": "calm"}))
    text = chat.decode(chat.encode(Prompt("Hi.").with_system("Be brief.")))
    assert text.startswith("2026 calm now[system]Be brief.[user]Hi.") and not chat.reasons
    (thinker / "chat_template.jinja").write_text("{{ raise_exception('No system role.') }}")
    with pytest.raises(UserError, match="refuses the prompt: No system role"):
        chat_for(Config(model=str(thinker))).encode(Prompt("Hi."))

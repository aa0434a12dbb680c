"""A real two-layer Llama over bytes, taught for a few seconds to play the guessing task in every edit format."""

import random
import tempfile
from pathlib import Path

import torch
from helpers import make_task, plugin, prompt_for
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from upslope.buffers.records import Attempt
from upslope.envs.loading import load_tasks
from upslope.rl.generators.local import Local
from upslope.rl.generators.policy import END_OF_THOUGHT, Policy

TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}"
    "{% if m.role == 'user' %}|{% else %}<end>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)
THINKING_TEMPLATE = "{# </think> #}" + TEMPLATE.replace("[assistant]{% endif", "[assistant]<think>\n{% endif")
DIFF = "<<<<<<< SEARCH\n    return x\n=======\n    x = {}\n    return x\n>>>>>>> REPLACE<end>"


def asking(task, edit, source, numbers):
    """The product's own prompt, and its edit. On text unlike its lessons, so small a model is erratic."""
    parent = Attempt(0, task.id, "seed", source=source, score=round(numbers.random(), 2))
    plan = plugin("edit", edit)(task, parent, numbers)
    return prompt_for(task, parent, plan, numbers, details=numbers.random() < 0.5), plan


def policy_of(model, config):
    engine = Local(model, config.temperature, config.cache_tokens)
    return Policy(model.chat, engine, config.reply_tokens, config.thinking_tokens)


def lesson(task, numbers):
    """What the model is given, and what it should write. It thinks until it is stopped."""
    old, new, other = (f"0.{numbers.randrange(100):02}" for _ in range(3))
    source = task.seed.replace("0.1", numbers.choice(["0.1", old, f"{old} + {other}"]))
    edit, begun, reply = numbers.choice(
        [
            ("line", "", f" {new}\n    x = {other}\n"),
            ("rewrite", "", f"```\ndef guess():\n    return {new}\n```<end>"),
            ("diff", "", DIFF.format(new)),
            ("diff", "<think>\n", "hm " * 10),
            ("diff", "<think>\n" + "hm " * numbers.randrange(4, 7) + END_OF_THOUGHT, DIFF.format(new)),
        ]
    )
    prompt, plan = asking(task, edit, source, numbers)
    prefix = numbers.choice(plan.forced_prefixes) if plan.forced_prefixes and numbers.random() < 0.5 else ""
    return f"[user]{prompt.user}|[assistant]{prompt.prefill}{prefix}{begun}", reply


def make_tiny(folder):
    vocabulary = {symbol: n for n, symbol in enumerate(["<end>", *sorted(pre_tokenizers.ByteLevel.alphabet())])}
    core = Tokenizer(models.BPE(vocabulary, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", chat_template=TEMPLATE)
    torch.manual_seed(0)
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = LlamaConfig(vocab_size=257, num_hidden_layers=2, max_position_embeddings=2048, eos_token_id=0, **shape)
    model, numbers, steps = LlamaForCausalLM(config), random.Random(0), 700
    optimizer = torch.optim.AdamW(model.parameters(), lr=6e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 8e-3, total_steps=steps)
    with tempfile.TemporaryDirectory() as scratch:
        (task,) = load_tasks([str(make_task(Path(scratch)))])
    for _ in range(steps):
        for _ in range(2):
            asked, reply = map(tokenizer.encode, lesson(task, numbers))
            model(torch.tensor([asked + reply]), labels=torch.tensor([[-100] * len(asked) + reply])).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def as_gguf(folder, path):
    """The tiny model in llama.cpp's format."""
    import gguf

    model, tokenizer = LlamaForCausalLM.from_pretrained(folder), PreTrainedTokenizerFast.from_pretrained(folder)
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(range(257))))
    writer.add_token_types([gguf.TokenType.CONTROL] + [gguf.TokenType.NORMAL] * 256)
    writer.add_token_merges(["\u00ff \u00ff"])  # It insists on one. This one never applies.
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(0)
    writer.add_add_bos_token(False)
    writer.add_chat_template(TEMPLATE)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.state_dict().items():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbouring features, not halves.
            weight = weight.view(-1, 2, config.head_dim // 2, config.hidden_size).transpose(1, 2).reshape(weight.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path

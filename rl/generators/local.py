"""Sampling from the model in this process, with transformers."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from random import Random

import torch
from torch import Tensor

from upslope.buffers.records import Prompt, Rollout
from upslope.envs.errors import MachineError
from upslope.rl import sharing
from upslope.rl.config import Config
from upslope.rl.generators import Reply, Request
from upslope.rl.model import Model, memory_explained

WAVE_PROMPT_TOKENS = 8192  # Every row is scored against all of a wave's prompts, so there must not be too many.


class Row:
    """One reply in the making. It has random numbers of its own, so its neighbours do not change it."""

    def __init__(self, prompt: list[int], request: Request) -> None:
        self.rollout = Rollout(prompt, [], [])
        self.random, self.stop = Random(request.seed), request.stop
        self.ended = False


class Local:
    def __init__(self, model: Model, config: Config) -> None:
        self.model, self.config = model, config
        self.text_of = cache(lambda token: model.tokenizer.decode([token]))

    def size(self, prompt: Prompt) -> int:
        return len(self.model.encode(prompt))

    def generate(self, requests: Mapping[int, Request]) -> Iterator[dict[int, Reply]]:
        self.model.network.eval()
        rows = {id: Row(self.model.encode(request.prompt), request) for id, request in requests.items()}
        for wave in self._waves(rows):
            with torch.no_grad(), memory_explained("lower --cache-tokens"):
                (self._sample_shared if self.model.shares else self._sample_stock)(list(wave.values()))
            yield {id: self._reply(row) for id, row in wave.items()}

    def _sample_shared(self, rows: list[Row]) -> None:
        """One pass over the prompts, then all rows a token at a time, each leaving when it ends."""
        network, device = self.model.network, self.model.device
        prompts = sharing.Tree([row.rollout.prompt for row in rows], device)
        memory = sharing.Cache(prompts)
        logits = network(**prompts.inputs() | {"sharing": memory}, logits_to_keep=memory.last).logits[0]
        for length in range(1, self.config.reply_tokens + 1):
            self._pick(rows, logits)
            going = [index for index, row in enumerate(rows) if not row.ended]
            if not going or length == self.config.reply_tokens:
                return
            if len(going) < len(rows):
                memory.keep(torch.tensor(going, device=device))
                rows = [rows[index] for index in going]
            tokens = torch.tensor([row.rollout.reply[-1:] for row in rows], device=device)
            positions = torch.tensor([[len(row.rollout.prompt) + length - 1] for row in rows], device=device)
            logits = network(input_ids=tokens, position_ids=positions, sharing=memory, use_cache=False).logits[:, 0]

    def _sample_stock(self, rows: list[Row]) -> None:
        """For other architectures: `generate` runs the model on rows of one prompt, and is made to take our picks."""

        def force(_: Tensor, logits: Tensor) -> Tensor:
            return torch.full_like(logits, -torch.inf).scatter_(1, self._pick(rows, logits), 0.0)

        def ended(tokens: Tensor, *_: object, **__: object) -> Tensor:
            return torch.tensor([row.ended for row in rows], device=tokens.device)

        prompts = torch.tensor([row.rollout.prompt for row in rows], device=self.model.device)
        self.model.network.generate(
            input_ids=prompts,
            attention_mask=torch.ones_like(prompts),
            max_new_tokens=self.config.reply_tokens,
            logits_processor=[force],
            stopping_criteria=[ended],
            use_cache=True,
        )

    def _pick(self, rows: Sequence[Row], logits: Tensor) -> Tensor:
        logprobs = (logits.float() / self.config.temperature).log_softmax(-1)
        cumulative = logprobs.exp().cumsum(-1)
        if not cumulative[:, -1].isfinite().all():
            raise MachineError("the model's output is not finite; its learning rate may be too high")
        draws = torch.tensor([[1 - row.random.random()] for row in rows], device=logits.device)
        tokens = torch.searchsorted(cumulative, draws * cumulative[:, -1:])
        for row, (token,), (logprob,) in zip(rows, tokens.tolist(), logprobs.gather(1, tokens).tolist(), strict=True):
            if not row.ended:
                row.rollout.reply.append(token)
                row.rollout.logprobs.append(logprob)
                row.ended = token in self.model.ends or any(mark in self.text_of(token) for mark in row.stop)
        return tokens

    def _waves(self, rows: Mapping[int, Row]) -> Iterator[dict[int, Row]]:
        """Runs of rows whose keys and values fit the cache, even if every reply reaches its limit."""
        wave: dict[int, Row] = {}
        previous, prompt_tokens = None, 0
        for id, row in rows.items():
            prompt, new = row.rollout.prompt, row.rollout.prompt != previous
            prompt_tokens += len(prompt) if new or not self.model.shares else 0
            full = prompt_tokens + (len(wave) + 1) * self.config.reply_tokens > self.config.cache_tokens
            if wave and (full or (new and (prompt_tokens > WAVE_PROMPT_TOKENS or not self.model.shares))):
                yield wave
                wave, prompt_tokens = {}, len(prompt)
            wave[id], previous = row, prompt
        if wave:
            yield wave

    def _reply(self, row: Row) -> Reply:
        tokens = row.rollout.reply
        # Special tokens are kept, as some models mark their reasoning with them.
        text = self.model.tokenizer.decode([token for token in tokens if token not in self.model.ends])
        return Reply(text, len(tokens), truncated=not row.ended, rollout=row.rollout)

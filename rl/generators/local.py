"""Sampling from the model in this process, with transformers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile
from operator import eq
from random import Random
from statistics import fmean

import torch
from torch import Tensor

from upslope.envs import progress
from upslope.envs.errors import MachineError
from upslope.rl.generators.policy import Job, Policy, Sample
from upslope.rl.training import prefix_attention
from upslope.rl.training.actor import Actor
from upslope.rl.training.model import Model, memory_explained

WAVE_PROMPT_TOKENS = 8192  # A wave's prompts are computed in one pass, whose memory grows with them.
USUAL_REPLY_TOKENS = 768
LONGEST_STOP = 32  # In tokens.


class Transformers(Policy):
    def __init__(
        self, actor: Actor, temperature: float, reply_tokens: int, thinking_tokens: int | None, cache_tokens: int
    ) -> None:
        super().__init__(actor.chat, Local(actor.model, temperature, cache_tokens), reply_tokens, thinking_tokens)

    @staticmethod
    def ignores(*, ahead: bool) -> dict[str, str]:
        return {} if ahead else {"max_gap": "without --generator vllm or --ahead, as the trainer's own model samples"}


class Row:
    """One reply in the making. It has random numbers of its own, so its neighbours do not change it."""

    def __init__(self, job: Job) -> None:
        self.job, self.random, self.ended = job, Random(job.seed), False
        self.tokens: list[int] = []
        self.logprobs: list[float] = []

    @property
    def context(self) -> list[int]:
        return self.job.prompt + self.tokens

    @property
    def progress(self) -> float:
        """A guess at the share that is written."""
        return 1.0 if self.done else min(len(self.tokens) / min(self.job.limit, USUAL_REPLY_TOKENS), 0.95)

    @property
    def done(self) -> bool:
        return self.ended or len(self.tokens) >= self.job.limit


class Local:
    streams = False

    def __init__(self, model: Model, temperature: float, cache_tokens: int) -> None:
        self.model, self.temperature, self.cache_tokens = model, temperature, cache_tokens
        self.show: Callable[[], object] = lambda: None

    def waves(self, jobs: Mapping[int, Job]) -> Iterator[Mapping[int, Job]]:
        ids, rows = list(jobs), [Row(job) for job in jobs.values()]
        while ids:
            count = self._how_many_fit(rows)
            yield {id: jobs[id] for id in ids[:count]}
            ids, rows = ids[count:], rows[count:]

    def sample(self, wave: Mapping[int, Job]) -> Iterator[tuple[int, Sample]]:
        self.model.network.eval()
        rows = {id: Row(job) for id, job in wave.items()}
        with (
            torch.inference_mode(),
            memory_explained("lower --context, or use --quantization nf4"),
            progress.bar("sampling") as show,
        ):
            self.show = lambda: show(fmean(row.progress for row in rows.values()))
            while waiting := [row for row in rows.values() if not row.done]:
                batch = waiting[: self._how_many_fit(waiting)]
                try:
                    if self.model.shares:
                        self._sample_shared(batch)
                    else:
                        self._sample_stock([row for row in batch if row.context == batch[0].context])
                except torch.OutOfMemoryError:  # Each row goes on from where it is, among fewer others.
                    if len(batch) == 1:
                        raise
                    held = sum(len(row.context) + min(row.job.limit, USUAL_REPLY_TOKENS) for row in batch)
                    self.cache_tokens = min(self.cache_tokens, held) // 2
        return ((id, Sample(row.tokens, row.logprobs, row.ended)) for id, row in rows.items())

    def rest(self) -> None:
        """There is nothing to do, as the trainer updates this very model."""

    def _how_many_fit(self, rows: Sequence[Row]) -> int:
        """How many of the first rows to sample together. It is at least one.

        A batch costs little more than a single row, and most replies end far below their limit. So room is planned
        only for a reply of the usual length. The stock path cannot set rows aside, and plans for the limit.
        """
        previous, prompts, replies = list[int](), 0, 0
        for count, row in enumerate(rows):
            context, left = row.context, row.job.limit - len(row.tokens)
            shared = len(list(takewhile(bool, map(eq, context, previous)))) if self.model.shares else 0
            prompts += len(context) - shared
            replies += min(left, USUAL_REPLY_TOKENS) if self.model.shares else left
            too_many_prompts = context != previous and prompts > WAVE_PROMPT_TOKENS
            if count and (prompts + replies > self.cache_tokens or too_many_prompts):
                return count
            previous = context
        return len(rows)

    def _sample_shared(self, rows: list[Row]) -> None:
        """One pass over the prompts, then all rows a token at a time, each leaving when it ends.

        If the replies outgrow the cache, the last rows are set aside, and go on in a later batch.
        """
        network, device = self.model.network, self.model.device
        prompts = prefix_attention.Tree([row.context for row in rows], device)
        cache = prefix_attention.Cache(prompts)
        room = self.cache_tokens - cache.prompt_tokens
        self._pick(rows, network(**prompts.inputs() | {"prefixes": cache}, logits_to_keep=cache.last).logits[0])
        length = 1
        while going := [index for index, row in enumerate(rows) if not row.done][: max(room // length, 1)]:
            if len(going) < len(rows):
                cache.keep(going)
                rows = [rows[index] for index in going]
            tokens = torch.tensor([row.tokens[-1:] for row in rows], device=device)
            positions = torch.tensor([[len(row.job.prompt) + len(row.tokens) - 1] for row in rows], device=device)
            output = network(input_ids=tokens, position_ids=positions, prefixes=cache, use_cache=False)
            self._pick(rows, output.logits[:, 0])
            length += 1

    def _sample_stock(self, rows: list[Row]) -> None:
        """For other architectures: `generate` runs the model on rows of one prompt, and is made to take our picks."""

        def force(_: Tensor, logits: Tensor) -> Tensor:
            return torch.full_like(logits, -torch.inf).scatter_(1, self._pick(rows, logits), 0.0)

        def done(tokens: Tensor, *_: object, **__: object) -> Tensor:
            return torch.tensor([row.done for row in rows], device=tokens.device)

        prompts = torch.tensor([row.context for row in rows], device=self.model.device)
        self.model.network.generate(
            input_ids=prompts,
            attention_mask=torch.ones_like(prompts),
            max_new_tokens=max(row.job.limit for row in rows),
            logits_processor=[force],
            stopping_criteria=[done],
            use_cache=True,
        )

    def _pick(self, rows: Sequence[Row], logits: Tensor) -> Tensor:
        temperatures = torch.tensor([[row.job.temperature or self.temperature] for row in rows], device=logits.device)
        probabilities, chat = (logits.float() / temperatures).softmax(-1), self.model.chat
        cumulative = probabilities.cumsum(-1)
        if not cumulative[:, -1].isfinite().all():
            raise MachineError("the model's output is not finite; its learning rate may be too high")
        draws = torch.tensor([[1 - row.random.random()] for row in rows], device=logits.device)
        tokens = torch.searchsorted(cumulative, draws * cumulative[:, -1:])
        for row, (token,), (logprob,) in zip(
            rows, tokens.tolist(), probabilities.gather(1, tokens).log().tolist(), strict=True
        ):
            if not row.done:
                row.tokens.append(token)
                row.logprobs.append(logprob)
                ending = "".join(map(chat.text_of, row.tokens[-LONGEST_STOP:])) if row.job.stop else ""
                row.ended = token in chat.ends or any(mark in ending for mark in row.job.stop)
        self.show()
        return tokens

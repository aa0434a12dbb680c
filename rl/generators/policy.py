"""Replies from our own model, token for token, whichever engine samples it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from upslope.buffers.records import Prompt, Rollout
from upslope.rl.training.chat import Chat
from upslope.rl.types import Reply, Request

END_OF_THOUGHT = "\n\nI have no more time to think, so here is my answer.\n</think>\n\n"


class Job(NamedTuple):
    prompt: list[int]
    seed: int
    stop: Sequence[str]
    limit: int
    temperature: float | None = None


class Sample(NamedTuple):
    tokens: list[int]
    logprobs: list[float]
    ended: bool


class Engine(Protocol):
    """What samples tokens for a `Policy`. A wave is a set of jobs that are sampled at the same time."""

    # Whether replies are passed on one by one. If not, a wave's replies are stored together, so that after an
    # interruption the same waves form again, and give the same numbers to the last digit.
    streams: bool

    def waves(self, jobs: Mapping[int, Job]) -> Iterator[Mapping[int, Job]]:
        """As many jobs at a time as memory allows."""

    def sample(self, wave: Mapping[int, Job]) -> Iterator[tuple[int, Sample]]: ...

    def rest(self) -> None:
        """Give way to an update. The next sample must come from the updated model."""


class Policy:
    """A generator for a model of our own. It keeps each reply's tokens, and ends thinking that goes on too long."""

    def __init__(self, chat: Chat, engine: Engine, reply_tokens: int, thinking_tokens: int | None = None) -> None:
        self.chat, self.engine, self.limit = chat, engine, reply_tokens
        closing = END_OF_THOUGHT.replace("</think>", chat.markers.leading_to_end + chat.markers.end)
        self.closing: list[int] = chat.tokenizer.encode(closing, add_special_tokens=False)
        budget = thinking_tokens or self.limit - min(self.limit // 4, 4096)
        self.budget = budget if chat.reasons and budget + len(self.closing) < self.limit else self.limit

    def size(self, prompt: Prompt) -> int:
        return len(self.chat.encode(prompt))

    def generate(self, requests: Mapping[int, Request]) -> Iterator[dict[int, Reply]]:
        jobs = {
            id: Job(self.chat.encode(each.prompt), each.seed, each.stop, each.limit or self.limit, each.temperature)
            for id, each in requests.items()
        }
        for wave in self.engine.waves(jobs):
            replies = self._replies(wave)
            yield from ({id: reply} for id, reply in replies) if self.engine.streams else [dict(replies)]

    def before_update(self) -> None:
        self.engine.rest()

    def _replies(self, wave: Mapping[int, Job]) -> Iterator[tuple[int, Reply]]:
        """Sample up to the thinking budget. Whoever is still thinking then is cut off, and made to answer."""
        begun: dict[int, Rollout] = {}
        first = {
            id: job._replace(limit=self.budget) if job.limit > self.budget + len(self.closing) else job
            for id, job in wave.items()
        }
        for id, sample in self.engine.sample(first):
            rollout = Rollout(wave[id].prompt, sample.tokens, sample.logprobs)
            if sample.ended or first[id] is wave[id]:
                yield id, self._reply(rollout, sample.ended)
                continue
            markers = self.chat.markers
            forced = self.closing if markers.start in self._text(rollout).rpartition(markers.end)[2] else []
            span = (len(sample.tokens), len(sample.tokens) + len(forced))
            begun[id] = Rollout(rollout.prompt, sample.tokens + forced, sample.logprobs + [0.0] * len(forced), span)
        rest = {
            id: wave[id]._replace(
                prompt=so.prompt + so.reply, seed=wave[id].seed + 1, limit=wave[id].limit - len(so.reply)
            )
            for id, so in begun.items()
        }
        for id, sample in self.engine.sample(rest):
            begun[id].reply.extend(sample.tokens)
            begun[id].logprobs.extend(sample.logprobs)
            yield id, self._reply(begun[id], sample.ended)

    def _reply(self, rollout: Rollout, ended: bool) -> Reply:
        return Reply(self._text(rollout), len(rollout.reply), truncated=not ended, rollout=rollout)

    def _text(self, rollout: Rollout) -> str:
        return (self.chat.markers.start if self.chat.opens_reasoning(rollout.prompt) else "") + self.chat.decode(
            rollout.reply
        )

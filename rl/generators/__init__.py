"""Generators turn prompts into replies, for training and for search alike."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

from upslope.buffers.records import Prompt, Rollout


class Request(NamedTuple):
    prompt: Prompt
    seed: int
    stop: str = ""  # Characters that end the reply.
    temperature: float | None = None  # If not the run's.


class Reply(NamedTuple):
    text: str
    tokens: int
    truncated: bool
    rollout: Rollout | None = None  # An endpoint gives none, so it cannot be trained.


class Generator(Protocol):
    def size(self, prompt: Prompt) -> int:
        """The prompt's length in tokens, or more."""

    def generate(self, requests: Mapping[int, Request]) -> Iterator[dict[int, Reply]]:
        """Replies, in batches. Given the requests that are left after any batch, it yields the same batches again."""

"""Generators turn prompts into replies, for training and for search alike."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from upslope.buffers.records import Prompt
from upslope.envs.threads import in_batches
from upslope.rl import options, registry
from upslope.rl.config import Config
from upslope.rl.registry import Bound
from upslope.rl.types import Generator, Reply, Request

TEMPLATE_TOKENS = 128  # Allowed for whatever a chat template that we do not know adds.
CHARS_PER_TOKEN = 4  # For counting the tokens of a reply that comes without a count.


def open_generator(config: Config, stack: ExitStack, actor: Any = None) -> Generator:
    """Build the run's generator. One that we made, and that has a `close`, is closed with the stack."""
    bound = registry.load("generator", config.generator).build(options.offered(config) | {"actor": actor})
    if bound.instance is not bound.plugin.target and hasattr(bound.instance, "close"):
        stack.callback(bound.instance.close)
    return bound.instance if bound.plugin.is_full_form else FunctionGenerator(bound, config.concurrency)


def size_in_bytes(prompt: Prompt) -> int:
    """An upper bound on a prompt's tokens for any tokenizer, since no token is shorter than a byte."""
    return sum(len(message["content"].encode()) for message in prompt.messages) + TEMPLATE_TOKENS


class FunctionGenerator:
    """Lets a plain function, `generator(request) -> str`, write the replies. It is called from several threads."""

    def __init__(self, function: Bound, concurrency: int) -> None:
        self.function, self.concurrency = function, concurrency

    def size(self, prompt: Prompt) -> int:
        return size_in_bytes(prompt)

    def generate(self, requests: Mapping[int, Request]) -> Iterator[dict[int, Reply]]:
        return in_batches(self._reply, requests, self.concurrency)

    def _reply(self, request: Request) -> Reply:
        match self.function(request):
            case str(text):
                return Reply(text, len(text) // CHARS_PER_TOKEN)
            case Reply(str(), int()) as reply:
                return reply
            case other:
                raise self.function.wrong_result(other, "the reply's text, or an `api.Reply`")

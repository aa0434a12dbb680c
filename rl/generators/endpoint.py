"""Replies from an OpenAI-compatible chat server."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import msgspec

from upslope.buffers.records import Prompt
from upslope.envs.errors import UserError
from upslope.envs.threads import in_batches
from upslope.rl.config import Config
from upslope.rl.generators import Reply, Request
from upslope.rl.generators.client import KEY_VARIABLE, Client

TEMPLATE_TOKENS = 128  # Allowed for whatever the server's chat template adds.


class Message(msgspec.Struct):
    content: str | None = None


class Choice(msgspec.Struct):
    message: Message
    finish_reason: str | None = None


class Usage(msgspec.Struct):
    completion_tokens: int | None = None


class Completion(msgspec.Struct):
    choices: Annotated[list[Choice], msgspec.Meta(min_length=1)]
    usage: Usage | None = None


def _client(config: Config) -> Client:
    return Client(config.endpoint or "", config.request_seconds, variable=config.key_variable or KEY_VARIABLE)


def describe(config: Config) -> tuple[str, int | None, int | None]:
    """The model's name, its number of parameters if the name tells, and its context length if the server does."""
    served = _client(config).models()
    if not config.model and len(served) > 1:
        raise UserError(f"Choose one of the server's models with --model: {', '.join(m.id for m in served[:20])}.")
    name = config.model or (served[0].id if served else "default")
    size = re.search(r"(?<![\w.])(\d+(?:\.\d+)?)([mb])\b", name.lower().replace("_", "-"))
    parameters = int(float(size[1]) * {"m": 1e6, "b": 1e9}[size[2]]) if size else None
    return name, parameters, next((model.max_model_len for model in served if model.id == name), None)


class Endpoint:
    def __init__(self, config: Config) -> None:
        self.config, self.client = config, _client(config)

    def size(self, prompt: Prompt) -> int:
        return len("".join(prompt).encode()) + TEMPLATE_TOKENS  # No token is shorter than a byte.

    def generate(self, requests: Mapping[int, Request]) -> Iterator[dict[int, Reply]]:
        # One request for each reply: many servers ignore `n`, and those with a prefix cache share the prompt anyway.
        return in_batches(self._complete, requests, self.config.concurrency)

    def _complete(self, request: Request) -> Reply:
        user, prefill = request.prompt
        body: dict[str, Any] = {
            "model": self.config.model,
            "messages": [{"role": "user", "content": user}],
            "max_tokens": self.config.reply_tokens,
            "temperature": request.temperature or self.config.temperature,
            "seed": request.seed,
        }
        if prefill:
            body["messages"].append({"role": "assistant", "content": prefill})
            body |= {"continue_final_message": True, "add_generation_prompt": False, "stop": list(request.stop)}
        body = {name: value for name, value in (body | self.config.request).items() if value is not None}
        completion: Completion = self.client.ask("chat/completions", body, Completion)
        choice = completion.choices[0]
        text = self.client.without_key(choice.message.content or "").removeprefix(prefill)  # Some servers repeat it.
        tokens = completion.usage and completion.usage.completion_tokens
        return Reply(text, tokens or len(text) // 4, truncated=choice.finish_reason == "length")

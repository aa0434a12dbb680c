"""Replies from an OpenAI-compatible chat server."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import msgspec

from upslope.buffers.records import Prompt
from upslope.envs.errors import UserError
from upslope.envs.threads import in_batches
from upslope.rl.generators import CHARS_PER_TOKEN, size_in_bytes
from upslope.rl.generators.client import Client
from upslope.rl.generators.servers import KEY_VARIABLE
from upslope.rl.types import ModelInfo, Reply, Request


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


class Endpoint:
    def __init__(
        self,
        endpoint: str,
        model: str,
        key_variable: str | None,
        request: Mapping[str, Any],
        request_seconds: float,
        concurrency: int,
        temperature: float,
        reply_tokens: int,
    ) -> None:
        self.client = Client(endpoint, request_seconds, variable=key_variable or KEY_VARIABLE)
        self.fields = {"model": model, "max_tokens": reply_tokens, "temperature": temperature}
        self.users_fields, self.concurrency = request, concurrency

    @staticmethod
    def describe(*, endpoint: str | None, model: str | None, key_variable: str | None) -> ModelInfo:
        """The number of parameters is read from the model's name, and the context from the server, where they tell."""
        if not endpoint:
            raise UserError("The generator `endpoint` needs the server's URL, as --endpoint http://HOST:PORT/v1.")
        served = Client(endpoint, seconds=None, variable=key_variable or KEY_VARIABLE).models()
        if not model and len(served) > 1:
            raise UserError(f"Choose one of the server's models with --model: {', '.join(m.id for m in served[:20])}.")
        name = model or (served[0].id if served else "default")
        size = re.search(r"(?<![\w.])(\d+(?:\.\d+)?)([mb])\b", name.lower().replace("_", "-"))
        parameters = int(float(size[1]) * {"m": 1e6, "b": 1e9}[size[2]]) if size else None
        return ModelInfo(name, parameters, next((each.max_model_len for each in served if each.id == name), None))

    def size(self, prompt: Prompt) -> int:
        return size_in_bytes(prompt)

    def generate(self, requests: Mapping[int, Request]) -> Iterator[dict[int, Reply]]:
        # One request for each reply: many servers ignore `n`, and those with a prefix cache share the prompt anyway.
        return in_batches(self._complete, requests, self.concurrency)

    def _complete(self, request: Request) -> Reply:
        prefill = request.prompt.prefill
        body: dict[str, Any] = self.fields | {"messages": request.messages, "seed": request.seed}
        if request.temperature:
            body["temperature"] = request.temperature
        if prefill:
            body |= {"continue_final_message": True, "add_generation_prompt": False, "stop": list(request.stop)}
        body = {name: value for name, value in {**body, **self.users_fields}.items() if value is not None}
        completion: Completion = self.client.ask("chat/completions", body, Completion)
        choice = completion.choices[0]
        text = self.client.without_key(choice.message.content or "").removeprefix(prefill)  # Some servers repeat it.
        tokens = completion.usage and completion.usage.completion_tokens
        return Reply(text, tokens or len(text) // CHARS_PER_TOKEN, truncated=choice.finish_reason == "length")

"""Replies from an OpenAI-compatible server."""

import os
import random
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

import httpx2
import msgspec

from upslope.buffers.records import Prompt
from upslope.envs.errors import MachineError, UserError
from upslope.envs.threads import as_finished
from upslope.rl.config import Config
from upslope.rl.generators import Reply, Request

PAUSES = (0.5, 1, 2, 4, 8, 16)  # Seconds before each new try, unless the server names its own.
TEMPLATE_TOKENS = 128  # Allowed for whatever the server's chat template adds.


class Message(msgspec.Struct):
    content: str | None = None


class Choice(msgspec.Struct):
    message: Message
    finish_reason: str | None = None


class Usage(msgspec.Struct):
    completion_tokens: int | None = None


class Completion(msgspec.Struct):
    choices: list[Choice]
    usage: Usage | None = None


class Served(msgspec.Struct):
    id: str
    max_model_len: int | None = None


class Listing(msgspec.Struct):
    data: list[Served]


class Endpoint:
    def __init__(self, config: Config) -> None:
        assert config.endpoint
        self.config, self.url = config, config.endpoint.rstrip("/")
        if not re.fullmatch(r"https?://[^\s@?#/]+(/[^\s?#]*)?", self.url):  # A key in it would be stored with the run.
            raise UserError("--endpoint must look like http://HOST:PORT/v1. A key goes into OPENAI_API_KEY.")
        self.key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not (self.key.isascii() and self.key.isprintable()):
            raise UserError("OPENAI_API_KEY holds a character that no key has.")
        self.client = httpx2.Client(
            headers={"Authorization": f"Bearer {self.key}"} if self.key else {},
            timeout=httpx2.Timeout(config.request_seconds, connect=10),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=config.concurrency),
        )

    def describe(self) -> tuple[str, int | None, int | None]:
        """The model's name, its number of parameters if the name tells, and its context length if the server does."""
        try:
            served = msgspec.json.decode(self.client.get(f"{self.url}/models", timeout=10).content, type=Listing).data
        except (httpx2.HTTPError, httpx2.InvalidURL, msgspec.DecodeError):
            served = []  # Listing is optional. If the server is really at fault, the first request says how.
        if not self.config.model and len(served) > 1:
            raise UserError(f"Choose one of the server's models with --model: {', '.join(m.id for m in served[:20])}.")
        name = self.config.model or (served[0].id if served else "default")
        size = re.search(r"(?<![\w.])(\d+(?:\.\d+)?)([mb])\b", name.lower().replace("_", "-"))
        parameters = int(float(size[1]) * {"m": 1e6, "b": 1e9}[size[2]]) if size else None
        return name, parameters, next((model.max_model_len for model in served if model.id == name), None)

    def size(self, prompt: Prompt) -> int:
        return len("".join(prompt).encode()) + TEMPLATE_TOKENS  # No token is shorter than a byte.

    def generate(self, requests: Mapping[int, Request]) -> Iterator[dict[int, Reply]]:
        # One request for each reply: many servers ignore `n`, and those with a prefix cache share the prompt anyway.
        for id, reply in as_finished(self._complete, requests, self.config.concurrency):
            yield {id: reply}

    def _complete(self, request: Request) -> Reply:
        user, prefill = request.prompt
        body: dict[str, Any] = {
            "model": self.config.model,
            "messages": [{"role": "user", "content": user}],
            "max_tokens": self.config.reply_tokens,
            "temperature": self.config.temperature,
            "seed": request.seed,
        }
        if prefill:
            body["messages"].append({"role": "assistant", "content": prefill})
            body |= {"continue_final_message": True, "add_generation_prompt": False, "stop": list(request.stop)}
        completion = self._post(
            {name: value for name, value in (body | self.config.request).items() if value is not None}
        )
        choice = completion.choices[0]
        text = self._without_key(choice.message.content or "").removeprefix(prefill)  # Some servers repeat it.
        tokens = completion.usage and completion.usage.completion_tokens
        return Reply(text, tokens or len(text) // 4, truncated=choice.finish_reason == "length")

    def _post(self, body: dict[str, Any]) -> Completion:
        for pause in (*PAUSES, None):
            asked = ""
            try:
                response = self.client.post(f"{self.url}/chat/completions", json=body)
                if response.is_success:
                    if (completion := msgspec.json.decode(response.content, type=Completion)).choices:
                        return completion
                elif response.status_code not in (408, 409, 429) and response.status_code < 500:
                    raise self._refusal(response)
                trouble, asked = self._summary(response), response.headers.get("Retry-After", "")
            except httpx2.InvalidURL as error:
                raise UserError(f"--endpoint {self.url} is not a URL: {error}") from None
            except httpx2.HTTPError as error:
                trouble = self._without_key(f"{type(error).__name__}: {error}")
            except (msgspec.DecodeError, UnicodeDecodeError):
                trouble = f"not a chat completion: {self._summary(response)}"
            if pause:
                time.sleep(min(int(asked), 120) if asked.isdecimal() else pause * random.uniform(0.75, 1.25))
        raise MachineError(f"{self.url} failed {len(PAUSES) + 1} times running ({trouble})")

    def _refusal(self, response: httpx2.Response) -> UserError:
        if response.status_code in (401, 403):
            advice = "Check OPENAI_API_KEY."
        elif response.status_code == 404:
            advice = "Check --model, and that the URL ends in /v1."
        elif "context" in response.text.lower():
            advice = "Set --context to the server's context length."
        else:
            advice = "`--request NAME=VALUE` sets a field of the request, and NAME=null leaves one out."
        return UserError(f"{self.url} refused the request ({self._summary(response)}). {advice}")

    def _summary(self, response: httpx2.Response) -> str:
        return f"HTTP {response.status_code}: {' '.join(self._without_key(response.text).split())[:400]}"

    def _without_key(self, text: str) -> str:
        """Servers quote a key that they refuse. A short one is a placeholder, and may well be a word in a program."""
        return text.replace(self.key, "[key]") if len(self.key) >= 12 else text

"""Talking to an OpenAI-compatible server: the key, the retries, and what each failure means to the user."""

import os
import random
import re
import time
from collections.abc import Callable
from typing import Any

import httpx2
import msgspec

from upslope.envs.errors import MachineError, UserError

PAUSES = (0.5, 1, 2, 4, 8, 16)  # Seconds before each new try, unless the server names its own.
KEY_VARIABLE = "OPENAI_API_KEY"
HANGS = 2  # A request that times out has already waited long, so it gets fewer tries.


class Served(msgspec.Struct):
    id: str
    root: str | None = None  # vLLM: what it was loaded from.
    parent: str | None = None  # vLLM: the base model, for an adapter.
    max_model_len: int | None = None


class Listing(msgspec.Struct):
    data: list[Served]


class Client:
    def __init__(
        self, url: str, seconds: float | None, socket: str | None = None, variable: str = KEY_VARIABLE
    ) -> None:
        self.url, self.variable = url.rstrip("/"), variable
        if not re.fullmatch(r"https?://[^\s@?#/]+(/[^\s?#]*)?", self.url):  # A key in it would be stored with the run.
            raise UserError(f"A server's URL must look like http://HOST:PORT/v1. A key goes into {variable}.")
        self.key = "" if socket else os.environ.get(variable, "").strip()
        if not (self.key.isascii() and self.key.isprintable()):
            raise UserError(f"{variable} holds a character that no key has.")
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=64)
        self.http = httpx2.Client(
            headers={"Authorization": f"Bearer {self.key}"} if self.key else {},
            timeout=httpx2.Timeout(seconds, connect=10),
            limits=limits,
            transport=httpx2.HTTPTransport(uds=socket, limits=limits) if socket else None,
        )
        self.check: Callable[[], None] = lambda: None  # Raises if there is no use in trying again.

    def models(self) -> list[Served]:
        """Listing is optional. If the server is really at fault, the first request says how."""
        try:
            return msgspec.json.decode(self.http.get(f"{self.url}/models", timeout=10).content, type=Listing).data
        except (httpx2.HTTPError, httpx2.InvalidURL, msgspec.DecodeError):
            return []

    def ask[T](self, path: str, body: dict[str, Any] | None, answer: type[T] | None = None) -> Any:
        """POST a body, or GET without one. `path` starts from the URL, or with a slash from its host."""
        hangs = 0
        for pause in (*PAUSES, None):
            asked = ""
            try:
                url = httpx2.URL(self.url + "/").join(path)
                response = self.http.request("GET" if body is None else "POST", url, json=body)
                if response.is_success:
                    return msgspec.json.decode(response.content, type=answer) if answer else None
                if response.status_code not in (408, 409, 429) and response.status_code < 500:
                    raise self._refusal(response)
                trouble, asked = self._summary(response), response.headers.get("Retry-After", "")
            except httpx2.InvalidURL as error:
                raise UserError(f"{self.url} is not a URL: {error}") from None
            except httpx2.HTTPError as error:
                trouble = self.without_key(f"{type(error).__name__}: {error}")
                hangs += isinstance(error, httpx2.ReadTimeout)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                trouble = f"{self.without_key(str(error))}, in {self._summary(response)}"
            self.check()
            if pause is None or hangs == HANGS:
                break
            time.sleep(min(int(asked), 120) if asked.isdecimal() else pause * random.uniform(0.75, 1.25))
        raise MachineError(f"{self.url} keeps failing ({trouble})")

    def without_key(self, text: str) -> str:
        """Servers quote a key that they refuse. A short one is a placeholder, and may well be a word in a program."""
        return text.replace(self.key, "[key]") if len(self.key) >= 12 else text

    def _refusal(self, response: httpx2.Response) -> UserError:
        if response.status_code in (401, 403):
            advice = f"Check {self.variable}."
        elif "lora" in response.url.path:
            advice = "Start vLLM with the command in docs/gpus.md, on a machine that can read the run's folder."
        elif response.status_code == 404:
            advice = "Check --model, and that the URL ends in /v1."
        elif re.search(r"context|max_model_len", response.text.lower()):
            advice = "Set --context to the server's context length, and --reply-tokens below it."
        else:
            advice = "`--request NAME=VALUE` sets a field of the request, and NAME=null leaves one out."
        return UserError(f"{self.url} refused the request ({self._summary(response)}). {advice}")

    def _summary(self, response: httpx2.Response) -> str:
        return f"HTTP {response.status_code}: {' '.join(self.without_key(response.text).split())[:400]}"

"""What can be known about a server without talking to it. Unlike client.py, this module is quick to import."""

import os
import re
import sys
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

import msgspec

from upslope.envs.errors import UserError

KEY_VARIABLE = "OPENAI_API_KEY"
SHORTEST_KEY = 12  # A shorter key is only a placeholder, and may well be a word in a program.


class Served(msgspec.Struct):
    """One of the models that a server lists. Only vLLM reports more than the id."""

    id: str
    root: str | None = None  # The folder or Hugging Face id that it was loaded from.
    parent: str | None = None  # The base model, if this is an adapter.
    max_model_len: int | None = None


class Listing(msgspec.Struct):
    data: list[Served]


class Address(NamedTuple):
    base: str  # The URL that routes such as `chat/completions` continue.
    query: dict[str, str]  # Parameters for every request, such as Azure's `api-version`.


def address_of(url: str, variable: str = KEY_VARIABLE) -> Address:
    """Take a server's URL apart. It is stored with the run and shown in messages, so it must not carry a secret."""
    if not (parts := re.fullmatch(r"(https?://[^\s@?#/]+(?:/[^\s?#]*)?)(?:\?([^\s#]*))?", url)):
        raise UserError(f"A server's URL must look like http://HOST:PORT/v1. A key goes into {variable}.")
    query, key = parse_qsl(parts[2] or "", keep_blank_values=True), os.environ.get(variable, "").strip()
    if (len(key) >= SHORTEST_KEY and key in unquote(url)) or any(_looks_secret(*pair) for pair in query):
        raise UserError(f"A server's URL is stored with the run, so it must not hold a key. Put that into {variable}.")
    return Address(parts[1].rstrip("/").removesuffix("/chat/completions"), dict(query))


def tell(text: str) -> None:
    """Print a remark about a server. One write keeps the lines of several threads apart."""
    sys.stderr.write(f"{text}\n")


def _looks_secret(name: str, value: str) -> bool:
    named = re.search(r"key|token|secret|pass|pwd|auth|credential|signature|^(sig|code)$", name, re.IGNORECASE)
    return bool(named or re.search(r"\b(sk-|hf_|gsk_)\S{8}|[A-Za-z0-9]{24}", f"{name} {value}"))

"""What can be known about a server without talking to it. Unlike client.py, this module is quick to import."""

import re

import msgspec

from upslope.envs.errors import UserError

KEY_VARIABLE = "OPENAI_API_KEY"


class Served(msgspec.Struct):
    """One of the models that a server lists. Only vLLM reports more than the id."""

    id: str
    root: str | None = None  # The folder or Hugging Face id that it was loaded from.
    parent: str | None = None  # The base model, if this is an adapter.
    max_model_len: int | None = None


class Listing(msgspec.Struct):
    data: list[Served]


def check_url(url: str, variable: str = KEY_VARIABLE) -> None:
    """A URL is stored with the run and shown in messages, so it must not carry a secret."""
    if not re.fullmatch(r"https?://[^\s@?#/]+(/[^\s?#]*)?", url):
        raise UserError(f"A server's URL must look like http://HOST:PORT/v1. A key goes into {variable}.")

"""Works out what a server's error means. Providers agree on little more than the status, so this reads the words."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

# These keys of an error's JSON describe it. Others, such as `input`, may repeat our request and are not read.
DESCRIBING = {"error", "errors", "innererror", "detail", "details", "metadata"}
DESCRIBING |= {"message", "msg", "raw", "param", "loc", "code", "type", "status"}

TOO_LONG = re.compile(
    r"context[ _](length|size|window|limit)|max_model_len|maximum (model|prompt) length|request too large"
    r"|(prompt|input|messages?)\b.{0,30}too (long|large)|input token count|too many input tokens|`inputs` (tokens|must)"
)
FILTERED = re.compile(r"content[ _](filter|policy|management)|flagged|moderation|data_inspection_failed")
QUOTA = re.compile(
    r"insufficient[ _](quota|balance|credit|funds)|credit balance|billing_hard_limit|exceeded your current quota"
    r"|quota (is |has been )?(exhausted|exceeded)"
)
# Some providers call their rate limit a quota too. These words show that it will soon be renewed.
RENEWED = re.compile(r"retry ?(in|after|delay)|try again in|per.?minute")
REPLY_LIMIT = re.compile(r"max_\w*tokens.{0,60}(too large|less than|at most|range|maximum|exceed|<=)")
CONTEXT_LENGTH = re.compile(
    r"(?:context (?:length|size|window)|max_model_len|model length|tokens allowed|\blimit)(?: is| of| only|[ =:(])*"
    r"(\d{3,})|(\d{3,}) maximum"
)


class Complaint(NamedTuple):
    status: int
    text: str  # The describing parts of the error, in lower case.
    param: str = ""  # The field that is at fault, if the server names it in the way that OpenAI does.

    @classmethod
    def read(cls, status: int, body: str) -> "Complaint":
        """A gateway may send an error with status 200. The status that it gives in the body then counts instead."""
        try:
            data = json.loads(body)
        except ValueError:
            return cls(status, body[:2000].lower() if status >= 300 else "")
        if status < 300:
            data = _embedded_error(data)
            code = str(data.get("code")) if isinstance(data, dict) else ""
            status = int(code) if code.isdecimal() else 429 if "rate_limit" in code else status
        parts = list(_parts(data))
        param = next((text for key, text in parts if key == "param"), "")
        return cls(status, " ".join(text for _, text in parts).lower(), param)

    @property
    def is_too_long(self) -> bool:
        if self.status == 429:  # A request that is larger than a whole minute's allowance will never get through.
            return "request too large" in self.text
        if self.status >= 500:  # A server whose memory is full for the moment uses much the same words.
            return "maximum context length" in self.text or "context_length_exceeded" in self.text
        return self.status == 413 or (self.status not in (401, 404) and bool(TOO_LONG.search(self.text)))

    @property
    def is_filtered(self) -> bool:
        return self.status in (200, 400, 403, 422, 451) and bool(FILTERED.search(self.text))

    @property
    def is_quota(self) -> bool:
        return self.status == 402 or bool(QUOTA.search(self.text) and not RENEWED.search(self.text))

    @property
    def is_reply_limit(self) -> bool:
        """Whether the number in `max_tokens` is at fault, and not the field itself."""
        return bool(REPLY_LIMIT.search(self.text))

    @property
    def context_length(self) -> int | None:
        """The number of tokens that the server allows, if a complaint about a long prompt tells it."""
        found = CONTEXT_LENGTH.search(self.text)
        return int(found[1] or found[2]) if found else None

    def field_among(self, fields: Iterable[str]) -> str | None:
        """Which of these fields of the request the server objects to. If it names several, this is the first."""
        if self.status not in (400, 422):
            return None
        found = re.search(rf"\b({'|'.join(map(re.escape, fields))})\b", self.param or self.text)
        return found[1] if found else None


def _embedded_error(data: Any) -> Any:
    match data:
        case {"error": error} if error:
            return error
        case {"choices": [{"error": error}, *_]}:
            return error
    return None


def _parts(data: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(data, str):
        yield key, data
    elif isinstance(data, list):
        for item in data:
            yield from _parts(item, key)
    elif isinstance(data, dict):
        for name, value in data.items():
            if name in DESCRIBING:
                yield from _parts(value, name)

"""Reads a chat completion, in the many shapes that servers give it."""

from typing import Annotated, Any

import msgspec
from msgspec import UNSET, UnsetType

from upslope.rl.generators import CHARS_PER_TOKEN
from upslope.rl.types import Reply

FILTERED = "The server's content filter blocked the prompt or its reply."
# The database counts the feedback that begins with "Truncated:".
ALL_REASONING = (
    "Truncated: the model spent all of its tokens on reasoning, and gave no answer. "
    "Raise --reply-tokens, or use --no-thinking or `--request reasoning_effort=low`."
)
ONLY_REASONING = (
    "The model ended its reply while it was reasoning, and gave no answer. "
    "Try --no-thinking or `--request reasoning_effort=low`."
)


class Part(msgspec.Struct):
    type: str = "text"
    text: Any = None
    refusal: str | None = None


class Message(msgspec.Struct):
    content: str | list[Part | str] | None = None
    refusal: str | None = None
    reasoning: Any = None  # Servers that separate the reasoning from the answer use one of these two names.
    reasoning_content: Any = None

    @property
    def parts(self) -> list[Part]:
        content = [self.content] if isinstance(self.content, str) else self.content or []
        return [Part(text=each) if isinstance(each, str) else each for each in content]


class Choice(msgspec.Struct):
    message: Message | UnsetType | None = UNSET
    finish_reason: str | None = None
    error: Any = None

    def __post_init__(self) -> None:
        """An error here makes the client try again, so the model is not charged with the server's failure."""
        if self.error or self.finish_reason in ("error", "abort", "insufficient_system_resource"):
            raise ValueError("the server failed during the reply")
        if self.message is UNSET and self.finish_reason != "content_filter":
            raise ValueError("the reply has no message")


class Details(msgspec.Struct):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: Details | None = None
    completion_tokens_details: Details | None = None


class Completion(msgspec.Struct):
    choices: Annotated[list[Choice], msgspec.Meta(min_length=1)]
    usage: Usage | None = None
    error: Any = None

    def __post_init__(self) -> None:
        if self.error:
            raise ValueError("the server reports an error")

    @property
    def prompt_tokens(self) -> int:
        """How many tokens of the prompt the model read, or 0 if the server does not say."""
        usage = self.usage or Usage()
        counted, cached = usage.prompt_tokens or 0, (usage.prompt_tokens_details or Details()).cached_tokens or 0
        return counted + cached if cached > counted else counted  # A few servers leave cached tokens out of the count.

    def reply(self, prefill: str) -> Reply:
        choice, usage = self.choices[0], self.usage or Usage()
        message = choice.message or Message()
        texts = [part.text for part in message.parts if part.type in ("text", "output_text")]
        text = "".join(each for each in texts if isinstance(each, str)).removeprefix(prefill)  # Some servers repeat it.
        reasoning = str(message.reasoning or message.reasoning_content or "")
        tokens = usage.completion_tokens or (len(text) + len(reasoning)) // CHARS_PER_TOKEN
        reply = Reply(text, tokens, truncated=choice.finish_reason == "length")
        cached = (usage.prompt_tokens_details or Details()).cached_tokens or 0
        reply = reply._replace(prompt_tokens=self.prompt_tokens, cached_tokens=cached)
        if choice.finish_reason == "content_filter" or (not choice.message and not reply.truncated):
            return reply._replace(failure=FILTERED)
        if text.lstrip().startswith("<think>") and "</think>" not in text:
            return reply._replace(failure=ALL_REASONING if reply.truncated else ONLY_REASONING)
        if text.strip():
            return reply
        if refusal := message.refusal or next((part.refusal for part in message.parts if part.refusal), ""):
            return reply._replace(failure=f"The model declined to answer: {refusal[:400]}")
        if reply.truncated and not text:  # Only reasoning uses up tokens unseen, and many providers never show it.
            return reply._replace(failure=ALL_REASONING)
        reasoned = reasoning or any(part.type in ("thinking", "reasoning") for part in message.parts)
        if reasoned or (usage.completion_tokens_details or Details()).reasoning_tokens:
            return reply._replace(failure=ALL_REASONING if reply.truncated else ONLY_REASONING)
        return reply

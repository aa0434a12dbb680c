"""Learns from a server's answers how long a prompt may be. Sizes are in bytes, as we do not have its tokenizer."""

import math
import re
import threading

from upslope.buffers.records import Prompt
from upslope.envs.errors import UserError
from upslope.rl.generators import size_in_bytes

BYTES_PER_TOKEN = 3.0  # This is assumed until the server has counted a prompt for us.
PLACEHOLDER_TOKENS = 16  # No context is this short. Such a count is a placeholder, or leaves out a cached prefix.
MARGIN = 0.9
WORD = re.compile(r"[^\W_]+")


class PromptLimit:
    def __init__(self, reply_tokens: int) -> None:
        self.reply_tokens, self.lock = reply_tokens, threading.Lock()
        self.longest_accepted, self.bytes_per_token = 0, BYTES_PER_TOKEN
        self.shortest_refused = self.estimate = math.inf
        self.size_by_count: dict[int, int] = {}

    def allows(self, size: int) -> bool:
        """A size that the server has accepted stays allowed, unless it has refused a smaller one."""
        return size <= self.estimate or size <= self.longest_accepted < self.shortest_refused

    def refused(self, prompt: Prompt, context: int | None) -> None:
        """Lower the limit to fit the `context` that the server named, or else to half of this prompt."""
        size = size_in_bytes(prompt)
        with self.lock:
            fitting = (context - min(self.reply_tokens, context // 2)) * self.bytes_per_token if context else size
            self.estimate = min(self.estimate, MARGIN * fitting if fitting < size else size / 2)
            self.shortest_refused = min(self.shortest_refused, size)

    def accepted(self, prompt: Prompt, tokens: int) -> None:
        """Note that the server answered this prompt, of which it says that it read `tokens`, or 0 if it did not say."""
        size = size_in_bytes(prompt)
        if tokens > PLACEHOLDER_TOKENS and self._was_cut(prompt, size, tokens):
            raise UserError(
                f"The server read only {tokens:,} tokens of a prompt of {size:,} bytes, so it cuts prompts without "
                "saying so. Raise its context length (for Ollama, set OLLAMA_CONTEXT_LENGTH), or set --context to it."
            )
        with self.lock:
            if size > self.longest_accepted:
                self.longest_accepted = size
                self.bytes_per_token = size / tokens if tokens else self.bytes_per_token

    def _was_cut(self, prompt: Prompt, size: int, tokens: int) -> bool:
        # A tokenizer needs at least one token for nearly every word, and for code about two.
        words = sum(len(WORD.findall(each["content"])) for each in prompt.messages) if size > 4 * tokens else 0
        if tokens < 0.75 * words and words - tokens > 100:
            return True
        # A milder cut shows when prompts of very different sizes all get the same count, and that is a round one.
        if tokens > 1000 and -tokens % 1024 <= 8:
            other = self.size_by_count.setdefault(tokens, size)
            return max(size, other) > 1.25 * min(size, other)
        return False

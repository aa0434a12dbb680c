"""Counts a run's tokens and dollars, and never sends a request that could take them past a cap."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from upslope.buffers import stats
from upslope.buffers.database import Database
from upslope.buffers.records import Prompt
from upslope.envs import progress
from upslope.rl.generators import CHARS_PER_TOKEN
from upslope.rl.types import Generator, Reply, Request

SHORTEST_REPLY = 16  # With room for fewer tokens than this, a cap has been reached.
SAVE_SECONDS = 1.0


class CapReached(Exception):
    """No further request can be afforded."""


class Caps(NamedTuple):
    tokens: int | None
    cost: float | None
    price: Sequence[float] | None  # Dollars for a million prompt tokens, and for a million reply tokens.
    reply_tokens: int

    def dollars(self, prompt_tokens: float, reply_tokens: float) -> float:
        return (prompt_tokens * self.price[0] + reply_tokens * self.price[1]) / 1e6 if self.price else 0.0


class Usage(msgspec.Struct):
    prompt_tokens: int = 0
    cached_tokens: int = 0  # Those among the prompt tokens that the server had cached.
    reply_tokens: int = 0
    dollars: float | None = None


def usage_of(db: Database) -> Usage:
    """Releases before 0.8 counted only the replies."""
    return db.fact("usage", Usage | None) or Usage(reply_tokens=stats.spent(db)[0])  # type: ignore[arg-type]


class Meter:
    def __init__(self, db: Database, caps: Caps) -> None:
        self.db, self.caps, self.usage = db, caps, usage_of(db)
        if caps.price and self.usage.dollars is None:
            self.usage.dollars = caps.dollars(self.usage.prompt_tokens, self.usage.reply_tokens)
        self.is_capped = caps.tokens is not None or caps.cost is not None
        self.reached: str | None = None  # The name of the cap.
        self.saved = time.monotonic()

    def add(self, prompt_tokens: int, reply_tokens: int, cached_tokens: int = 0) -> None:
        self.usage.prompt_tokens += prompt_tokens
        self.usage.cached_tokens += cached_tokens
        self.usage.reply_tokens += reply_tokens
        if self.usage.dollars is not None:
            self.usage.dollars += self.caps.dollars(prompt_tokens, reply_tokens)

    def room(self, prompt_tokens: int) -> tuple[int, str]:
        """The longest reply that the caps allow after such a prompt, and the cap that is nearer."""
        caps, rooms = self.caps, {"tokens": (self.caps.tokens or math.inf) - self.usage.reply_tokens}
        if caps.cost is not None:
            left = caps.cost - (self.usage.dollars or 0.0) - caps.dollars(prompt_tokens, 0) - 1e-12
            rooms["cost"] = left / caps.dollars(0, 1) if caps.dollars(0, 1) else math.copysign(math.inf, left)
        name = min(rooms, key=rooms.__getitem__)
        return int(min(max(rooms[name], 0), caps.reply_tokens)), name

    def save(self, after_seconds: float = 0.0) -> None:
        if time.monotonic() - self.saved >= after_seconds:
            self.db.remember(usage=self.usage)
            self.saved = time.monotonic()


class Metered:
    """A generator under a meter. A request counts at its worst from when it is sent until its reply is in."""

    def __init__(self, generator: Generator, meter: Meter, is_local: bool) -> None:
        self.generator, self.meter, self.is_local = generator, meter, is_local
        self.held: dict[int, tuple[int, int]] = {}  # The most prompt and reply tokens of each request under way.
        self.nearest_cap = "tokens"

    def size(self, prompt: Prompt) -> int:
        return self.generator.size(prompt)

    def generate(self, requests: Mapping[int, Request]) -> Iterator[dict[int, Reply]]:
        waiting, answered = dict(requests), 0
        with progress.bar("replies", len(requests)) as show:
            while waiting:
                wave = self._affordable(waiting) if self.meter.is_capped else waiting
                waiting = {id: request for id, request in waiting.items() if id not in wave}
                for replies in self._answers(wave):
                    show(answered := answered + (len(replies) if isinstance(replies, Mapping) else 0))
                    yield replies

    def _affordable(self, waiting: Mapping[int, Request]) -> dict[int, Request]:
        """The first requests, as far as the caps allow. The very last may get a lower limit, and then goes alone."""
        wave, whole = dict[int, Request](), self.meter.caps.reply_tokens
        for id, request in waiting.items():
            room, cap = self.meter.room(size := self.size(request.prompt))
            if room < whole and wave:
                break
            if room < min(SHORTEST_REPLY, whole) or self.meter.reached:
                self.meter.reached = self.meter.reached or cap
                raise CapReached
            wave[id], self.nearest_cap = request._replace(limit=room) if room < whole else request, cap
            self.meter.add(size, room)
            self.held[id] = size, room
        return wave

    def _answers(self, wave: Mapping[int, Request]) -> Iterator[dict[int, Reply]]:
        meter = self.meter
        if self.held and not self.is_local:  # If this process is killed, a server goes on, and charges for it.
            meter.save()
        try:
            for replies in self.generator.generate(wave):
                for id, reply in replies.items() if isinstance(replies, Mapping) else ():
                    if id in wave and isinstance(reply, Reply):  # Anything else is refused by the caller.
                        self._count(id, wave[id], reply)
                        if wave[id].limit and reply.truncated:  # The cap cut it off, which is not the model's fault.
                            meter.reached = self.nearest_cap
                            raise CapReached
                if not self.is_local:
                    meter.save(SAVE_SECONDS)
                yield replies
        except BaseException as error:
            if self.is_local or isinstance(error, Exception):  # A request that has failed is not charged for.
                for size, room in self.held.values():
                    meter.add(-size, -room)
            raise
        finally:
            self.held.clear()
            meter.save()

    def _count(self, id: int, request: Request, reply: Reply) -> None:
        size, room = self.held.pop(id, (0, 0))
        prompt_tokens = len(reply.rollout.prompt) if reply.rollout else reply.prompt_tokens
        if not prompt_tokens and not (reply.failure and not reply.tokens):  # The generator does not say.
            prompt_tokens = size if self.meter.caps.cost else self.size(request.prompt) // CHARS_PER_TOKEN
        self.meter.add(prompt_tokens - size, reply.tokens - room, reply.cached_tokens)

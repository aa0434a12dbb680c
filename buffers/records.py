"""The values that a run is made of. The database stores them, and plug-ins are given them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random
from typing import Any, Literal, NamedTuple

import msgspec

from upslope.envs.outcome import Status
from upslope.envs.program import Program

LAST_STEP = 10**10
MAX_WIDTH = 10_000  # The most groups in a step, and the most samples in a group.
TRUNCATED = "Truncated: the reply was cut off at the token limit."  # The feedback of such a `no_edit`.

Origin = Literal["seed", "imported", "reply", "tuned", "user"]
Turns = tuple[tuple[str, str], ...]  # The messages of a chat, each as its role and its text.


class Key(NamedTuple):
    """An attempt's place in its run. Step 0 holds the programs that the run starts from."""

    step: int
    group: int = 0
    sample: int = 0

    @property
    def id(self) -> int:
        """Ids sort as keys do, and read as them: 12_0001_0007 is step 12, group 1, sample 7."""
        return (self.step * MAX_WIDTH + self.group) * MAX_WIDTH + self.sample

    @classmethod
    def of(cls, id: int) -> "Key":
        return cls(id // MAX_WIDTH**2, id // MAX_WIDTH % MAX_WIDTH, id % MAX_WIDTH)


def random_for(seed: int, purpose: str, subject: int | str) -> Random:
    """Random numbers for one purpose and one attempt, group or step.

    They depend on the run's seed and on nothing that came before, which is why a continued run repeats exactly.
    """
    return Random(f"{seed}/{purpose}/{subject}")


class Prompt(NamedTuple):
    user: str  # The last message.
    prefill: str = ""  # The start of the model's turn, which the reply continues.
    earlier: Turns = ()  # Messages before the last one, such as a system prompt.

    def with_system(self, text: str | None) -> "Prompt":
        """Begin with a system message. If there is one already, the text goes before its own."""
        if not text:
            return self
        if self.earlier and self.earlier[0][0] == "system":
            return self._replace(earlier=(("system", f"{text}\n\n{self.earlier[0][1]}"), *self.earlier[1:]))
        return self._replace(earlier=(("system", text), *self.earlier))

    @property
    def messages(self) -> list[dict[str, str]]:
        turns = [*self.earlier, ("user", self.user), *([("assistant", self.prefill)] if self.prefill else [])]
        return [{"role": role, "content": text} for role, text in turns]


class Attempt(msgspec.Struct, frozen=True):
    """A program, or a reply that failed to become one, with all that is known about it."""

    id: int
    task: str
    origin: Origin
    parent: int | None = None
    duplicate_of: int | None = None  # The first attempt with the same fingerprint.
    status: Status | None = None  # None until it has been scored.
    score: float | None = None  # In the task's own units and direction. None unless the status is `ok`.
    fitness: float | None = None  # The score, negated for a task that minimises, so that higher is always better.
    reward: float | None = None
    advantage: float | None = None
    tokens: int = 0
    seconds: float = 0.0
    confirmed: int = 0  # For a noisy program: the number of reruns that its score is the mean of.
    fingerprint: bytes | None = None
    feedback: str = ""
    reply: str | None = None
    source: str | None = None
    # The rest is not in the `attempts` table. A prompt is stored once for its whole group.
    metrics: dict[str, Any] = {}
    prompt: str | None = None
    prefill: str | None = None
    earlier: Turns = ()

    @property
    def step(self) -> int:
        return self.id // MAX_WIDTH**2

    @property
    def twin(self) -> int | None:
        """The name of `duplicate_of` in the manual, in the dataset and in the database."""
        return self.duplicate_of

    @property
    def program(self) -> Program:
        return Program.parse(self.source or "")

    @property
    def messages(self) -> list[dict[str, str]]:
        """The whole chat that the reply answered."""
        return [] if self.prompt is None else Prompt(self.prompt, self.prefill or "", self.earlier).messages


class Details(msgspec.Struct, omit_defaults=True):
    """The rest of an outcome. Solutions and instances can be large, so they are kept only for the best programs."""

    metrics: dict[str, Any] = {}
    solution: Any = None
    instances: list[Any] | None = None


class Rollout(msgspec.Struct, frozen=True, rename={"forced_prefix": "opener"}):
    """A reply as the trainer needs it. It is kept until a checkpoint covers its step."""

    prompt: list[int]
    reply: list[int]
    logprobs: list[float]
    forced: tuple[int, int] = (0, 0)  # The span that we put in to end the model's thinking. It is not trained on.
    forced_prefix: int = 0  # How many of the first tokens we chose. They are trained on only if the reply did well.


class Step(NamedTuple):
    """A closed step in figures."""

    step: int
    replies: int
    tokens: int
    seconds: float
    training: dict[str, float]  # Of its update, if there was one.


class Seconds(msgspec.Struct):
    """Where the wall time went."""

    generate: float = 0.0
    score: float = 0.0
    tune: float = 0.0  # In the refiner.
    update: float = 0.0
    other: float = 0.0

    @property
    def total(self) -> float:
        return self.generate + self.score + self.tune + self.update + self.other

    @contextmanager
    def timing(self, part: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        setattr(self, part, getattr(self, part) + time.monotonic() - start)

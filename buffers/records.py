"""What the database holds."""

from typing import Any, Literal, NamedTuple

import msgspec

from upslope.envs.outcome import Status

LAST_STEP = 10**10
MAX_WIDTH = 10_000  # Groups in a step, and samples in a group.
TRUNCATED = "Truncated: the reply was cut off at the token limit."  # The feedback of such a `no_edit`.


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


class Prompt(NamedTuple):
    user: str
    prefill: str = ""  # The start of the assistant's turn, which the model continues.


class Attempt(msgspec.Struct):
    """One row of the `attempts` table."""

    id: int
    task: str
    origin: Literal["seed", "imported", "reply", "tuned"]
    parent: int | None = None
    twin: int | None = None  # For a duplicate: the first attempt with the same fingerprint.
    status: Status | None = None  # None until it has been judged.
    score: float | None = None
    fitness: float | None = None  # The score, turned so that higher is better.
    reward: float | None = None
    advantage: float | None = None
    tokens: int = 0
    seconds: float = 0.0
    confirmed: int = 0  # For a noisy program: the number of reruns that its score is the mean of.
    fingerprint: bytes | None = None
    feedback: str = ""
    reply: str | None = None
    source: str | None = None


class Details(msgspec.Struct, omit_defaults=True):
    """The rest of an outcome. Solutions and instances can be large, so they are kept only for the best programs."""

    metrics: dict[str, Any] = {}
    solution: Any = None
    instances: list[Any] | None = None


class Rollout(msgspec.Struct, frozen=True):
    """A reply as the trainer needs it. It is kept until a checkpoint covers its step."""

    prompt: list[int]
    reply: list[int]
    logprobs: list[float]
    forced: tuple[int, int] = (0, 0)  # The span of the reply that we put in, which is not trained on.
    opener: int = 0  # The reply's first tokens were given to the model, which learns them only where they paid.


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
    tune: float = 0.0
    update: float = 0.0
    other: float = 0.0

    @property
    def total(self) -> float:
        return self.generate + self.score + self.tune + self.update + self.other

"""The vocabulary of a step, and the protocol of each kind of plug-in. docs/extending.md has an example of each.

A plug-in is a plain function, or a class if it keeps state. Beyond the arguments below, it can ask for any setting, and
for the things that `registry.KINDS` lists, by naming them as keyword-only parameters or in its constructor.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple, Protocol

from upslope.buffers.records import Attempt, Key, Prompt, Rollout
from upslope.envs.outcome import Outcome
from upslope.envs.program import Program
from upslope.envs.task import Task
from upslope.envs.verify.pool import VerifierPool

Child = Attempt  # What came of one reply: a program with its score, or a failure whose score is None.
Experience = Sequence[tuple[Rollout, float]]  # What the trainer learns from: replies, each with its advantage.


class Group(NamedTuple):
    """One parent and the children that came from one prompt. GRPO compares the children with each other."""

    parent: Attempt
    children: list[Child]


class Batch(NamedTuple):
    """All that one step produced."""

    step: int
    groups: list[Group]
    rollouts: Mapping[int, Rollout]  # By the child's id. A search that does not learn keeps none.

    @property
    def children(self) -> list[Child]:
        return [child for group in self.groups for child in group.children]

    @property
    def experience(self) -> Experience:
        return [(self.rollouts[child.id], child.advantage or 0.0) for child in self.children]


class Problem(NamedTuple):
    """A task as a run finds it before its first step. A plug-in's `check` can try things out on it."""

    task: Task
    verifier: VerifierPool
    seed: Outcome


# Generating replies


class Request(NamedTuple):
    prompt: Prompt
    seed: int
    stop: Sequence[str] = ()  # Texts that end the reply. Each character of a plain string is one.
    temperature: float | None = None  # Set only where it differs from the run's.
    limit: int | None = None  # The most tokens in the reply, where a cap on spending allows fewer than usual.

    @property
    def messages(self) -> list[dict[str, str]]:
        return self.prompt.messages


class Reply(NamedTuple):
    text: str
    tokens: int
    truncated: bool = False
    rollout: Rollout | None = None  # Only a model of our own gives one, and only such a model can be trained.
    failure: str = ""  # Why there is no usable text, as when a server filtered the prompt. It becomes the feedback.
    prompt_tokens: int = 0  # As the server has counted them, if it has.
    cached_tokens: int = 0


class ModelInfo(NamedTuple):
    """What a generator's `describe` can tell about its model. The preset and the context are chosen by it."""

    name: str
    parameters: int | None = None
    context: int | None = None
    steps: int = 10  # How long a run lasts if the user sets no limit.


class Generator(Protocol):
    """The simple form of a generator is a function, `generator(request) -> str`. This form can batch."""

    def size(self, prompt: Prompt) -> int:
        """The prompt's length in tokens, or an upper bound on it."""

    def generate(self, requests: Mapping[int, Request]) -> Iterator[dict[int, Reply]]:
        """Yield replies under their requests' keys, as they become ready. Each batch is stored and scored at once."""


# Asking for an edit


class NoEdit(Exception):
    """The reply holds no edit that can be applied. The message says why, and becomes the child's feedback."""


@dataclass(frozen=True)
class Edit:
    """How to ask for an edit of one parent, and how to read the reply."""

    instructions: str  # They end the prompt.
    apply: Callable[[str], str]  # From the reply to the child's code. It raises NoEdit if it cannot.
    prefill: str = ""  # Code that the model is made to continue, if it is not to answer freely.
    stop: Sequence[str] = ()  # Texts that end the reply. Each character of a plain string is one.
    is_complete: Callable[[str], bool] | None = None  # Whether a reply that was cut off holds the whole edit anyway.
    forced_prefixes: tuple[str, ...] = ()  # Beginnings that the model would seldom try. Some replies are given one.
    base: Program | None = None  # What `apply` starts from, if that is not the parent's own program.
    randomize: Callable[[str, Random], str] | None = None  # A last change, for which each child has its own numbers.


class EditFormat(Protocol):
    def __call__(self, task: Task, parent: Attempt, random: Random) -> Edit:
        """Raises NoEdit if this parent offers the format nothing to edit."""


class PromptWriter(Protocol):
    def __call__(self, task: Task, parent: Attempt, others: Sequence[Attempt]) -> str | list[dict[str, str]]:
        """Text or chat messages. `others` are the best programs beside the parent."""


class Answer(NamedTuple):
    reply: Reply
    value: str | None  # What was read from the reply. If that failed, `error` says why.
    error: str = ""
    tries: int = 1


@dataclass(frozen=True)
class Question:
    """A prompt that is ready to be sent, with the way to read its replies."""

    parent: Attempt
    prompt: Prompt
    read: Callable[[Reply, Random], str]  # It raises NoEdit if the reply cannot be used.
    stop: Sequence[str] = ()
    forced_prefixes: tuple[str, ...] = ()
    temperature: float | None = None
    what: str = "reply"  # What is asked for.
    subject: str = ""  # What it is asked about, if not one child. The reply's random numbers depend on these two.
    tries: int = 1  # A reply that cannot be read is asked for again, with the error shown, up to this many in all.
    tokens: int = 0  # Those that the model spent on preparing the question.
    generator: Generator | None = None  # Who is asked, if not the run's own model.
    answer: Answer | None = None  # Set if preparing the question failed, so that there is nothing left to ask.


class Prompter(Protocol):
    """The full form of a prompt plug-in, which writes all of a step's questions itself, as ideation does."""

    def questions(self, parents: Mapping[Key, Attempt]) -> Mapping[Key, Question]: ...


# Choosing parents, refining and rewarding. The full form of a sampler is in buffers/samplers.


class SamplerFunction(Protocol):
    def __call__(self, population: Sequence[Attempt], random: Random) -> Attempt:
        """One program of the population, which is sorted with the best first."""


class Trials(Protocol):
    """What a refiner scores its variants with. They are stored with the origin `tuned`, and never trained on."""

    key: Key
    random: Random

    def run(self, variants: Sequence[tuple[Attempt, str]]) -> list[Attempt]:
        """Score some code. Each item names the program that it is a variant of."""

    def group(self, offset: int) -> "Trials":
        """A later group of the step's trials, with random numbers and ids of its own. Use groups in rising order."""


class Refinement(NamedTuple):
    programs: Sequence[Attempt] = ()  # Trials that may become parents.
    credit: Mapping[int, Attempt] = {}  # By a child's id: a trial whose score the child is rewarded for.
    replaced: Sequence[Attempt] = ()  # Programs that stop being parents.


class Refiner(Protocol):
    def __call__(self, children: Sequence[Child], trials: Trials) -> Refinement:
        """Improve on a step's children without the model."""


class Reward(Protocol):
    def __call__(self, parent: Attempt, children: Sequence[Child]) -> list[float]:
        """One number for each child, the failed ones included."""


class Advantage(Protocol):
    def __call__(self, rewards: Sequence[float]) -> list[float]:
        """How much better each child of a group did than its siblings."""

"""The `ideation` prompt: it chooses words, has the model develop them into a design, and asks for that as code."""

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from upslope.buffers import stats
from upslope.buffers.population import Population
from upslope.buffers.records import Attempt, Key, random_for
from upslope.envs.errors import UserError
from upslope.envs.task import Task
from upslope.rl import defaults, registry
from upslope.rl.config import Config
from upslope.rl.ideation import words as word_lists
from upslope.rl.ideation.embeddings import Embeddings, observations
from upslope.rl.ideation.interview import TRIES, Interview
from upslope.rl.ideation.waypoints import Waypoints
from upslope.rl.types import Generator, Problem, Question

CODE_KEY_VARIABLE = "UPSLOPE_CODE_API_KEY"


@dataclass
class Ideation:
    problems: Sequence[Problem]
    programs: Population
    policy: Generator
    open_generator: Callable[[Config], Generator]
    seed: int
    attempts: int | None
    edit: str
    system: str | None
    context: int
    reply_tokens: int
    # How words are chosen
    strategy: str
    words: str | None
    stimuli: int
    warm_up: int
    choices: int
    explore: float
    embedder: str
    # Where the code is written, if another model is to write it
    code_model: str | None
    code_endpoint: str | None
    endpoint: str | None
    key_variable: str | None
    request: dict[str, Any]
    concurrency: int
    device: str
    thinking: bool

    def __post_init__(self) -> None:
        self.task, self.db = self.problems[0].task, self.programs.db
        self.dictionary = word_lists.dictionary(self.words, self.stimuli)
        self.embeddings = Embeddings(self.db, self.task, self.embedder)
        self.designing = self.coding = self._waypoints(self.edit)
        self.coder: Generator | None = None
        if self.code_model or self.code_endpoint:
            config = self._config_for_code()
            self.coding, self.coder = self._waypoints(config.edit), self.open_generator(config)

    @staticmethod
    def check(
        *, tasks: Sequence[Task], learns: bool, strategy: str | None, edit: str, samples: int, ahead: bool,
        words: str | None, stimuli: int,
    ) -> None:  # fmt: skip
        formats = registry.built_in("waypoints")
        if not strategy or learns or len(tasks) > 1 or edit not in formats:
            edits = " or ".join(f"`{name}`" for name in sorted(formats))
            raise UserError(f"Ideation needs `upslope ideate`, with one task, a model, and {edits} edits.")
        if tasks[0].files:
            raise UserError(f"Ideation writes whole programs, and {tasks[0].id} is a repository. Use `upslope search`.")
        if samples != 1 or ahead:
            raise UserError("Ideation writes one program for each idea, in turn, so it takes no `samples` or `ahead`.")
        if strategy == "rsdict-sf" and not importlib.util.find_spec("sentence_transformers"):
            raise UserError(
                "Steering needs sentence-transformers (the `ideate` extra). `--strategy rsdict` does without."
            )
        if words:
            word_lists.dictionary(words, stimuli)

    @staticmethod
    def ignores(*, strategy: str | None) -> dict[str, str]:
        steering = [] if strategy == "rsdict-sf" else ["warm_up", "choices", "explore", "embedder"]
        return dict.fromkeys(steering, f"with --strategy {strategy}, which does not steer")

    def questions(self, parents: Mapping[Key, Attempt]) -> dict[Key, Question]:
        """Every solution starts from the seed. The last step has only as many as are left to make."""
        done = stats.closed_replies(self.db)
        keys = list(parents)[: None if self.attempts is None else max(self.attempts - done, 0)]
        interview = Interview(self.db, self.policy, self.seed, self.db.last_step() + 1)
        chosen = self._choose_words(keys, interview, steers=self.strategy == "rsdict-sf" and done >= self.warm_up)
        self.db.note({f"stimuli/{key.id}": each for key, each in chosen.items()})
        asked = {str(key.id): self.designing.design(observations(self.db, each)) for key, each in chosen.items()}
        designs = interview.ask("design", self._ready(asked))
        questions = {}
        for n, key in enumerate(keys):
            if (design := designs[str(key.id)]).value:
                question = self.coding.code(design.value, random_for(self.seed, "site", key.id))
                question = replace(question, what="code", generator=self.coder)
            else:
                question = replace(asked[str(key.id)], what="design", answer=design)
            # The solutions of a step share their words, so they share the tokens that were spent on them too.
            questions[key] = replace(question, tries=TRIES, tokens=(interview.tokens + n) // len(keys))
        return self._ready(questions)

    def _choose_words(self, keys: Sequence[Key], interview: Interview, steers: bool) -> dict[Key, list[str]]:
        """Each solution's words are drawn at random. With steering, they are the most promising of a few such draws."""
        steering = self.embeddings.steering() if steers else None
        randoms = {key: random_for(self.seed, "words", key.id) for key in keys}
        size, draws = 0 if self.strategy == "repeated" else self.stimuli, self.choices if steering else 1
        sets = {key: [randoms[key].sample(self.dictionary, size) for _ in range(draws)] for key in keys}
        drawn = [word for each in sets.values() for words in each for word in words]
        self._observe(sorted(set(drawn)), interview)
        if not steering:
            return {key: sets[key][0] for key in keys}
        self.embeddings.features(drawn)  # Embeds them all in one batch.
        chosen = {}
        for key, random in randoms.items():
            explores = random.random() < self.explore
            target = steering.farthest(np.random.default_rng(random.getrandbits(32))) if explores else steering.ideal()
            features = np.array([self.embeddings.features(words) for words in sets[key]])
            chosen[key] = sets[key][steering.choose(features, target)]
        return chosen

    def _observe(self, words: Sequence[str], interview: Interview) -> None:
        """The first two questions depend on the word alone, so each word is asked about once in a run."""
        found = interview.ask("properties", self._ready({word: self.designing.properties(word) for word in words}))
        asked = {word: self.designing.observation(word, each.value) for word, each in found.items() if each.value}
        answers = interview.ask("observation", self._ready(asked))
        self.db.note({f"word/{word}": answer.value for word, answer in answers.items() if answer.value})

    def _ready[Name](self, questions: dict[Name, Question]) -> dict[Name, Question]:
        """Add the system message, and check the length. For a server we have only a generous bound, so we do not."""
        questions = {
            name: replace(each, prompt=each.prompt.with_system(self.system)) for name, each in questions.items()
        }
        ours = [each for each in questions.values() if not self.endpoint and not each.generator]
        if any(self.policy.size(each.prompt) + self.reply_tokens > self.context for each in ours):
            raise UserError(
                f"The prompts for {self.task.id} leave no room for a reply. Lower --reply-tokens, or raise --context."
            )
        return questions

    def _waypoints(self, edit: str) -> Waypoints:
        return registry.load("waypoints", edit).target(self.task, self.programs.seeds[self.task.id])

    def _config_for_code(self) -> Config:
        """--code-model is on --code-endpoint, or else where the ideas come from."""
        given: dict[str, Any] = {"model": self.code_model, "endpoint": self.code_endpoint or self.endpoint}
        # One provider's key must not reach another.
        servers = {urlsplit(url)[:2] for url in (self.endpoint, self.code_endpoint) if url}
        given["key_variable"] = CODE_KEY_VARIABLE if len(servers) > 1 else self.key_variable
        given |= {
            "strategy": self.strategy,
            "seed": self.seed,
            "request": self.request,
            "concurrency": self.concurrency,
            "thinking": self.thinking,
        }
        given |= {} if given["endpoint"] else {"generator": "transformers", "device": self.device}
        return defaults.complete(
            {key: value for key, value in given.items() if value is not None}, False, self.problems
        )

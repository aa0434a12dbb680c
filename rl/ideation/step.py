"""One step of ideation: choose words, develop them into programs, score and store those."""

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from random import Random
from typing import Any
from urllib.parse import urlsplit

import msgspec
import numpy as np

from upslope.buffers.fingerprint import fingerprint
from upslope.buffers.records import Attempt, Key, Seconds
from upslope.envs.errors import UserError
from upslope.envs.outcome import Status
from upslope.envs.task import Task
from upslope.rl import defaults
from upslope.rl.config import Config
from upslope.rl.edits.plan import NoEdit
from upslope.rl.generators import Generator, Request
from upslope.rl.ideation import waypoints, words
from upslope.rl.ideation.steering import Steering
from upslope.rl.ideation.waypoints import Question
from upslope.rl.search import Search, timed

TRIES = 3
CODE_KEY_VARIABLE = "UPSLOPE_CODE_API_KEY"


class Answer(msgspec.Struct):
    """One try at a waypoint."""

    reply: str
    tokens: int
    step: int
    value: str | None
    error: str = ""


def check(config: Config, tasks: Sequence[Task], learns: bool) -> None:
    if learns or len(tasks) > 1 or config.generator == "random" or config.edit not in ("line", "rewrite"):
        raise UserError("A `strategy` is for `upslope ideate`, with one task, a model, and `line` or `rewrite` edits.")
    if config.strategy == "rsdict-sf" and not importlib.util.find_spec("sentence_transformers"):
        raise UserError("Steering needs sentence-transformers (the `ideate` extra). `--strategy rsdict` does without.")
    if config.words:
        words.dictionary(config.words, config.stimuli)


class Ideation:
    def __init__(self, search: Search, open_generator: Callable[[Config], Generator]) -> None:
        self.search, self.run, self.db, self.config = search, search.run, search.db, search.config
        self.task, self.dictionary = self.run.tasks[0], words.dictionary(self.config.words, self.config.stimuli)
        self.thinker = self.coder = (self.config, open_generator(self.config))
        if self.config.code_model or self.config.code_endpoint:
            self.coder = (config := _for_code(self.config, self.task), open_generator(config))
        self.history: list[tuple[np.ndarray, list[float]]] = []  # Features and fitnesses of the working solutions.
        self.read_through = self.tokens = 0

    def step(self) -> list[Attempt]:
        step, seconds, done, self.tokens = self.db.last_step() + 1, Seconds(), self.db.closed_replies(), 0
        if not self.db.step(step):
            count = min(self.config.parents, (self.config.attempts or 10**9) - done)
            with timed(seconds, "generate"):
                stimuli = self.choose([Key(step, group) for group in range(count)], steers=done >= self.config.warm_up)
                self.develop(stimuli)
        with timed(seconds, "score"):
            self.search.scorer.finish(step)
        solutions = self.db.step(step)
        self.search.close(step, solutions, solutions, seconds)
        return solutions

    def choose(self, keys: Sequence[Key], steers: bool) -> dict[Key, list[str]]:
        """For each solution its words: drawn at random, or the most promising of a few such draws."""
        config = self.config
        steering = self._steering() if steers and config.strategy == "rsdict-sf" else None
        randoms = {key: self.run.random("words", key) for key in keys}
        size, draws = 0 if config.strategy == "repeated" else config.stimuli, config.choices if steering else 1
        sets = {key: [randoms[key].sample(self.dictionary, size) for _ in range(draws)] for key in keys}
        self.observe(sorted({word for drawn in sets.values() for each in drawn for word in each}))
        if not steering:
            return {key: sets[key][0] for key in keys}
        self._features([word for drawn in sets.values() for each in drawn for word in each])  # In one batch.
        chosen = {}
        for key, random in randoms.items():
            explores = random.random() < config.explore
            target = steering.farthest(np.random.default_rng(random.getrandbits(32))) if explores else steering.ideal()
            chosen[key] = sets[key][steering.choose(np.array([self._features(each) for each in sets[key]]), target)]
        return chosen

    def observe(self, stimuli: Sequence[str]) -> None:
        """The first two waypoints. They depend on the word alone, so each word is asked about once in a run."""
        small = self.config.edit == "line"
        found = self.ask({f"properties/{word}": waypoints.properties(word, small) for word in stimuli}, self.thinker)
        thoughts = {word: text for word in stimuli if (text := found[f"properties/{word}"].value)}
        questions = {word: waypoints.observation(self.task, word, text, small) for word, text in thoughts.items()}
        answers = self.ask({f"observation/{word}": question for word, question in questions.items()}, self.thinker)
        self.db.note(
            {f"word/{name.partition('/')[2]}": answer.value for name, answer in answers.items() if answer.value}
        )

    def develop(self, stimuli: Mapping[Key, list[str]]) -> None:
        """The last two waypoints. Every solution is stored, also one that never became code."""
        task, small = self.task, self.config.edit == "line"
        questions = {
            f"design/{key.id}": waypoints.design(task, self._observations(each), small) for key, each in stimuli.items()
        }
        designs = self.ask(questions, self.thinker)
        for key in stimuli:
            if idea := designs[f"design/{key.id}"].value:
                form = waypoints.formula if self.coder[0].edit == "line" else waypoints.block
                questions[f"code/{key.id}"] = form(task, idea, self.run.random("site", key))
        answers = designs | self.ask(
            {name: each for name, each in questions.items() if name not in designs}, self.coder
        )
        attempts, prompts = [], {}
        for n, key in enumerate(stimuli):
            name = f"code/{key.id}" if f"code/{key.id}" in answers else f"design/{key.id}"
            last, prompts[key.id] = answers[name], questions[name].prompt
            tokens = (self.tokens + n) // len(stimuli)  # Words are shared, so a step's tokens are too.
            attempt = Attempt(key.id, task.id, "reply", self.run.seed(task).id, reply=last.reply, tokens=tokens)
            if last.value is None:
                attempt.status = Status.MALFORMED
                attempt.feedback = f"No {name.partition('/')[0]} in {TRIES} tries: {last.error}"
            else:
                attempt.source, attempt.fingerprint = last.value, fingerprint(last.value, task.suffix)
            attempts.append(attempt)
        self.db.note({f"stimuli/{key.id}": each for key, each in stimuli.items()})
        self.db.add(attempts, prompts)

    def ask(self, questions: Mapping[str, Question], model: tuple[Config, Generator]) -> dict[str, Answer]:
        """All at once, and those that cannot be read again, with the error shown. Stored answers are reused."""
        (config, generator), step = model, self.db.last_step() + 1
        answers, asking = dict[str, Answer](), dict(questions)
        for turn in range(TRIES):
            stored = {name: self.db.noted(f"{name}/{turn}", Answer) for name in asking}
            names = [name for name in asking if not stored[name]]
            requests = {
                n: self._request(f"{name}/{turn}", asking[name], config, generator) for n, name in enumerate(names)
            }
            for replies in generator.generate(requests):
                new = {
                    names[n]: _read(asking[names[n]], each.text, each.truncated, each.tokens, step)
                    for n, each in replies.items()
                }
                self.db.note({f"{name}/{turn}": answer for name, answer in new.items()})
                stored |= new
            answers |= (tried := {name: answer for name, answer in stored.items() if answer})
            self.tokens += sum(answer.tokens for answer in tried.values() if answer.step == step)
            asking = {
                name: waypoints.again(questions[name], each.reply, each.error)
                for name, each in tried.items()
                if each.value is None
            }
        return answers

    def _request(self, name: str, question: Question, config: Config, generator: Generator) -> Request:
        if not config.endpoint and generator.size(question.prompt) + config.reply_tokens > config.context:
            raise UserError(
                f"The prompts for {self.task.id} leave no room for a reply. Lower --reply-tokens, or raise --context."
            )
        seed = Random(f"{self.config.seed}/{name}").getrandbits(31)
        return Request(question.prompt, seed, question.stop, question.temperature)

    def _observations(self, stimuli: Sequence[str]) -> list[str]:
        """A word that led to no observation stands for itself."""
        return [self.db.noted(f"word/{word}", str) or word for word in stimuli]

    def _features(self, stimuli: Sequence[str]) -> np.ndarray:
        known = {word: self.db.noted(f"embedding/{word}", bytes) for word in stimuli}
        if new := [word for word in known if not known[word]]:
            rows = self._embedder.encode(self._observations(new), normalize_embeddings=True).astype(np.float32)
            known |= {word: row.tobytes() for word, row in zip(new, rows, strict=True)}
            self.db.note({f"embedding/{word}": known[word] for word in new})
        return np.sum([np.frombuffer(known[word] or b"", np.float32) for word in stimuli], axis=0, dtype=float)

    def _steering(self) -> Steering | None:
        steps = range(self.read_through + 1, self.db.last_step() + 1)
        solutions = [each for step in steps for each in self.db.step(step)]
        vectors = {each.id: self.db.vector(each.id if each.twin is None else each.twin) for each in solutions}
        stimuli = {id: self.db.noted(f"stimuli/{id}", list[str]) or [] for id in vectors if vectors[id]}
        self._features([word for each in stimuli.values() for word in each])  # In one batch.
        for id, each in stimuli.items():
            if not self.history or len(vectors[id]) == len(self.history[0][1]):
                self.history.append((self._features(each), list(map(self.task.fitness, vectors[id]))))
        self.read_through = self.db.last_step()
        return Steering(*map(np.array, zip(*self.history, strict=True))) if len(self.history) > 1 else None

    @cached_property
    def _embedder(self) -> Any:
        from sentence_transformers import SentenceTransformer

        from upslope.rl.training.chat import loading

        with loading(f"the embedding model '{self.config.embedder}'"):
            return SentenceTransformer(self.config.embedder, device="cpu")


def _read(question: Question, reply: str, truncated: bool, tokens: int, step: int) -> Answer:
    try:
        return Answer(reply, tokens, step, question.read(reply, truncated))
    except NoEdit as reason:
        return Answer(reply, tokens, step, None, str(reason))


def _for_code(config: Config, task: Task) -> Config:
    """--code-model is on --code-endpoint, or else where the ideas come from."""
    given: dict[str, Any] = {
        "model": config.code_model,
        "endpoint": config.code_endpoint or config.endpoint,
        "request": config.request,
    }
    # One provider's key must not reach another.
    servers = {urlsplit(url)[:2] for url in (config.endpoint, config.code_endpoint) if url}
    given["key_variable"] = CODE_KEY_VARIABLE if len(servers) > 1 else config.key_variable
    given |= {"strategy": config.strategy, "seed": config.seed, "concurrency": config.concurrency}
    given |= {} if given["endpoint"] else {"generator": "transformers", "device": config.device}
    return defaults.complete({key: value for key, value in given.items() if value is not None}, False, [task])

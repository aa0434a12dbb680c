"""What steering knows of each solution so far: the embeddings of its words, and its score on each instance."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from upslope.buffers.database import Database
from upslope.envs.task import Task
from upslope.rl.ideation.steering import Steering


class Embeddings:
    def __init__(self, db: Database, task: Task, embedder: str) -> None:
        self.db, self.task, self.embedder_name = db, task, embedder
        self.history: list[tuple[np.ndarray, list[float]]] = []  # The features and fitnesses of working solutions.
        self.read_through = 0

    def features(self, words: Sequence[str]) -> np.ndarray:
        """The sum of the embeddings of the words' observations. New ones are embedded in one batch, and stored."""
        known = {word: self.db.noted(f"embedding/{word}", bytes) for word in words}
        if new := [word for word in known if not known[word]]:
            rows = self._embedder.encode(observations(self.db, new), normalize_embeddings=True).astype(np.float32)
            known |= {word: row.tobytes() for word, row in zip(new, rows, strict=True)}
            self.db.note({f"embedding/{word}": known[word] for word in new})
        return np.sum([np.frombuffer(known[word] or b"", np.float32) for word in words], axis=0, dtype=float)

    def steering(self) -> Steering | None:
        """A model of the closed steps' solutions, once two of them work."""
        steps = range(self.read_through + 1, self.db.last_step() + 1)
        solutions = [each for step in steps for each in self.db.step(step)]
        vectors = {
            each.id: self.db.vector(each.id if each.duplicate_of is None else each.duplicate_of) for each in solutions
        }
        stimuli = {id: self.db.noted(f"stimuli/{id}", list[str]) or [] for id in vectors if vectors[id]}
        self.features([word for each in stimuli.values() for word in each])  # Embeds them all in one batch.
        for id, words in stimuli.items():
            if not self.history or len(vectors[id]) == len(self.history[0][1]):
                self.history.append((self.features(words), list(map(self.task.fitness, vectors[id]))))
        self.read_through = self.db.last_step()
        return Steering(*map(np.array, zip(*self.history, strict=True))) if len(self.history) > 1 else None

    @cached_property
    def _embedder(self) -> Any:
        from sentence_transformers import SentenceTransformer

        from upslope.rl.training.chat import loading

        with loading(f"the embedding model '{self.embedder_name}'"):
            return SentenceTransformer(self.embedder_name, device="cpu")


def observations(db: Database, words: Sequence[str]) -> list[str]:
    """What each word suggested for the problem. A word that led to no observation stands for itself."""
    return [db.noted(f"word/{word}", str) or word for word in words]

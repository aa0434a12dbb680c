"""Asks the questions that prepare a step's prompts, and stores each answer, so that none is paid for twice."""

from collections.abc import Mapping
from dataclasses import replace

import msgspec

from upslope.buffers.database import Database
from upslope.rl import asking
from upslope.rl.types import Answer, Generator, Question, Reply

TRIES = 3


class StoredAnswer(msgspec.Struct):
    reply: str
    tokens: int
    step: int
    value: str | None
    error: str = ""


class Interview:
    """The questions of one step."""

    def __init__(self, db: Database, generator: Generator, seed: int, step: int) -> None:
        self.db, self.generator, self.seed, self.step = db, generator, seed, step
        self.tokens = 0  # Those that this step has spent, also before an interruption.

    def ask(self, what: str, questions: Mapping[str, Question]) -> dict[str, Answer]:
        """Ask all at once. `questions` are keyed by their subject, such as a word."""
        subjects = [subject for subject in questions if not self._stored(what, subject)]
        numbered = {n: replace(questions[s], what=what, subject=s, tries=TRIES) for n, s in enumerate(subjects)}
        for batch in asking.answers(self.generator, numbered, self.seed):
            notes = {}
            for n, (reply, value, error, tries) in batch.items():
                stored = StoredAnswer(reply.text, reply.tokens, self.step, value, error)
                notes[f"{what}/{subjects[n]}/{tries - 1}"] = stored
            self.db.note(notes)
        found = {subject: each for subject in questions if (each := self._stored(what, subject))}
        self.tokens += sum(each.tokens for each in found.values() if each.step == self.step)
        return {subject: Answer(Reply(each.reply, 0), each.value, each.error, TRIES) for subject, each in found.items()}

    def _stored(self, what: str, subject: str) -> StoredAnswer | None:
        """An answer is stored under the number of the try that gave it, or of the last try if none did."""
        for number in range(TRIES):
            answer = self.db.noted(f"{what}/{subject}/{number}", StoredAnswer)
            if answer and (answer.value is not None or number == TRIES - 1):
                return answer
        return None

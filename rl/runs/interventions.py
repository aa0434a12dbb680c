"""What a user has done to a run while it went on: hints, programs of their own, and changed settings.

A run has only one writer. So `hint` and `add` leave a file in its inbox, and the run records that at its next step.
"""

import time
import uuid
from pathlib import Path
from typing import Literal

import msgspec

from upslope.buffers.database import Database
from upslope.envs import files

INBOX = "inbox"
Kind = Literal["hint", "clear", "add", "temperature", "model"]


class Intervention(msgspec.Struct, frozen=True):
    kind: Kind
    text: str  # A hint, a setting's new value, or a program that has not been taken in yet.
    task: str | None = None  # None stands for all tasks.
    step: int = 0  # The first step that it affects.
    attempt: int | None = None  # The id of an added program.
    name: str = ""  # That of its file, so that it is never taken in twice.

    @property
    def in_words(self) -> str:
        return {
            "hint": f"a hint: {self.text}",
            "clear": "the earlier hints were withdrawn",
            "add": f"a program of the user's, attempt {self.attempt}",
        }.get(self.kind, f"the {self.kind} became {self.text}")


def recorded(db: Database) -> list[Intervention]:
    return db.fact("interventions", list[Intervention], missing="[]")


def send(folder: Path, intervention: Intervention) -> None:
    files.write(folder / INBOX / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.json", msgspec.json.encode(intervention))


def waiting(folder: Path) -> list[Intervention]:
    """In the order in which they were sent."""
    found = []
    for path in sorted((folder / INBOX).glob("[0-9]*.json")):
        sent = files.read(path, lambda text: msgspec.json.decode(text, type=Intervention))
        found.append(msgspec.structs.replace(sent, name=path.name))
    return found


def hints(history: list[Intervention], task: str, step: int) -> list[str]:
    found: list[str] = []
    for each in history:
        if each.step <= step and each.task in (None, task):
            found = [] if each.kind == "clear" else found + [each.text] * (each.kind == "hint")
    return found

"""With `--repair`, some groups ask again for an edit that failed in the step before, and show what went wrong."""

import math
from typing import NamedTuple

from upslope.buffers.database import Database
from upslope.buffers.records import Attempt, Key, random_for
from upslope.envs.outcome import Status
from upslope.rl.edits.reader.reasoning import without_reasoning

SHARE = 0.25  # Of a step's groups. They are its first ones.
REPAIRABLE = (Status.ERROR, Status.INVALID, Status.TIMEOUT, Status.MEMORY)
QUOTED_CHARS = 6000


class Repairs(NamedTuple):
    db: Database
    parents: int
    ahead: bool
    seed: int

    def failure_for(self, key: Key, task: str) -> Attempt | None:
        """The child that a group is to repair, if any. It is from the last closed step, and is no repair itself."""
        step, places = key.step - 1 - self.ahead, math.ceil(SHARE * self.parents)
        if key.group >= places or step < 1:
            return None
        children = [child for child in self.db.step(step) if places <= Key.of(child.id).group < self.parents]
        failed = [child for child in children if child.status in REPAIRABLE and child.task == task]
        failed = [child for child in failed if self.db.attempt(child.parent or 0).fitness is not None]
        random_for(self.seed, "repair", Key(key.step).id).shuffle(failed)
        return failed[key.group] if key.group < len(failed) else None


def failure_note(child: Attempt) -> str:
    edit = without_reasoning(child.reply or "").strip()[:QUOTED_CHARS]
    return f"An earlier try was:\n{edit}\n\nIt failed, so avoid its mistake:\n{child.feedback}"

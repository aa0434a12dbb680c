"""One attempt with all that is known about it, for `show` and for the report."""

import re
from typing import Any

from upslope.buffers.records import Attempt, Key
from upslope.envs import fileset
from upslope.envs.errors import UserError
from upslope.rl import registry
from upslope.rl.runs.run import Run

FIELDS = """id step task origin parent twin status score fitness metrics feedback reward advantage tokens seconds prompt
prefill messages reply source"""


def id_of(name: str) -> int:
    if not re.fullmatch(r"\d{1,18}|\d{1,10}\.\d{1,4}\.\d{1,4}", name := name.strip().replace("_", "")):
        raise UserError(
            f"'{name[:40]}' names no attempt. Give its id, or STEP.GROUP.SAMPLE, such as 12.0.3, or `best`."
        )
    return Key(*map(int, name.split("."))).id if "." in name else int(name)


def name_of(id: int) -> str:
    return "{}.{}.{}".format(*Key.of(id))


def author(run: Run, origin: str) -> str:
    """Who made a program. A generator that an extension brings has no model."""
    if origin != "reply":
        return {"tuned": "tuner"}.get(origin, origin)
    generator = run.config.generator
    return "model" if generator in registry.BUILT_IN["generator"] or registry.is_custom(generator) else generator


def difference(run: Run, before: Attempt, after: Attempt) -> str:
    """A diff of two programs' code. It names the files only if there can be several."""
    task = run.task(after.task)
    try:
        old, new = (fileset.files_of(task, each.program.code) for each in (before, after))
    except ValueError:  # It is a patch that does not apply.
        return after.source or ""
    text = fileset.diff(old, new, context=2).removesuffix("\n")
    return text if task.files else "\n".join(text.split("\n")[2:])


def described(run: Run, attempt: Attempt) -> dict[str, Any]:
    parent = None if attempt.parent is None else run.db.attempt(attempt.parent)
    record = {name: getattr(attempt, name) for name in FIELDS.split()}
    record |= {"name": name_of(attempt.id), "author": author(run, attempt.origin)}
    diff = difference(run, parent, attempt) if parent and attempt.source is not None else None
    return record | {"diff": diff, "parent_score": parent and parent.score}

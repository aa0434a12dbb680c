"""What every edit format shares: finding the answer in a reply, and checking the program that comes of it."""

from random import Random

from upslope.buffers.records import TRUNCATED
from upslope.envs import blocks, fileset
from upslope.envs.errors import UserError
from upslope.envs.program import Program
from upslope.envs.task import MAX_PROGRAM_CHARS, Task
from upslope.rl.edits.reader.fixed import OUTSIDE
from upslope.rl.edits.reader.reasoning import plain_newlines, without_reasoning
from upslope.rl.types import Edit, NoEdit, Reply


def child_source(edit: Edit, base: Program, reply: Reply, random: Random) -> str:
    """The program that a reply makes of `base`. Whatever the format, only editable code may change."""
    if reply.truncated and not (edit.is_complete and edit.is_complete(reply.text)):
        raise NoEdit(TRUNCATED)
    # A reply that continues an open fence is code from its first character, so it has no reasoning to remove.
    is_code = bool(edit.prefill) and "```" in edit.stop
    code = edit.apply(plain_newlines(reply.text) if is_code else without_reasoning(reply.text))
    if not isinstance(code, str):
        raise UserError(
            f"An edit's `apply` must return the child's code or raise NoEdit, but it returned {code!r:.80}."
        )
    if len(code) > MAX_PROGRAM_CHARS:
        raise NoEdit(f"The edited program is longer than {MAX_PROGRAM_CHARS:,} characters.")
    # The verifier of a repository checks this file by file.
    if not fileset.is_patch(base.code) and fixed_parts(code) != fixed_parts(base.code):
        raise NoEdit(OUTSIDE)
    return Program(edit.randomize(code, random) if edit.randomize else code, base.start).source


def fixed_parts(source: str) -> list[str]:
    return parts_of(source)[::2]


def parts_of(source: str) -> list[str]:
    try:
        return blocks.split(source)
    except ValueError as error:
        raise NoEdit(f"In the edited program, {error}.") from None


def is_marked(task: Task, source: str) -> bool:
    return any("EVOLVE-BLOCK-" in text and any(fixed_parts(text)) for text in fileset.files_of(task, source).values())


def scope(task: Task, parent: str) -> str:
    """A sentence for the instructions, where only a part of the program may change."""
    sentence = " Only the code between EVOLVE-BLOCK-START and EVOLVE-BLOCK-END may change."
    return sentence if is_marked(task, parent) else ""

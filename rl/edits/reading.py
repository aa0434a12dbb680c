"""What every edit format shares: finding the answer in a reply, and checking the program that comes of it."""

from random import Random

from upslope.buffers.records import TRUNCATED
from upslope.envs import blocks
from upslope.envs.errors import UserError
from upslope.envs.program import Program
from upslope.envs.task import MAX_PROGRAM_CHARS
from upslope.rl.types import Edit, NoEdit, Reply


def child_source(edit: Edit, base: Program, reply: Reply, random: Random) -> str:
    """The program that a reply makes of `base`. Whatever the format, only editable code may change."""
    if reply.truncated and not (edit.is_complete and edit.is_complete(reply.text)):
        raise NoEdit(TRUNCATED)
    code = edit.apply(without_reasoning(reply.text))
    if not isinstance(code, str):
        raise UserError(
            f"An edit's `apply` must return the child's code or raise NoEdit, but it returned {code!r:.80}."
        )
    if len(code) > MAX_PROGRAM_CHARS:
        raise NoEdit(f"The edited program is longer than {MAX_PROGRAM_CHARS:,} characters.")
    if fixed_parts(code) != fixed_parts(base.code):
        raise NoEdit("The edit changes code outside the EVOLVE-BLOCK markers, or the markers themselves.")
    return Program(edit.randomize(code, random) if edit.randomize else code, base.start).source


def without_reasoning(reply: str) -> str:
    """The answer alone. Some chat templates open the reasoning themselves, so only its end may be in the reply."""
    return reply.rpartition("</think>")[2].partition("<think>")[0].replace("\r\n", "\n").replace("\r", "\n")


def fixed_parts(source: str) -> list[str]:
    return parts_of(source)[::2]


def parts_of(source: str) -> list[str]:
    try:
        return blocks.split(source)
    except ValueError as error:
        raise NoEdit(f"In the edited program, {error}.") from None


def scope(parent: str) -> str:
    """A sentence for the instructions, where only a part of the program may change."""
    marked = any(fixed_parts(parent))
    return " Only the code between EVOLVE-BLOCK-START and EVOLVE-BLOCK-END may change." if marked else ""

"""What all edit formats share."""

from collections.abc import Callable
from dataclasses import dataclass

from upslope.buffers.records import TRUNCATED
from upslope.envs import blocks
from upslope.envs.task import MAX_PROGRAM_CHARS


class NoEdit(Exception):
    """The reply holds no edit that can be applied. The message says why."""


@dataclass(frozen=True)
class Plan:
    """One way to ask for an edit of one parent."""

    parent: str
    instructions: str
    apply: Callable[[str], str]
    lead: str | None = None  # Source that the model is to continue, if it does not answer freely.
    stop: str = ""  # Characters that end the reply.
    enough: Callable[[str], bool] | None = None  # Whether a reply that was cut off already holds the whole edit.
    openers: tuple[str, ...] = ()  # Beginnings that a model would seldom try. Some of its replies are given one.

    def child(self, reply: str, truncated: bool) -> str:
        if truncated and not (self.enough and self.enough(reply)):
            raise NoEdit(TRUNCATED)
        child = self.apply(without_reasoning(reply))
        if len(child) > MAX_PROGRAM_CHARS:
            raise NoEdit(f"The edited program is longer than {MAX_PROGRAM_CHARS:,} characters.")
        if fixed_parts(child) != fixed_parts(self.parent):
            raise NoEdit("The edit changes code outside the EVOLVE-BLOCK markers, or the markers themselves.")
        return child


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

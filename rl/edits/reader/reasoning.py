"""Separates a reply's answer from the reasoning before it."""

import re
from itertools import accumulate, pairwise
from typing import NamedTuple

from upslope.envs import blocks
from upslope.rl.edits.reader.pieces import pieces_of

QUOTED_TAG = re.compile(r"""["']</?think>|</?think>["']""")


class Markers(NamedTuple):
    """How a family of models sets its reasoning apart."""

    start: str
    end: str
    token: str  # A token of its vocabulary, by which the family is known.
    leading_to_end: str = ""


MARKERS = (
    Markers("<think>", "</think>", "</think>"),
    Markers("[THINK]", "[/THINK]", "[/THINK]"),  # Mistral.
    Markers("<|channel>", "<channel|>", "<channel|>"),  # Gemma.
    Markers(
        "<|channel|>analysis<|message|>", "<|channel|>final<|message|>", "<|channel|>", "<|end|><|start|>assistant"
    ),
)


def without_reasoning(reply: str) -> str:
    """The answer alone. Some chat templates open the reasoning themselves, so only its end may be in the reply."""
    reply = plain_newlines(reply)
    for markers in MARKERS[1:]:
        if reply.lstrip().startswith((markers.start, markers.end)):
            return reply.partition(markers.end)[2]
    if "think>" not in reply:
        return reply
    visible = _without_code(reply)
    start = visible.rfind("</think>") + len("</think>") if "</think>" in visible else 0
    end = visible.find("<think>", start)
    return reply[start : end if end >= 0 else None]


def plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _without_code(reply: str) -> str:
    """The reply with the tags in its code blanked out, so that every other character keeps its place."""
    # The answer may begin on the line where the reasoning ends. This puts it on its own line, and moves nothing.
    separated = re.sub(r"</think>(?= *(?:```|<<<))", "</think\n", reply)
    starts, pieces = [0, *accumulate(map(len, blocks.lines_of(separated)))], pieces_of(separated)
    lines = [reply[start:end] for start, end in pairwise(starts)]
    # Reasoning may leave a fence open. The answer's first fence then seems to close it, and the last stays open.
    all_closed = all(piece.closed for piece in pieces)
    for piece in pieces:
        for at in range(piece.start + 1, piece.end - piece.closed):
            if all_closed or QUOTED_TAG.search(lines[at]):
                lines[at] = lines[at].replace("think>", " " * len("think>"))
    return "".join(lines)

"""Sums up why attempts failed."""

import re
from collections import Counter
from collections.abc import Sequence

from upslope.buffers.records import Attempt

MESSAGE_CHARS = 200


def cause(feedback: str) -> str:
    """The one line of some feedback that says what went wrong: a compiler's first error, or else the last line."""
    lines = feedback.partition("\nIts last output:")[0].strip().splitlines() or [""]
    return next((line for line in lines if ": error: " in line or line.startswith("error[")), lines[-1])


def kind_of(feedback: str) -> str:
    """The cause without its numbers and undefined names, so that failures of one kind can be counted together."""
    unnamed = re.sub(r"'\w+'(?= is not defined)", "'...'", cause(feedback))
    return re.sub(r"(?<!\w)-?\d[\d.e+-]*\b", "N", unnamed)[:MESSAGE_CHARS]


def commonest(failed: Sequence[Attempt]) -> str:
    """A sentence about the commonest kind of failure, with the message of one attempt of that kind."""
    kinds = [(attempt.status, kind_of(attempt.feedback)) for attempt in failed]
    ((kind, count),) = Counter(kinds).most_common(1)
    example = cause(failed[kinds.index(kind)].feedback)[: 2 * MESSAGE_CHARS]
    return f"{count} of {len(failed)} got `{kind[0]}`" + (f": {example}" if example else ".")

"""The two ways in which a command can fail. A program's failure is neither of them: it is an `Outcome`."""

from collections.abc import Iterable

MAX_LISTED = 20
MIN_PREFIX = 3


class UserError(Exception):
    """The user's input is wrong. The command exits with status 2."""


class MachineError(Exception):
    """The machine, a server or the verifier failed, which is never the model's fault. The exit status is 3."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The last sentence of a message about an unknown name.

    It offers a known name only if that is very likely what was meant. Otherwise it lists the names, if they are few.
    """
    names = sorted(set(known))
    if near := _nearest(word, names):
        return f"Did you mean '{near}'?"
    if not names:
        return "There are none."
    return f"Known: {', '.join(names)}." if len(names) <= MAX_LISTED else ""


def _nearest(word: str, names: list[str]) -> str | None:
    """The name that differs from `word` only in style or by a typo, or else the only one that starts with it."""
    word = _normalised(word)
    allowed_typos = 0 if len(word) < 3 else 1 if len(word) < 9 else 2
    typos = {
        name: _edit_distance(word, _normalised(name))
        for name in names
        if abs(len(_normalised(name)) - len(word)) <= allowed_typos
    }
    if typos and min(typos.values()) <= allowed_typos:
        return min(typos, key=typos.__getitem__)
    completions = [name for name in names if _normalised(name).startswith(word)]
    return completions[0] if len(completions) == 1 and len(word) >= MIN_PREFIX else None


def _normalised(name: str) -> str:
    """Case and separators make no difference. Nor do an option's dashes, which would make all options look alike."""
    return name.lower().replace("_", "-").lstrip("-")


def _edit_distance(a: str, b: str) -> int:
    """The fewest insertions, deletions, substitutions and swaps of two neighbours that turn `a` into `b`."""
    # cost[i][j] is the distance between the first i characters of `a` and the first j of `b`.
    cost = [[i + j for j in range(len(b) + 1)] for i in range(len(a) + 1)]
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost[i][j] = min(cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]))
            if i > 1 and j > 1 and a[i - 1] == b[j - 2] and a[i - 2] == b[j - 1]:
                cost[i][j] = min(cost[i][j], cost[i - 2][j - 2] + 1)
    return cost[-1][-1]

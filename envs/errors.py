"""The two ways a command can fail. A candidate's failure is neither: it is an `Outcome`."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """The user's input is wrong. Exit status 2."""


class MachineError(Exception):
    """The machine, a server or the verifier failed; never the model's fault. Exit status 3."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of an error message about a misspelt `word`."""
    names = sorted(known)
    if close := difflib.get_close_matches(word.lower(), names, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Known: {', '.join(names)}." if names else "There are none."

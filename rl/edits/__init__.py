"""Edit formats: what the model is asked for, and how its reply becomes a child of the parent."""

from collections.abc import Callable
from random import Random

from upslope.rl.edits import diff, rewrite
from upslope.rl.edits.plan import Plan
from upslope.rl.small import constant, line

FORMATS: dict[str, Callable[[str, Random], Plan]] = {
    "diff": diff.plan,
    "rewrite": rewrite.plan,
    "line": line.plan,
    "move": line.plan,  # For a parent whose solution cannot be moved. Moves themselves need the task.
    "constant": constant.plan,
}
PYTHON_FORMATS = ("line", "move", "constant")  # These need a seed in Python, and work without a model too.

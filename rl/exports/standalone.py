"""A program as a file that, run by itself, prints the answer that was scored."""

import ast
import inspect
import re
import textwrap

from upslope.envs import blocks
from upslope.envs.sandbox.channel import PLAIN_ENVIRONMENT
from upslope.envs.sandbox.protocol import RANDOM_SEED
from upslope.envs.sandbox.randomness import seed_globally
from upslope.envs.task import Task

# This goes before the program, because the program may draw random numbers as it loads.
OPENING = '''\
def _as_when_scored():
    """Run by itself, this file has the hash seed, the threads and the random numbers that it was scored with."""
    import os, sys

    plain = {environment!r}
    is_script = sys.argv[0].endswith(".py") and sys.argv[0] in sys.orig_argv
    if is_script and not plain.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | plain)
{warning}
{seeding}
    seed_globally({seed})


if __name__ == "__main__":
    _as_when_scored()
'''
# The program was scored as a module, so its own `if __name__ == "__main__"` block must not run here either.
AS_MODULE = """\
    import sys

    __name__, sys.modules["program"], _alone = "program", sys.modules["__main__"], True
"""
ENDING = """

def _show(answer):
    import json

    try:
        text = answer if isinstance(answer, str) else json.dumps(answer, default=lambda array: array.tolist())
    except (TypeError, AttributeError):
        text = repr(answer)
    print(text if '"' in text or text is answer else text.replace("], [", "],\\n ["))


if {alone}:
    _show({main})
"""


def seeds_itself(task: Task) -> bool:
    """Whether the task's exported programs can be run alone. Those that can also seed their random numbers."""
    return task.is_python and not task.adapter and bool(task.spec.main or "__main__" in task.seed)


def runnable(task: Task, source: str, warning: str = "") -> str:
    """The text of an exported program. Any `warning` heads the file, and is printed when the file is run."""
    comment = "".join(f"# {line}\n" for line in textwrap.wrap(warning, 118))
    if not seeds_itself(task):
        # Another tool's evaluator may score the text itself, and another language has other comments.
        return source if task.adapter or not task.is_python else comment + source
    seeding = re.sub(r"  # type: .*", "", inspect.getsource(seed_globally))
    opening = OPENING.format(
        environment=PLAIN_ENVIRONMENT,
        warning=f"    print({warning!r}, file=sys.stderr)\n" if warning else "",
        seeding=textwrap.indent(seeding, "    "),
        seed=RANDOM_SEED,
    )
    ending = ""
    # If the seed has a main block, the task's author has already said what running it does.
    if "__main__" not in task.seed:
        has_own = "__main__" in source
        opening += AS_MODULE if has_own else ""
        alone = '"_alone" in globals()' if has_own else '__name__ == "__main__"'
        ending = ENDING.format(alone=alone, main=task.fill(task.spec.main or ""))
    at = _after_future_imports(source)
    return f"{comment}{source[:at]}{opening}\n\n{source[at:].rstrip()}\n{ending}"


def _after_future_imports(source: str) -> int:
    body = blocks.parse(source).body if "__future__" in source else []
    ends = [node.end_lineno or 0 for node in body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    return len("".join(blocks.lines_of(source)[: max(ends, default=0)]))

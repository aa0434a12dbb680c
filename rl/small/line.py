"""The `line` edit format: the parent is cut inside an expression, the model finishes it, and the rest is kept."""

import re
from collections.abc import Callable
from functools import partial
from random import Random

from upslope.buffers.records import Attempt
from upslope.envs import blocks
from upslope.envs.task import Task
from upslope.rl.small.focus import Focus
from upslope.rl.small.formula import FormulaEdit
from upslope.rl.small.sites import Site, sites
from upslope.rl.types import Edit, NoEdit

INSTRUCTIONS = "Write a program that scores well."
WIDTH = 70  # A longer statement is continued in a new one.
OPERATORS = ["+", "-", "*", "*", "/", "**", "%"]
PREFIXES = ["({} <", "({} >", "({} ==", "({} %", "abs({} -", "1 / ({} +", "np.sin({} *", "np.cos({} *", "np.exp(-{} *"]
Cut = Callable[[str, Site, Random], Edit]


class LineEdit(FormulaEdit):
    reply_tokens = 24

    def __call__(self, task: Task, parent: Attempt, random: Random) -> Edit:
        return edit_of(parent.source or "", random, task.spec.formulas)


def edit_of(parent: str, random: Random, focus: Focus = ()) -> Edit:
    if not (choices := sites(parent, focus)):
        raise NoEdit("it has no assignment, `return` or condition that may change")
    site = random.choices(choices, [site.weight for site in choices])[0]
    cuts: dict[Cut, float] = {replace: 1 if site.nested else 3}
    cuts |= {term: 6, operator: 3} if site.extensible else {}
    cuts |= {insert: 0.5, lines: 0.5} if site.target else {}
    return random.choices(list(cuts), list(cuts.values()))[0](parent, site, random)


def commented(parent: str, site: Site, comment: str, random: Random) -> Edit:
    """For ideation: a new formula under a comment. Given only `x = |`, a very small model writes no formula."""
    first = f"{random.choice(['', '-'])}{random.choice(site.names or ['0'])}"
    start = f"{first} {random.choice('+-')} {random.choice([0.5, 2, 10, 50])} *"
    at, prefix = parent.rfind("\n", 0, site.start) + 1, random.choice(_prefixes(parent, site) or [""])
    if prefix.endswith(tuple("<>%-+")):  # The model does not know the variables' sizes, and seldom tries a fraction.
        prefix += random.choice(["", " 0."])
    head = f"{parent[:at]}{_indent(parent, site)}# {comment}\n{parent[at : site.start]}{start}{prefix}"
    return _finishing(parent, site, head)


# The cuts. `|` is where the model takes over.


def replace(parent: str, site: Site, random: Random) -> Edit:
    """`x = |` or `x = a + |`"""
    return _finishing(parent, site, parent[: random.choice([site.start, *site.joints])].rstrip(" "))


def operator(parent: str, site: Site, random: Random) -> Edit:
    """`x = a + b / |`"""
    return _finishing(parent, site, f"{_through(parent, site)} {random.choice(OPERATORS)}")


def term(parent: str, site: Site, random: Random) -> Edit:
    """`x = a + b + 0.1 * |`. The coefficient is for the tuner, so the model need only choose the shape."""
    head = f"{_through(parent, site)} + {random.choice([1.0, 0.1, 0.1])} *"
    return _finishing(parent, site, head, _prefixes(parent, site))


def insert(parent: str, site: Site, random: Random) -> Edit:
    """A new statement after this one: `x = |`"""
    name = random.choice([site.target, *site.names[-2:]])
    return _finishing(parent, site, f"{parent[: site.end]}\n{_indent(parent, site)}{name} =")


def lines(parent: str, site: Site, random: Random) -> Edit:
    """`x = |`, and the model's next lines take the place of the next statement."""
    head, indent = parent[: site.start].rstrip(" "), _indent(parent, site)
    following = [
        other.end
        for other in sites(parent)
        if other.target and re.fullmatch(rf" *\n{indent}\w+ *= *", parent[site.end : other.start])
    ]
    apply = partial(_finish_lines, head, parent[max([site.end, *following]) :], indent)
    return Edit(INSTRUCTIONS, apply, blocks.without_markers(head), stop="#", is_complete=lambda reply: "\n" in reply)


def _finishing(parent: str, site: Site, head: str, prefixes: tuple[str, ...] = ()) -> Edit:
    apply = partial(finish, head, parent[site.end :], site.nested)
    # An argument also stops at a comma. Whatever followed would be thrown away, and trained on for nothing.
    return Edit(INSTRUCTIONS, apply, blocks.without_markers(head), "\n#" + "," * site.nested, forced_prefixes=prefixes)


def _prefixes(parent: str, site: Site) -> tuple[str, ...]:
    shapes = [shape for shape in PREFIXES if "np." not in shape or "numpy as np" in parent]
    return tuple(f" {shape.format(name)}" for shape in shapes for name in site.names)


def _through(parent: str, site: Site) -> str:
    head = parent[: site.end]
    if site.target and len(head.rpartition("\n")[2]) > WIDTH:
        return f"{head}\n{_indent(parent, site)}{site.target} = {site.target}"
    return head


def _indent(parent: str, site: Site) -> str:
    line = parent[: site.start].rpartition("\n")[2]
    return line[: len(line) - len(line.lstrip())]


def finish(head: str, tail: str, nested: bool, reply: str) -> str:
    ending = re.split(r"[\n#,]" if nested else r"[\n#]", reply)[0].strip()
    if nested:
        ending = _first_argument(ending)
    elif tail.lstrip(" ").startswith(":"):  # The condition's own colon is kept.
        ending = ending.removesuffix(":").rstrip()
    if not ending:
        raise NoEdit("The reply is empty.")
    ending = ending.replace("( ", "(") + ")" * (ending.count("(") - ending.count(")"))
    return f"{head}{'' if head.endswith(('(', ' 0.')) else ' '}{ending}{tail}"


def _finish_lines(head: str, tail: str, indent: str, reply: str) -> str:
    """The reply's whole lines, as far as they stay in the statement's own block."""
    first, *rest = reply.partition("#")[0].split("\n")
    more = re.match(rf"(?:\n{indent}(?!return\b).*\S.*)*", "".join(f"\n{line}" for line in rest[:-1]))
    return finish(head, (more[0] if more else "") + tail, False, first)


def _first_argument(text: str) -> str:
    """Cut a reply where its argument ends. The model finishes the whole line, but we keep the parent's rest of it."""
    depth = 0
    for index, character in enumerate(text):
        depth += (character in "([{") - (character in ")]}")
        if depth < 0 or (depth == 0 and character == ","):
            return text[:index].rstrip()
    return text

"""Edits that a very small model can make: it goes on from a cut in the parent, and the rest is kept."""

import re
from collections.abc import Callable
from functools import partial
from random import Random

from upslope.envs import blocks
from upslope.rl.edits.plan import NoEdit, Plan
from upslope.rl.small.sites import Site, sites

INSTRUCTIONS = "Write a program that scores well."
WIDTH = 70  # A longer statement is continued in a new one.
OPERATORS = ["+", "-", "*", "*", "/", "**", "%"]
OPENERS = ["({} <", "({} >", "({} ==", "({} %", "abs({} -", "1 / ({} +", "np.sin({} *", "np.cos({} *", "np.exp(-{} *"]
Cut = Callable[[str, Site, Random], Plan]


def plan(parent: str, random: Random) -> Plan:
    if not (choices := sites(parent)):
        raise NoEdit("it has no assignment, `return` or condition that may change")
    site = random.choices(choices, [site.weight for site in choices])[0]
    cuts: dict[Cut, float] = {replace: 1 if site.nested else 3}
    cuts |= {term: 6, operator: 3} if site.extensible else {}
    cuts |= {insert: 0.5, lines: 0.5} if site.target else {}
    return random.choices(list(cuts), list(cuts.values()))[0](parent, site, random)


def commented(parent: str, site: Site, comment: str, random: Random) -> Plan:
    """For ideation: a new formula under a comment. Given only `x = |`, a very small model writes no formula."""
    first = f"{random.choice(['', '-'])}{random.choice(site.names or ['0'])}"
    start = f"{first} {random.choice('+-')} {random.choice([0.5, 2, 10, 50])} *"
    at, opener = parent.rfind("\n", 0, site.start) + 1, random.choice(_openers(parent, site) or [""])
    if opener.endswith(tuple("<>%-+")):  # It does not know the variables' sizes, and seldom tries a fraction.
        opener += random.choice(["", " 0."])
    head = f"{parent[:at]}{_indent(parent, site)}# {comment}\n{parent[at : site.start]}{start}{opener}"
    return _finishing(parent, site, head)


# The cuts. `|` is where the model takes over.


def replace(parent: str, site: Site, random: Random) -> Plan:
    """`x = |` or `x = a + |`"""
    return _finishing(parent, site, parent[: random.choice([site.start, *site.joints])].rstrip(" "))


def operator(parent: str, site: Site, random: Random) -> Plan:
    """`x = a + b / |`"""
    return _finishing(parent, site, f"{_through(parent, site)} {random.choice(OPERATORS)}")


def term(parent: str, site: Site, random: Random) -> Plan:
    """`x = a + b + 0.1 * |`. The coefficient is for the tuner, so the model need only choose the shape."""
    head = f"{_through(parent, site)} + {random.choice([1.0, 0.1, 0.1])} *"
    return _finishing(parent, site, head, _openers(parent, site))


def insert(parent: str, site: Site, random: Random) -> Plan:
    """A new statement after this one: `x = |`"""
    name = random.choice([site.target, *site.names[-2:]])
    return _finishing(parent, site, f"{parent[: site.end]}\n{_indent(parent, site)}{name} =")


def lines(parent: str, site: Site, random: Random) -> Plan:
    """`x = |`, and the model's next lines take the place of the next statement."""
    head, indent = parent[: site.start].rstrip(" "), _indent(parent, site)
    following = [
        other.end
        for other in sites(parent)
        if other.target and re.fullmatch(rf" *\n{indent}\w+ *= *", parent[site.end : other.start])
    ]
    apply = partial(_finish_lines, head, parent[max([site.end, *following]) :], indent)
    return Plan(parent, INSTRUCTIONS, apply, blocks.without_markers(head), stop="#", enough=lambda reply: "\n" in reply)


def _finishing(parent: str, site: Site, head: str, openers: tuple[str, ...] = ()) -> Plan:
    apply = partial(finish, head, parent[site.end :], site.nested)
    # Whatever follows an argument would be thrown away, and be trained on for nothing.
    return Plan(parent, INSTRUCTIONS, apply, blocks.without_markers(head), "\n#" + "," * site.nested, openers=openers)


def _openers(parent: str, site: Site) -> tuple[str, ...]:
    shapes = [shape for shape in OPENERS if "np." not in shape or "numpy as np" in parent]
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
    """The model goes on to finish the whole line, but the parent's own rest of it is kept."""
    depth = 0
    for index, character in enumerate(text):
        depth += (character in "([{") - (character in ")]}")
        if depth < 0 or (depth == 0 and character == ","):
            return text[:index].rstrip()
    return text

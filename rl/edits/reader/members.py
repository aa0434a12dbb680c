"""Merges methods into a class, whether a reply gives them alone or in a class that lacks the others."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property

from upslope.envs import blocks
from upslope.rl.edits.reader.lines import WORD, indented, margin, words
from upslope.rl.edits.reader.omissions import is_stub, without_omissions
from upslope.rl.edits.reader.outlines import as_class, outline, units_of
from upslope.rl.edits.reader.units import Kind, Unit, keys_of, names_of, reached
from upslope.rl.edits.reader.weaving import replaced, woven
from upslope.rl.types import NoEdit

TAKES_SELF = re.compile(r"\(\s*(?:&\s*)?(?:mut )?(?:self|cls)\b")


class Usage:
    """Which members a program still needs. They are reached through objects, so any mention of a name counts."""

    def __init__(self, parent: str, others: Sequence[Unit], entry_points: Collection[str] | None) -> None:
        self.parent, self.others, self.entry_points = parent, others, entry_points or ()

    @cached_property
    def before(self) -> Counter[str]:
        return Counter(WORD.findall(self.parent))

    @cached_property
    def after(self) -> frozenset[str]:
        return words("".join(unit.text for unit in self.others))

    @cached_property
    def attributes(self) -> set[str]:
        return {name for unit in self.others for name in re.findall(r"\.(\w+)", unit.text)}

    def needs(self, name: str, kind: Kind) -> bool:
        """A method that the parent never calls may be there for the verifier. A field that nothing reads can go."""
        if name.startswith("__") or name in ("constructor", "operator") or name in self.entry_points:
            return True
        if kind is Kind.DEFINITION:
            return name in self.after or self.before[name] <= 1
        return name in self.attributes


def wrapped(units: Sequence[Unit], old: Sequence[Unit], outside: Sequence[Unit], language: str) -> list[Unit]:
    """The units, with methods that stand alone put into the class that they belong to."""
    known = names_of([*old, *outside])
    strays = [unit for unit in units if unit.kind is Kind.DEFINITION and _may_be_method(unit, known, language)]
    if not strays:
        return list(units)
    classes = [(unit, found) for unit in old if (found := as_class(unit, language))]
    owners = defaultdict(set)
    for number, (_, found) in enumerate(classes):
        for name in names_of(unit for unit in units_of(found.body, language) if unit.kind is Kind.DEFINITION):
            owners[name].add(number)
    candidates = [owners[unit.names[0]] for unit in strays if unit.names[0] in owners]
    if not candidates:
        return list(units)
    common = set.intersection(*candidates)
    if len(common) != 1:
        raise NoEdit(f"It is not clear which class `{strays[0].names[0]}` belongs to. Write it within its class.")
    original, found = classes[common.pop()]
    methods = [unit for unit in strays if unit.names[0] in owners or language != "cpp"]
    indent = margin(blocks.lines_of(found.body))
    # The placeholder says that the class has more, so that its fields stay as well.
    body = "".join(indented(unit.lead + unit.text, indent) for unit in methods) + f"{indent}{_remark(language)}\n"
    whole = units_of(found.head + body + found.foot, language)
    moved = {id(unit) for unit in methods}
    return [*(unit for unit in units if id(unit) not in moved), *(whole or [original])]


def _remark(language: str) -> str:
    return "...  # ... the other members" if language == "python" else "// ... the other members"


def _may_be_method(unit: Unit, known: Collection[str], language: str) -> bool:
    head = unit.text.partition("{")[0] if language != "python" else unit.text.partition("):")[0]
    if language == "python":
        takes_self = bool(TAKES_SELF.search(head)) or head.lstrip().startswith("@staticmethod")
        return takes_self and not head.lstrip().startswith("class ")
    if not unit.variant.startswith("function ") or unit.names[0] in known or "::" in head.partition("(")[0][-80:]:
        return False
    return bool(TAKES_SELF.search(head)) or "Self" in head if language == "rust" else "function" not in words(head)


def with_members(unit: Unit, original: Unit, usage: Usage, language: str) -> Unit:
    """A class, with those members of the original that it leaves out and that are still needed."""
    new, old = as_class(unit, language), as_class(original, language)
    if not new or not old:
        return unit
    body = merged_members(old.body, new.body, usage, language, fields=language == "python")
    whole = units_of(new.head + body + new.foot, language) if body is not None else ()
    return whole[0]._replace(lead=unit.lead) if len(whole) == 1 else unit


def merged_members(body: str, code: str, usage: Usage, language: str, fields: bool = True) -> str | None:
    """The body of a class after a merge, or None if either does not parse. `fields` keeps the needed ones too."""
    text, partial = without_omissions(indented(code, margin(blocks.lines_of(body))), usage.parent, language)
    before, after = outline(body, language), outline(text, language)
    if not before or not after:
        return None
    old = [unit._replace(uses=words(unit.text)) for unit in before.units]
    originals = {key: unit for unit in old for key in keys_of(unit)}
    new = [originals.get(keys_of(unit)[0], unit) if is_stub(unit, usage.parent) else unit for unit in after.units]
    gone = replaced(old, new)
    left = [at for at, unit in enumerate(old) if at not in gone]
    if not partial:
        left = [at for at in left if old[at].kind is Kind.DEFINITION or (fields and old[at].names)]
        needed = words(text).union(name for at in left for name in old[at].names if usage.needs(name, old[at].kind))
        left = [left[at] for at in sorted(reached([old[at] for at in left], needed))]
        if not left and all(unit is each for unit, each in zip(new, after.units, strict=True)):
            return text
    return woven([body], new, set(range(len(old))) - set(left), language)[0]

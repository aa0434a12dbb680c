"""Fills blocks with the reply's lines, where they cannot be merged by name: within a function, or in plain text."""

import re
from collections.abc import Sequence

from upslope.envs import blocks
from upslope.rl.edits.reader import examples, members
from upslope.rl.edits.reader.choosing import PARSED, digest
from upslope.rl.edits.reader.fixed import OUTSIDE
from upslope.rl.edits.reader.lines import (
    IMPORT,
    essence,
    indent_of,
    indented,
    margin,
    marker,
    refuse_placeholders,
    without_markers,
    words,
)
from upslope.rl.edits.reader.merging import Parent
from upslope.rl.edits.reader.outlines import WITH_BRACES, as_class, defined, outline, units_of
from upslope.rl.edits.reader.units import Kind, Unit, names_of
from upslope.rl.types import NoEdit

PROSE_LANGUAGES = {"text", "markdown"}
FUNCTION = re.compile(r"^ {0,8}(?:function|def|fn|func|fun|sub|proc) (\w+)", re.MULTILINE)
CONTEXT = 8  # How many fixed lines are compared, to tell where a block begins or ends.
MOST_BLOCKS = 200
KEYWORDS = words("def fn function class for in if else while return let mut const var auto int long double void self")


def filled(parent: Parent, code: str) -> str:
    parts = blocks.split(parent.source)
    if not any(parts[::2]):
        refuse_placeholders(code, parent.source)
        code = without_markers(code)
        _refuse_lost_functions(code, parent)
        return indented(code, "") if parent.language == "python" else code
    if len(parts) // 2 > MOST_BLOCKS:
        raise NoEdit("The program has too many blocks to be rewritten. Use SEARCH/REPLACE blocks.")
    bodies, around = _bodies(parts, blocks.lines_of(code), parent)
    helpers = _helpers(around, bodies, parts, parent)
    for number, body in bodies.items():
        parts[2 * number + 1] = _fitted(body, helpers, parts[2 * number + 1], parts[2 * number], parent)
        helpers = ""
    child = "".join(parts)
    _refuse_lost_functions(child, parent)
    return child


def _refuse_lost_functions(child: str, parent: Parent) -> None:
    """In a language that cannot be merged by name, a reply with only some of the functions would delete the rest."""
    if parent.language not in PARSED and parent.language not in PROSE_LANGUAGES:
        lost = set(FUNCTION.findall(parent.source)).difference(FUNCTION.findall(child))
        if needed := lost & words(child):
            raise NoEdit(f"The reply leaves out `{min(needed)}`, which is still used. Write the whole block.")


def _bodies(parts: list[str], lines: list[str], parent: Parent) -> tuple[dict[int, str], list[str]]:
    """The new text of each block that the reply gives, by the block's number, and the reply's other lines."""
    count = len(parts) // 2
    marks = [(at, kind) for at, line in enumerate(lines) if (kind := marker(line))]
    kinds = [kind for _, kind in marks]
    if kinds == ["START", "END"] * count:
        spans = [range(start + 1, end) for (start, _), (end, _) in zip(marks[::2], marks[1::2], strict=True)]
    elif count == 1 and kinds in ([], ["START"], ["END"]):
        where = {kind: at for at, kind in marks}
        start = where["START"] + 1 if "START" in where else _after(parts[0], lines, 0) or 0
        end = where["END"] if "END" in where else _before(parts, 1, lines, start)
        spans = [range(start, len(lines) if end is None else end)]
    else:
        lines = [line for line in lines if not marker(line)]
        spans = _spans_by_context(parts, lines) if count > 1 else []
        if not spans:
            return {_block_named(parts, "".join(lines), kinds.count("START"), parent.language): "".join(lines)}, []
    if parent.language in PARSED:
        _refuse_changed_surroundings(parts, lines, spans)
    inside = {at for span in spans for at in span}
    around = [line for at, line in enumerate(lines) if at not in inside and not marker(line)]
    return {number: "".join(lines[span.start : span.stop]) for number, span in enumerate(spans)}, around


def _refuse_changed_surroundings(parts: list[str], lines: list[str], spans: list[range]) -> None:
    """The function or class around a block gives it its values and uses its results, so it must be as it was."""
    allowed = {key for part in parts[::2] for key in _keys(part)} | {"", "..."}
    inside = {at for span in spans for at in span}
    for span in spans:
        for way in (range(span.start - 1, -1, -1), range(span.stop, len(lines))) if margin(lines[span.start :]) else ():
            for at in way:
                line, key = lines[at], essence(lines[at])
                is_outermost = bool(key) and not indent_of(line)
                if at in inside or (is_outermost and way.step > 0):
                    break
                if key not in allowed and not marker(line) and not IMPORT.match(line):
                    raise NoEdit(f"{OUTSIDE} The new code depends on `{line.strip()[:80]}`.")
                if is_outermost:
                    break


def _spans_by_context(parts: list[str], lines: list[str]) -> list[range]:
    spans, at = [], 0
    for number in range(1, len(parts), 2):
        start = _after(parts[number - 1], lines, at)
        if start is None and (number > 1 or _keys(parts[0])):
            return []
        end = _before(parts, number, lines, start or 0)
        if end is None and (number < len(parts) - 2 or _keys(parts[-1])):
            return []
        spans.append(range(start or 0, at := len(lines) if end is None else end))
    return spans


def _block_named(parts: list[str], code: str, given: int, language: str) -> int:
    names = defined(code, language)
    homes = [number for number, block in enumerate(parts[1::2]) if names & defined(block, language)]
    if len(homes) != 1 or given > 1:
        raise NoEdit(
            f"The program has {len(parts) // 2} blocks, and the reply has {max(given, 1)}. "
            "Write each block once, between its markers."
        )
    return homes[0]


def _keys(part: str) -> list[str]:
    return [key for line in blocks.lines_of(part) if not marker(line) and (key := essence(line))]


def _agreement(lines: Sequence[str], at: int, step: int, keys: Sequence[str]) -> int:
    """How many of the keys the reply has in a row, going from one of its lines in one direction."""
    count = 0
    for number in range(at, max(min(at + 4 * CONTEXT * step, len(lines)), -1), step):
        if key := essence(lines[number]):
            if count == len(keys) or key != keys[count]:
                break
            count += 1
    return count


def _is_telling(keys: Sequence[str]) -> bool:
    """A closing brace alone is no evidence that fixed code was repeated."""
    return any(map(words, keys))


def _after(part: str, lines: list[str], start: int) -> int | None:
    """The position after the reply's copy of the fixed lines that come before a block."""
    keys = _keys(part)[::-1][:CONTEXT]
    best, found = 0, None
    for at in range(start, len(lines)) if keys else ():
        if essence(lines[at]) == keys[0] and (count := _agreement(lines, at, -1, keys)) > best:
            best, found = count, at + 1
    return found if _is_telling(keys[:best]) else None


def _before(parts: list[str], number: int, lines: list[str], start: int) -> int | None:
    """The position of the reply's copy of the fixed lines that come after a block."""
    keys = _keys(parts[number + 1])[:CONTEXT]
    old = blocks.lines_of(parts[number])
    is_outdented = len(margin(blocks.lines_of(parts[number + 1]))) < len(margin(old))
    depth, open_braces = len(margin(lines[start:])), 0
    best, found = 0, None
    for at in range(start, len(lines)) if keys else ():
        key = essence(lines[at])
        if key == keys[0]:
            is_outside = len(indent_of(lines[at])) < depth if is_outdented else len(indent_of(lines[at])) <= depth
            if key.startswith("}") and is_outdented:
                is_outside = open_braces == 0
            if is_outside and (count := _agreement(lines, at, 1, keys)) > best:
                best, found = count, at
        open_braces += key.count("{") - key.count("}")
    return found


def _helpers(around: list[str], bodies: dict[int, str], parts: list[str], parent: Parent) -> str:
    """What the new lines need of the code that the reply has around them. It must move into the block."""
    language, fixed = parent.language, {key for part in parts[::2] for key in _keys(part)}
    needed = words("".join(bodies.values()))
    fresh = [line for line in around if essence(line) and essence(line) not in fixed]
    if not fresh or language in PROSE_LANGUAGES:
        return ""
    filler = "pass\n" if language == "python" else ""
    nested = filler and any(margin(blocks.lines_of(block)) for block in parts[1::2])
    units = _top_level("".join(around), language) if nested else list(units_of("".join(around), language))
    program = units_of(parent.source, language)
    known = names_of(program)
    units = examples.without_examples(units, program, needed) if units else []
    moved = [unit for unit in units if unit.kind is not Kind.IMPORT and needed.intersection(unit.names) - known]
    moved_lines = {line for unit in moved for line in blocks.lines_of(unit.text)}
    for line in fresh:
        # Imports of Python are added where they are needed, once the child is whole.
        if line in moved_lines or (language == "python" and IMPORT.match(line)):
            continue
        declared = words(line if "=" not in line or line.lstrip().startswith("def ") else line.partition("=")[0])
        if IMPORT.match(line) or (declared & needed - KEYWORDS and _declares(line)):
            raise NoEdit(f"{OUTSIDE} The new code depends on `{line.strip()[:80]}`.")
    if moved and (language != "python" or any(defined(block, language) for block in parts[1::2] if nested)):
        raise NoEdit(f"{OUTSIDE} `{moved[0].names[0]}` must be written between them.")
    return "".join(unit.text for unit in moved)


def _declares(line: str) -> bool:
    text = essence(line)
    return "=" in text.partition("(")[0] or text.endswith((":", "{")) or (text.endswith(";") and "(" not in text)


def _top_level(code: str, language: str) -> list[Unit]:
    """The units that parse by themselves. The one that the block was cut out of may not."""
    chunks = [""]
    for line in blocks.lines_of(code):
        is_decorated = chunks[-1].startswith("@") and "\ndef " not in chunks[-1]
        if (line[:1].isidentifier() or line.startswith("@")) and not is_decorated:
            chunks.append("")
        chunks[-1] += line
    return [unit for chunk in chunks for unit in units_of(chunk, language)]


def _fitted(body: str, helpers: str, block: str, before: str, parent: Parent) -> str:
    language = parent.language
    old = blocks.lines_of(block)
    indent = margin(old) if any(map(essence, old)) else indent_of(blocks.lines_of(before)[-1])
    if language not in PROSE_LANGUAGES:
        body = indented(helpers, indent) + indented(_without_fixed_definitions(body, block, parent), indent)
    if language in WITH_BRACES and outline(block, language) and not outline(body, language):
        refuse_placeholders(body, parent.source)
        if body.count("{") != body.count("}"):
            raise NoEdit("The braces of the new block do not balance. Write only the code between the markers.")
    if _holds_only_definitions(block, language) and defined(body, language):
        others = [unit._replace(text=body) for unit in units_of(block, language)[:1]]
        others += [others[0]._replace(text=part) for part in blocks.split(parent.source) if part != block]
        usage = members.Usage(parent.source, others, parent.entry_points)
        body = members.merged_members(block, body, usage, language) or body
    refuse_placeholders(body, parent.source)
    return body


def _without_fixed_definitions(body: str, block: str, parent: Parent) -> str:
    """A reply may give the class around a block of methods, and fixed methods beside the new ones."""
    language = parent.language
    own, outer = defined(block, language), defined(parent.source, language)
    units = units_of(indented(body, ""), language)
    classes = [found for unit in units if outer.intersection(unit.names) - own and (found := as_class(unit, language))]
    if own and len(classes) == len(units) == 1:
        body = classes[0].body
        units = units_of(body, language)
    fixed_text = "".join(blocks.split(parent.source)[::2])
    heads = {line.partition("(")[0].strip() for line in fixed_text.split("\n")}
    shadows = [
        unit
        for unit in units
        if unit.kind is Kind.DEFINITION
        and own.isdisjoint(unit.names)
        and (outer.intersection(unit.names) or unit.text.partition("(")[0].strip() in heads)
    ]
    known = digest(fixed_text) if shadows else ""
    for unit in shadows:
        if len(shadows) > MOST_BLOCKS or digest(unit.text) not in known:
            raise NoEdit(f"The edit changes `{unit.names[0]}` outside the EVOLVE-BLOCK markers.")
    return "".join(unit.lead + unit.text for unit in units if unit not in shadows) if shadows else body


def _holds_only_definitions(block: str, language: str) -> bool:
    units = units_of(block, language)
    return bool(defined(block, language)) and all(unit.kind is not Kind.STATEMENT for unit in units)

"""Adds to Python code the imports that it plainly needs and lacks."""

import ast
from collections.abc import Iterable, Iterator, Mapping

from upslope.envs import blocks
from upslope.rl.edits.reader import python_units
from upslope.rl.edits.reader.lines import indent_of, margin, words
from upslope.rl.edits.reader.outlines import outline, units_of
from upslope.rl.edits.reader.units import Kind

MODULES = (
    "bisect cmath collections copy functools heapq itertools math numpy operator random re scipy statistics sys time"
)
MEMBERS = {
    "math": "ceil cos exp floor hypot inf log log10 log1p log2 pi sin sqrt tan tanh",
    "collections": "Counter OrderedDict defaultdict deque namedtuple",
    "itertools": "combinations permutations",
    "functools": "lru_cache reduce",
    "heapq": "heapify heappop heappush",
    "dataclasses": "dataclass",
    "typing": "Any Callable Dict List Optional Set Tuple Union",
}
USUAL = {name: f"import {name}" for name in MODULES.split()} | {"np": "import numpy as np"}
USUAL |= {name: f"from {module} import {name}" for module, names in MEMBERS.items() for name in names.split()}


def stated(code: str) -> dict[str, str]:
    """For each name that some code imports at its top level, a statement that imports just that."""
    found = {}
    for line in blocks.lines_of(code):
        tree = python_units.parse(line) if line.startswith(("import ", "from ")) else None
        for node in tree.body if tree else ():
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in list(node.names):
                    node.names = [alias]
                    found[alias.asname or alias.name.partition(".")[0]] = ast.unparse(node)
    return found


def with_imports(child: str, written: str, offered: Mapping[str, str]) -> str:
    """`written` is the model's own code, and `offered` are imports that it gave but that found no place."""
    known = USUAL | dict(offered) if offered else USUAL
    names = {name for name in words(written) & known.keys() if f"\n{known[name]}\n" not in f"\n{child}"}
    if not names:
        return child
    parts = blocks.split(child)
    # Blocks at the top level were outlined for the merge, so this seldom parses much anew.
    outlines = [outline(part, "python") for part in parts]
    whole = all(outlines) and not any(margin(blocks.lines_of(part)) for part in parts)
    units = [unit for part in (parts if whole else [child]) for unit in units_of(part, "python")]
    bound = {name for unit in units for name in unit.names}
    bound |= {name for unit in units if "global " in unit.text for name in unit.writes if f"{name} =" in unit.text}
    missing = names & {name for unit in units for name in unit.uses} - bound
    if "*" in bound:  # An import of everything may have defined any of them.
        missing &= offered.keys()
    for at in range(1, len(parts), 2):
        if needed := missing & words(parts[at]):
            parts[at] = _imported(parts[at], {name: known[name] for name in needed}, parts[at - 1])
    return "".join(parts)


def _imported(block: str, statements: Mapping[str, str], before: str) -> str:
    lines = blocks.lines_of(block)
    indent = margin(lines)
    if indent and _is_class_body(before, indent):
        places = dict(_method_starts(block, statements))
    else:
        places = {_after_preamble(block): (indent, list(statements))}
    for at, (indent, names) in sorted(places.items(), reverse=True):
        added = "".join(sorted(f"{indent}{statements[name]}\n" for name in names))
        spaced = not indent and "".join(lines[at : at + 1]).startswith(("def ", "class ", "@"))
        lines.insert(at, added + "\n\n" * spaced)
    return "".join(lines)


def _after_preamble(block: str) -> int:
    """The line after those that must stay first: a shebang, a docstring and imports from `__future__`."""
    count = 0
    for unit in units_of(block, "python"):
        is_docstring = unit.kind is Kind.STATEMENT and unit.text.startswith(('"', "'"))
        if not is_docstring and not unit.text.startswith("from __future__"):
            break
        count += (unit.lead + unit.text).count("\n")
    return count or int(block.startswith("#!"))


def _is_class_body(before: str, indent: str) -> bool:
    for line in reversed(blocks.lines_of(before)):
        if line.strip()[:1] not in ("", "#", ")") and len(indent_of(line)) < len(indent):
            return line.lstrip().startswith("class ")
    return False


def _method_starts(block: str, names: Iterable[str]) -> Iterator[tuple[int, tuple[str, list[str]]]]:
    """Methods cannot see what the body of their class imports, so each one imports for itself."""
    lines, tree = blocks.lines_of(block), python_units.parse("class C:\n" + block)
    for node in getattr(tree.body[0], "body", ()) if tree else ():
        if isinstance(node, python_units.FUNCTIONS) and node.body[0].lineno > node.lineno:
            first = node.body[1] if ast.get_docstring(node) and len(node.body) > 1 else node.body[0]
            at = python_units.first_line(first) - 2
            yield at, (indent_of(lines[at]), sorted(python_units.survey([node])[0].used.intersection(names)))

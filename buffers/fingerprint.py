"""A digest of what a program does, blind to its comments and layout."""

import ast
import hashlib
import re

from upslope.envs import blocks

CHANCE = {"random", "secrets", "uuid", "time", "datetime", "urandom"}
DATA_LINE = re.compile(r"START = [-\d\[\]., e+]*  #.*\n")  # Always written alike, and slow to parse.


def fingerprint(source: str) -> bytes:
    data = found[0] if (found := DATA_LINE.match(source)) else ""
    text = data + _canonical(source[len(data) :])
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=16).digest()


def is_deterministic(source: str) -> bool:
    """Whether a program does without random numbers and clocks. An import that is never used does not count."""
    if not any(word in source for word in CHANCE) or "START = moved(START, seed=" in source:  # A move is seeded.
        return True
    try:
        nodes = list(ast.walk(blocks.parse(source)))
    except (SyntaxError, ValueError, RecursionError):  # Another language.
        return not re.search(r"\b(rand|random|random_device|time|clock)\b", source)
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    drawn = CHANCE | {
        alias.asname or alias.name
        for node in imports
        for alias in node.names
        if CHANCE & set(f"{getattr(node, 'module', '')}.{alias.name}".split("."))
    }
    modules = {(alias.asname or alias.name) for node in imports for alias in node.names}
    names = {node.id for node in nodes if isinstance(node, ast.Name)} & modules
    return not (names & drawn or any(getattr(node, "attr", "") in ("random", "urandom") for node in nodes))


def _canonical(source: str) -> str:
    try:
        tree = blocks.parse(source)
        if "__doc__" not in source:
            _drop_bare_strings(tree)
        return ast.unparse(tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return "".join(f"\n{line.rstrip()}" for line in source.split("\n") if line.strip())


def _drop_bare_strings(node: ast.AST) -> None:
    """Docstrings are comments too."""
    for name in ("body", "orelse", "finalbody", "handlers", "cases"):
        if isinstance(statements := getattr(node, name, None), list):
            statements[:] = [statement for statement in statements if not _is_bare_string(statement)]
            for statement in statements:
                _drop_bare_strings(statement)


def _is_bare_string(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)

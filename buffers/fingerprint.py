"""A digest of what a program does, blind to its comments and layout."""

import ast
import hashlib
import warnings


def fingerprint(source: str) -> bytes:
    return hashlib.blake2b(_canonical(source).encode(errors="replace"), digest_size=16).digest()


def _canonical(source: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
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

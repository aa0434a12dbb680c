"""A digest of what a program does, blind to its comments and layout."""

import ast
import hashlib
import re
from functools import cache
from pathlib import PurePath
from typing import Any

from upslope.envs import blocks, fileset
from upslope.envs.program import is_variation
from upslope.envs.task import Task

CLOCKS_AND_ENTROPY = {"secrets", "uuid", "time", "timeit", "datetime", "urandom", "SystemRandom", "getpid"}
SOURCES_OF_CHANCE = CLOCKS_AND_ENTROPY | {"random"}
OTHER_CLOCKS = re.compile(r"\b(time|clock|clock_gettime|gettimeofday|now)\(|\b(chrono|random_device)\b")
# A long list of numbers to start from is slow to parse, and we always write it the same way, so it is taken as it is.
DATA_LINE = re.compile(r"START = [-\d\[\]., e+]*  #.*\n")
# In these languages, a space matters only where two tokens would otherwise join.
FREE_FORM = {"C", "C++", "CUDA", "C#", "Java", "Rust", "Zig"}
DIRECTIVE = re.compile(r"//go:|//export|!\$|\{-#|#!")  # Comments that a compiler reads.


def fingerprint(source: str, suffix: str = ".py") -> bytes:
    data = found[0] if (found := DATA_LINE.match(source)) else ""
    text = data + _canonical(source[len(data) :]) if suffix == ".py" else _without_comments(source, suffix)
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=16).digest()


def fingerprint_of(task: Task, source: str) -> bytes:
    """For a repository, this covers the files that now do something else than the original's."""
    if not task.files:
        return fingerprint(source, task.suffix)
    try:
        changed = fileset.changed_files(task, source)
    except ValueError:  # The verifier will refuse it.
        return fingerprint(source, ".txt")
    digests = {path: fingerprint(text, PurePath(path).suffix) for path, text in changed.items()}
    differing = [
        each for each in digests.items() if each[1] != fingerprint(task.files[each[0]], PurePath(each[0]).suffix)
    ]
    return hashlib.blake2b(repr(differing).encode(), digest_size=16).digest()


def is_deterministic(source: str) -> bool:
    """Whether a program does without random numbers and clocks."""
    return is_variation(source) or not _uses(source, SOURCES_OF_CHANCE)


def may_vary(source: str) -> bool:
    """Whether a program reads a clock, or draws random numbers that the sandbox cannot seed."""
    return _uses(source, CLOCKS_AND_ENTROPY)


def _uses(source: str, words: set[str]) -> bool:
    """Whether a program uses a module or a function with one of these names. An unused import does not count."""
    if not any(word in source for word in (*words, "rand", "clock", "chrono", "now(")):
        return False
    try:
        nodes = list(ast.walk(blocks.parse(source)))
    except (SyntaxError, ValueError, RecursionError):  # It is not in Python, so we can only search its text.
        return bool(OTHER_CLOCKS.search(source) or ("random" in words and re.search(r"\b(rand|random)\b", source)))
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    drawn = {
        alias.asname or alias.name
        for node in imports
        for alias in node.names
        if words & set(f"{getattr(node, 'module', '')}.{alias.name}".split("."))
    }
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    functions = words & {"random", "urandom", "SystemRandom", "getpid"}
    return bool(names & drawn) or any(getattr(node, "attr", "") in functions for node in nodes)


def _without_comments(source: str, suffix: str) -> str:
    """The text of a program in another language than Python, without its comments and with its layout made uniform."""
    from pygments.token import Comment, String, Text

    if not (lexer := _lexer(suffix)):
        return _without_blank_lines(source)
    parts, gap = [" "], ""
    for kind, text in lexer.get_tokens(source):
        is_remark = kind is String.Doc or (kind in Comment and kind not in (Comment.Preproc, Comment.PreprocFile))
        if is_remark and not DIRECTIVE.match(text):
            gap += "\n" if "\n" in text else " "
        elif kind in Text and text.isspace():
            gap += text
        elif text:
            parts += [_layout(gap, parts[-1][-1], text[0], lexer.name in FREE_FORM), text]
            gap = ""
    return "".join(parts[2:])


def _layout(gap: str, before: str, after: str, free_form: bool) -> str:
    """Reduce the space between two tokens to the part that matters to a compiler."""
    if not free_form:
        return gap[gap.rfind("\n") :] if "\n" in gap else gap[:1]
    would_join = re.fullmatch(r"""[\w"'.]{2}|[^\w\s(){}\[\],;]{2}""", before + after)
    return " " if gap and would_join else ""


@cache
def _lexer(suffix: str) -> Any:
    from pygments.lexers import find_lexer_class_for_filename

    lexer = find_lexer_class_for_filename(f"program{suffix}")
    return lexer() if lexer and suffix.lower() not in (".txt", ".md") else None


def _without_blank_lines(source: str) -> str:
    return "".join(f"\n{line.rstrip()}" for line in source.split("\n") if line.strip())


def _canonical(source: str) -> str:
    try:
        tree = blocks.parse(source)
        if "__doc__" not in source:
            _drop_bare_strings(tree)
        return ast.unparse(tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return _without_blank_lines(source)


def _drop_bare_strings(node: ast.AST) -> None:
    """Docstrings are comments too."""
    for name in ("body", "orelse", "finalbody", "handlers", "cases"):
        if isinstance(statements := getattr(node, name, None), list):
            statements[:] = [statement for statement in statements if not _is_bare_string(statement)]
            for statement in statements:
                _drop_bare_strings(statement)


def _is_bare_string(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)

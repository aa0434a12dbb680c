"""Gives the units of code in whichever language it is written."""

from functools import lru_cache

from upslope.rl.edits.reader import brace_units, python_units
from upslope.rl.edits.reader.units import Class, Kind, Outline, Unit

SHORT = 10_000
ALIASES = {"py": "python", "python3": "python", "c++": "cpp", "cc": "cpp", "cxx": "cpp", "rs": "rust"}
ALIASES |= {"js": "javascript", "mjs": "javascript", "node": "javascript", "ts": "typescript", "jl": "julia"}
ALIASES |= {"txt": "text", "plaintext": "text", "plain": "text", "md": "markdown", "bash": "sh", "shell": "sh"}
WITH_BRACES = {"c", "cpp", "h", "hpp", "cu", "cuda", "cs", "java", "rust", *brace_units.SCRIPTS}


def canonical(language: str) -> str:
    return ALIASES.get(language.lower(), language.lower())


def outline(source: str, language: str) -> Outline | None:
    """None if the code does not parse, or if its language is one that is only edited as lines."""
    return (_of_short if len(source) < SHORT else _of_long)(source, language)


def _outline(source: str, language: str) -> Outline | None:
    if language == "python":
        return python_units.outline(source)
    return brace_units.outline(source, language) if language in WITH_BRACES else None


# A parent is read for each of its children. The outline of a long one is large, so few of those are kept.
_of_short, _of_long = lru_cache(maxsize=256)(_outline), lru_cache(maxsize=6)(_outline)


def units_of(source: str, language: str) -> tuple[Unit, ...]:
    found = outline(source, language)
    return found.units if found else ()


def defined(source: str, language: str) -> set[str]:
    """The names of the functions, classes and types."""
    return {name for unit in units_of(source, language) if unit.kind is Kind.DEFINITION for name in unit.names}


def as_class(unit: Unit, language: str) -> Class | None:
    if unit.kind is not Kind.DEFINITION:
        return None
    return python_units.as_class(unit) if language == "python" else brace_units.as_class(unit)

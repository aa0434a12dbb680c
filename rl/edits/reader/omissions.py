"""Handles the placeholders that do no harm: those that stand for whole functions, which are simply kept."""

from upslope.envs import blocks
from upslope.rl.edits.reader.lines import essence, indent_of, margin, placeholders
from upslope.rl.edits.reader.units import Unit


def without_omissions(code: str, parent: str, language: str) -> tuple[str, bool]:
    """The code without the placeholders between its units, and whether it had any. The others are made to parse."""
    found = set(placeholders(code, parent))
    if not found:
        return code, False
    lines = blocks.lines_of(code)
    outermost = following = margin(line for line in lines if line not in found)
    kept, partial = [], False
    for line in reversed(lines):
        indent = indent_of(line)
        if line not in found:
            kept.append(line)
            following = indent if essence(line) and not line.lstrip().startswith("}") else following
            following = indent + " " if line.lstrip().startswith("}") else following
        elif len(indent) <= len(outermost) and following == outermost:
            partial = True
        else:
            remark = line.strip()
            if language == "python":
                kept.append(f"{indent}...  {remark}\n" if remark.startswith("#") else line)
            else:
                kept.append(f"{indent}// ...\n")
    return "".join(reversed(kept)), partial


def is_stub(unit: Unit, parent: str) -> bool:
    """Whether a definition is only a head and a placeholder, with at most a docstring or a closing brace."""
    lines = [line for line in blocks.lines_of(unit.text) if line.strip()]
    if len(lines) == 1:
        return essence(lines[0]).endswith((":...", "{...}")) or "{ /* ... */ }" in lines[0]
    found = set(placeholders(unit.text, parent))
    if not found:
        return False
    head, _, rest = "".join(line for line in lines if line not in found).partition('"""')
    code = [text for line in (head + rest.partition('"""')[2]).split("\n") if (text := essence(line))]
    return len([text for text in code if text not in ("{", "}", "};", "pass") and not text.startswith("@")]) == 1

"""The four stages from a word to a program: properties, observation, design, code.

A capable model answers in JSON and writes the whole block. A small one finishes a sentence that is begun for it, and
then a single formula, under its idea as a comment.
"""

import builtins
import json
import re
import symtable
from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from typing import NamedTuple

from upslope.buffers.records import Prompt
from upslope.envs import blocks
from upslope.envs.task import Task
from upslope.rl.edits import rewrite
from upslope.rl.edits.plan import NoEdit, Plan, without_reasoning
from upslope.rl.small import line
from upslope.rl.small.sites import sites

CODE_TEMPERATURE = 0.5
TEXT_CHARS = 3000


class Question(NamedTuple):
    prompt: Prompt
    read: Callable[[str, bool], str]  # From a reply, and whether it was cut off. Raises NoEdit with the reason.
    stop: str = ""
    temperature: float | None = None


def properties(word: str, small: bool) -> Question:
    ask = f'What is characteristic of "{word}"? Think of its shape, its parts, and how it behaves over time.'
    return (
        _sentence(ask, f'"{word}" brings to mind') if small else _json(ask, "properties", "three or four short phrases")
    )


def observation(task: Task, word: str, found: str, small: bool) -> Question:
    ask = f'{_problem(task)}\n\nA thought about "{word}": {found}\n\nCarry that over to the problem, as a mechanism.'
    if small:
        return _sentence(ask, "In the same way, the program could")
    return _json(f"{ask} Leave the word itself behind.", "observation", "one sentence on what an algorithm could do")


def design(task: Task, observations: Sequence[str], small: bool) -> Question:
    listed = "".join(f"\n- {each}" for each in observations)
    ask = (
        f"Combine these thoughts into one new method, in which each plays a part:{listed}"
        if listed
        else "Think of a new method."
    )
    if small:
        return _sentence(f"{_problem(task)}\n\n{ask}", "The method is to")
    wanted = "what it keeps track of, and exactly how it makes each decision, without randomness"
    return _json(f"{_problem(task)}\n\n{ask}", "design", wanted)


def formula(task: Task, idea: str, random: Random) -> Question:
    formulas = [site for site in sites(task.seed) if not site.nested]
    site = random.choice([site for site in formulas if site.weight == max(each.weight for each in formulas)])
    plan = line.commented(task.seed, site, "".join(filter(str.isprintable, idea)).replace("EVOLVE-BLOCK", ""), random)

    def read(reply: str, truncated: bool) -> str:
        source = _program(task, plan, reply, truncated)
        if unknown := sorted(_undefined(source) - _undefined(task.seed)):
            raise NoEdit(f"It uses {', '.join(unknown)}, which the function does not have.")
        return source

    # The function alone, so that the names in sight are the ones that it has.
    function = (plan.lead or "")[(plan.lead or "").rfind("\ndef ") + 1 :]
    ask = f"{_problem(task)}\n\nWrite a formula that follows its comment."
    return Question(Prompt(ask, f"```python\n{function}"), read, plan.stop, CODE_TEMPERATURE)


def block(task: Task, idea: str, random: Random) -> Question:
    plan = rewrite.plan(task.seed, random)
    shown = f"This program shows the interface:\n```{task.spec.language}\n{task.seed}```\n\n" if task.seed else ""
    what = (
        "the code between EVOLVE-BLOCK-START and EVOLVE-BLOCK-END"
        if blocks.split(task.seed)[0]
        else "the whole program"
    )
    ask = f"Implement this design:\n{idea}\n\nWrite {what} anew, in one fenced code block."
    return Question(
        Prompt(f"{_problem(task)}\n\n{shown}{ask}"), partial(_program, task, plan), temperature=CODE_TEMPERATURE
    )


def again(question: Question, reply: str, error: str) -> Question:
    remark = f"\n\nYour last answer was:\n{without_reasoning(reply).strip()[:TEXT_CHARS]}\n\nIt cannot be used: {error}"
    return question._replace(prompt=question.prompt._replace(user=question.prompt.user + remark))


def _problem(task: Task) -> str:
    return task.fill(task.spec.statement)


def _sentence(ask: str, beginning: str) -> Question:
    def read(reply: str, truncated: bool) -> str:
        if not re.search(r"\w", ending := re.split(r"[.\n]", reply)[0]):
            raise NoEdit("The reply is empty.")
        return " ".join(f"{beginning}{ending}.".split())

    return Question(Prompt(ask, beginning), read, ".\n")


def _json(ask: str, key: str, wanted: str) -> Question:
    def read(reply: str, truncated: bool) -> str:
        answer = without_reasoning(reply)
        try:
            table, _ = json.JSONDecoder(strict=False).raw_decode(answer, answer.index("{"))
        except (ValueError, RecursionError):
            raise NoEdit(f"The reply {'was cut off, and ' * truncated}holds no valid JSON object.") from None
        if not (value := {name.lower(): item for name, item in table.items()}.get(key)):
            raise NoEdit(f'The JSON object has nothing under "{key}".')
        if str(value).strip("<> ") == wanted:
            raise NoEdit("The JSON object only repeats the example.")
        return (value if isinstance(value, str) else json.dumps(value))[:TEXT_CHARS].encode(errors="replace").decode()

    return Question(Prompt(f'{ask}\n\nAnswer with one JSON object and nothing else: {{"{key}": "<{wanted}>"}}'), read)


def _program(task: Task, plan: Plan, reply: str, truncated: bool) -> str:
    source = plan.child(reply, truncated)
    if task.is_python and (fault := blocks.syntax_fault(source)):
        raise NoEdit(f"It is not valid Python: {fault}.")
    return source


def _undefined(source: str) -> set[str]:
    module = symtable.symtable(source, "program.py", "exec")
    defined = {symbol.get_name() for symbol in module.get_symbols() if symbol.is_local()} | set(dir(builtins))
    used = (
        symbol.get_name() for table in module.get_children() for symbol in table.get_symbols() if symbol.is_global()
    )
    return set(used) - defined

"""The four questions that lead from a word to a program: properties, observation, design and code."""

import json
from collections.abc import Sequence
from functools import partial
from random import Random

from upslope.buffers.records import Attempt, Prompt
from upslope.envs import blocks
from upslope.envs.program import Program
from upslope.envs.task import Task
from upslope.rl.edits import rewrite
from upslope.rl.edits.applying import child_source
from upslope.rl.edits.reader.reasoning import without_reasoning
from upslope.rl.types import Edit, NoEdit, Question, Reply

CODE_TEMPERATURE = 0.5
TEXT_CHARS = 3000


class Waypoints:
    """For a capable model, which answers in JSON and then writes the whole block."""

    def __init__(self, task: Task, seed: Attempt) -> None:
        self.task, self.seed = task, seed

    def properties(self, word: str) -> Question:
        return self._json(self.ask_for_properties(word), "properties", "three or four short phrases")

    def observation(self, word: str, properties: str) -> Question:
        ask = f"{self.ask_for_observation(word, properties)} Leave the word itself behind."
        return self._json(ask, "observation", "one sentence on what an algorithm could do")

    def design(self, observations: Sequence[str]) -> Question:
        wanted = "what it keeps track of, and exactly how it makes each decision, without randomness"
        return self._json(self.ask_for_design(observations), "design", wanted)

    def code(self, design: str, random: Random) -> Question:
        task = self.task
        shown = f"This program shows the interface:\n```{task.spec.language}\n{task.seed}```\n\n" if task.seed else ""
        has_block = bool(blocks.split(task.seed)[0])
        what = "the code between EVOLVE-BLOCK-START and EVOLVE-BLOCK-END" if has_block else "the whole program"
        ask = f"Implement this design:\n{design}\n\nWrite {what} anew, in one fenced code block."
        read = partial(self.read_program, rewrite.edit(task, self.seed, random))
        return Question(self.seed, Prompt(f"{task.statement}\n\n{shown}{ask}"), read, temperature=CODE_TEMPERATURE)

    def ask_for_properties(self, word: str) -> str:
        return f'What is characteristic of "{word}"? Think of its shape, its parts, and how it behaves over time.'

    def ask_for_observation(self, word: str, properties: str) -> str:
        thought = f'A thought about "{word}": {properties}'
        return f"{self.task.statement}\n\n{thought}\n\nCarry that over to the problem, as a mechanism."

    def ask_for_design(self, observations: Sequence[str]) -> str:
        listed = "".join(f"\n- {each}" for each in observations)
        ask = f"Combine these thoughts into one new method, in which each plays a part:{listed}"
        return f"{self.task.statement}\n\n{ask if observations else 'Think of a new method.'}"

    def read_program(self, edit: Edit, reply: Reply, random: Random) -> str:
        source = child_source(edit, Program(self.task.seed), reply, random)
        if self.task.is_python and (fault := blocks.syntax_fault(source)):
            raise NoEdit(f"It is not valid Python: {fault}.")
        return source

    def _json(self, ask: str, key: str, wanted: str) -> Question:
        def read(reply: Reply, random: Random) -> str:
            answer = without_reasoning(reply.text)
            try:
                table, _ = json.JSONDecoder(strict=False).raw_decode(answer, answer.index("{"))
            except (ValueError, RecursionError):
                cut_off = "was cut off, and " if reply.truncated else ""
                raise NoEdit(f"The reply {cut_off}holds no valid JSON object.") from None
            if not (value := {name.lower(): item for name, item in table.items()}.get(key)):
                raise NoEdit(f'The JSON object has nothing under "{key}".')
            if str(value).strip("<> ") == wanted:
                raise NoEdit("The JSON object only repeats the example.")
            text = value if isinstance(value, str) else json.dumps(value)
            return text[:TEXT_CHARS].encode(errors="replace").decode()

        form = f'Answer with one JSON object and nothing else: {{"{key}": "<{wanted}>"}}'
        return Question(self.seed, Prompt(f"{ask}\n\n{form}"), read)

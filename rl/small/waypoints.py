"""Ideation for a small model. It finishes sentences that are begun for it, and then one formula under its idea."""

import builtins
import re
import symtable
from collections.abc import Sequence
from random import Random

from upslope.buffers.records import Prompt
from upslope.rl.ideation.waypoints import CODE_TEMPERATURE, Waypoints
from upslope.rl.small import line
from upslope.rl.small.sites import sites
from upslope.rl.types import NoEdit, Question, Reply


class SentenceWaypoints(Waypoints):
    def properties(self, word: str) -> Question:
        return self._sentence(self.ask_for_properties(word), f'"{word}" brings to mind')

    def observation(self, word: str, properties: str) -> Question:
        return self._sentence(self.ask_for_observation(word, properties), "In the same way, the program could")

    def design(self, observations: Sequence[str]) -> Question:
        return self._sentence(self.ask_for_design(observations), "The method is to")

    def code(self, design: str, random: Random) -> Question:
        seed = self.task.seed
        formulas = [site for site in sites(seed, self.task.spec.formulas) if not site.nested]
        site = random.choice([site for site in formulas if site.weight == max(each.weight for each in formulas)])
        comment = "".join(filter(str.isprintable, design)).replace("EVOLVE-BLOCK", "")
        edit = line.commented(seed, site, comment, random)

        def read(reply: Reply, random: Random) -> str:
            source = self.read_program(edit, reply, random)
            if unknown := sorted(_undefined(source) - _undefined(seed)):
                raise NoEdit(f"It uses {', '.join(unknown)}, which the function does not have.")
            return source

        # The model sees the function alone, so that the names in sight are the ones that it may use.
        function = edit.prefill[edit.prefill.rfind("\ndef ") + 1 :]
        prompt = Prompt(f"{self.task.statement}\n\nWrite a formula that follows its comment.", f"```python\n{function}")
        return Question(self.seed, prompt, read, edit.stop, temperature=CODE_TEMPERATURE)

    def _sentence(self, ask: str, beginning: str) -> Question:
        def read(reply: Reply, random: Random) -> str:
            if not re.search(r"\w", ending := re.split(r"[.\n]", reply.text)[0]):
                raise NoEdit("The reply is empty.")
            return " ".join(f"{beginning}{ending}.".split())

        return Question(self.seed, Prompt(ask, beginning), read, ".\n")


def _undefined(source: str) -> set[str]:
    module = symtable.symtable(source, "program.py", "exec")
    defined = {symbol.get_name() for symbol in module.get_symbols() if symbol.is_local()} | set(dir(builtins))
    used = (
        symbol.get_name() for table in module.get_children() for symbol in table.get_symbols() if symbol.is_global()
    )
    return set(used) - defined

"""A baseline with no model: it finishes a `line` edit with a random expression over the variables in sight."""

import re
from collections.abc import Iterator, Mapping
from random import Random

from upslope.buffers.records import Prompt
from upslope.envs.errors import UserError
from upslope.rl.types import ModelInfo, Reply, Request

NUMPY_FUNCTIONS = ["np.sin", "np.cos", "np.sqrt", "np.exp", "np.abs"]


class RandomGenerator:
    @staticmethod
    def describe() -> ModelInfo:
        return ModelInfo("random edits", parameters=1, steps=100)

    @staticmethod
    def check(*, edit: str, strategy: str | None) -> None:
        if strategy or edit not in ("line", "move", "constant"):
            raise UserError(
                "`--generator random` has no model: it suits `search`, with `line`, `move` or `constant` edits."
            )

    def size(self, prompt: Prompt) -> int:
        return 0

    def generate(self, requests: Mapping[int, Request]) -> Iterator[dict[int, Reply]]:
        texts = {id: _finish(request.prompt.prefill, Random(request.seed)) for id, request in requests.items()}
        yield {id: Reply(f" {text}\n", tokens=0, truncated=False) for id, text in texts.items()}


def _finish(code: str, random: Random) -> str:
    *earlier, _ = code.rpartition("def ")[2].split("\n")
    lists = re.findall(r"\A\w+\((.*)\):|^\s*([\w, ]+) = ", "\n".join(earlier), re.MULTILINE)
    names = sorted(set(re.findall(r"[a-zA-Z]\w*", " ".join(map(" ".join, lists))))) or ["1"]
    functions = NUMPY_FUNCTIONS if "np." in code else ["abs"]

    def number() -> str:
        return random.choice([str(random.randint(1, 9)), f"{random.random():.2f}"])

    def expression(depth: int) -> str:
        if not depth or random.random() < 0.3:
            return random.choice(names) if random.random() < 0.7 else number()
        if random.random() < 0.3:
            return f"{random.choice(functions)}({expression(depth - 1)})"
        return f"{expression(depth - 1)} {random.choice('+-*/')} {expression(depth - 1)}"

    if re.search(r"[=*] \w+$", code):  # A forced prefix that is whole already.
        return random.choice(["", f"{random.choice('+-*/')} {expression(1)}"])
    if code.endswith(("<", ">", "==", "%")) and random.random() < 0.7:
        return number()
    return expression(2) if code else str(random.random())

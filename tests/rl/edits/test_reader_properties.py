"""What holds for every reply: made-up ones, hostile ones, and those of a real model."""

import difflib
import json
import time
from contextlib import suppress
from random import Random

import pytest
from helpers import reference

from upslope.envs import blocks
from upslope.rl.edits import reader
from upslope.rl.edits.reader.reasoning import without_reasoning
from upslope.rl.types import NoEdit


def program(random):
    functions = [
        f"def f{n}(x):\n    a{n} = x + {random.randrange(9)}\n    if a{n} > {n}:\n        a{n} -= f{n + 1}(x)\n"
        f"    return a{n}\n"
        for n in range(random.randint(1, 4))
    ]
    block = "\n\n".join(functions)
    return f"import os\n\n# EVOLVE-BLOCK-START\n{block}# EVOLVE-BLOCK-END\n\ndef run():\n    return f0(1)\n", functions


def misindented(text, random):
    indent = random.choice(["", " ", "    ", "\t"])
    return "".join(indent + line if line.strip() else line for line in blocks.lines_of(text))


@pytest.mark.parametrize("seed", range(40))
def test_one_change_gives_one_child_in_every_format(seed):
    random = Random(seed)
    parent, functions = program(random)
    function = random.choice(functions)
    old = random.choice(blocks.lines_of(function)[1:])
    new = old.replace("a", "7 * a", 1) if "if" in old or "return" in old else old.rstrip() + " * 7\n"
    child = parent.replace(old, new)
    indent = " " * random.randrange(10)
    codes = [function.replace(old, new), blocks.split(child)[1], child, blocks.without_markers(child)]
    diff = difflib.unified_diff(blocks.lines_of(parent), blocks.lines_of(child), "a", "b", n=random.randrange(4))
    replies = [f"```python\n{misindented(code, random)}```" for code in codes]
    replies += [f"<<<<<<< SEARCH\n{indent}{old.lstrip()}=======\n{indent}{new.lstrip()}>>>>>>> REPLACE"]
    replies += [f"```diff\n{misindented(''.join(diff), random)}```"]
    for reply in replies:
        assert reader.apply(parent, reply, "python") == child, reply


SCRAPS = """\
```|```python|```cpp|```diff|<<<<<<< SEARCH|=======|>>>>>>> REPLACE|@@ -1 +1 @@|@@|--- a|+++ b|+x = 1|-import os|+||
# EVOLVE-BLOCK-START|# EVOLVE-BLOCK-END|</think>|<think>|...|    ...|# ... rest unchanged|class A:|class A {|}|};|{|
    def f(self):|        return math.pi|def f0(x): return 1|int f(int x) {|    return 1;|impl A {|#define N|
x = 1; y = 2|print(f0(1))|@cache|\x00|\ud800|\x0c|'''|/*|\\|Use this instead:|Or:|
from a import *|operator|(|)|fn f(&self) {}"""
PARENTS = [
    "",
    "x = 1",
    "class A:\n    # EVOLVE-BLOCK-START\n    def f(self):\n        return 1\n    # EVOLVE-BLOCK-END",
    "class A:\n    def f(self):\n        return 1\n",
    "# EVOLVE-BLOCK-START\n# EVOLVE-BLOCK-END\nx = 1\n# EVOLVE-BLOCK-START\nprint(x)\n# EVOLVE-BLOCK-END\n",
    "int f(int x) {\n// EVOLVE-BLOCK-START\n    return 1;\n// EVOLVE-BLOCK-END\n}\n",
    "class A {\n    int f(int x) {\n    return 1;\n    }\n};\n",
    program(Random(0))[0],
]


def jumble(parent, random):
    scraps = [scrap.removeprefix("\n") + "\n" for scrap in SCRAPS.split("|")]
    lines = blocks.lines_of(random.choice([parent, parent, *PARENTS]))
    for _ in range(random.randrange(4)):
        at = random.randint(0, len(lines))
        lines[at : at + random.randrange(3)] = random.choices(scraps, k=random.randrange(3))
    old = blocks.lines_of(parent)[random.randrange(5) :][: random.randrange(5)]
    forms = ["```\n{new}\n```\n", "{new}", "<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n"]
    return random.choice(forms).format(old="".join(old), new="".join(lines))


@pytest.mark.parametrize("language", ["python", "cpp", "javascript", "text"])
def test_any_text_gives_a_reason_or_a_child_with_the_same_fixed_code(language):
    random = Random(language)
    for _ in range(1500):
        parent = random.choice(PARENTS)
        reply = "".join(jumble(parent, random) for _ in range(random.randint(1, 2)))
        reader.is_complete(parent, reply, language)
        with suppress(NoEdit):
            assert blocks.split(reader.apply(parent, reply, language))[::2] == blocks.split(parent)[::2]


SIZE = 30_000  # Work that is quadratic in the number of lines takes minutes at this size already.


def repeated(template):
    text = "".join(template.replace("N", str(n)).replace("M", str(n + 1)) for n in range(SIZE // len(template)))
    return text[: text.rfind("\n", 0, SIZE) + 1] or text


HOSTILE = [
    " ",
    "`",
    "<",
    "(",
    '"',
    "/*",
    "1+",
    "a.",
    "\n",
    "```\n",
    "x\n",
    "A b ",
    "# ...\n",
    "=======\n",
    "@@\n-x\n+y\n",
]
HOSTILE += ["</think>\n", "# EVOLVE-BLOCK-END\n", "<<<<<<< SEARCH\nx\n=======\n", "@d\n", "import mN\n", "vN = vM\n"]
HOSTILE += ["def fN(): return fM()\n", "class CN:\n def f(s): 1\n", "int fN() { fM(); }\n", "f(N)\n", "x = x\n"]


@pytest.mark.parametrize("template", HOSTILE)
def test_time_stays_nearly_linear(template):
    text = repeated(template)
    large = "def f0(): 1\n" if "EVOLVE" in text else text
    language = "cpp" if template in ("/*", '"') or "{" in template else "python"
    changed = text.replace("1", "2", 1) + "y\n"
    for parent, reply in (
        (PARENTS[-1], text),
        (PARENTS[2], f"```\n{text}\n```"),
        (large, f"```\n{changed}\n```"),
        (large, f"<<<<<<< SEARCH\n {text[: len(text) // 2]}\n=======\ny\n>>>>>>> REPLACE"),
    ):
        began = time.process_time()
        with suppress(NoEdit):
            reader.apply(parent, without_reasoning(reply), language)
        assert time.process_time() - began < 4


def test_the_replies_of_a_real_model():
    rows = map(json.loads, reference("replies", "smollm3-3b.jsonl").read_text().splitlines())
    applied, unreadable = 0, 0
    for row in rows:
        parent, reply = row["parent"], row["reply"]
        if not row["ended"] and not reader.is_complete(parent, reply, "python"):
            continue
        try:
            child = reader.apply(parent, reply, "python")
        except NoEdit as reason:
            unreadable += "outside the EVOLVE-BLOCK" not in str(reason)
            continue
        applied += 1
        assert blocks.split(child)[::2] == blocks.split(parent)[::2] and not blocks.syntax_fault(child)
        assert "\nprint(" not in child and "__main__" not in child
    assert applied >= 55 and unreadable <= 5

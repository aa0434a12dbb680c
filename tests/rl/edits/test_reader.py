"""Each kind of reply that the reader accepts or refuses."""

from functools import partial

import pytest
from helpers import child_of

from upslope.envs import blocks
from upslope.rl.edits import reader
from upslope.rl.edits.reader.reasoning import without_reasoning
from upslope.rl.types import Edit, NoEdit

START, END = "# EVOLVE-BLOCK-START\n", "# EVOLVE-BLOCK-END\n"
HEAD = "import os\n\nLIMIT = 9\n\n\n"
HELPER = "def helper(x):\n    y = x + 1\n    return y\n"
SOLVE = "def solve(n):\n    y = helper(n)\n    return clip(y)\n"
CLIP = "def clip(x):\n    return min(x, LIMIT)\n"
RUN = "def run():\n    return solve(3)\n"
BLOCK = f"{HELPER}\n\n{SOLVE}"
NEW_SOLVE = SOLVE.replace("helper(n)", "2 * helper(n)")


def program(block):
    return f"{HEAD}{START}{block}{END}\n\n{CLIP}\n\n{RUN}"


PARENT, CHILD = program(BLOCK), program(f"{HELPER}\n\n{NEW_SOLVE}")
OLD, NEW = "    y = helper(n)\n", "    y = 2 * helper(n)\n"


def fence(code, label="python"):
    return f"```{label}\n{code}```\n"


def change(old, new):
    return f"<<<<<<< SEARCH\n{old}=======\n{new}>>>>>>> REPLACE\n"


def indent(code, by="    "):
    return "".join(by + line if line.strip() else line for line in blocks.lines_of(code))


def read(reply, parent=PARENT, language="python", truncated=False, **options):
    apply = partial(reader.apply, parent, language=language, **options)
    edit = Edit("", apply, is_complete=partial(reader.is_complete, parent, language=language))
    return child_of(edit, parent, reply, truncated)


def block(reply, parent=PARENT, language="python", **options):
    return blocks.split(read(reply, parent, language, **options))[1]


SAME_EDIT = {
    "exact": change(OLD, NEW),
    "in a fence": "Here:\n" + fence(change(OLD, NEW), "diff") + "Done.",
    "fenced halves": change(fence(OLD), fence(NEW)),
    "decorated markers": f"**<<<< Search**\n{OLD}# ====\n{NEW}`>>>> replace`\n",
    "named markers": f"<<<<<<< HEAD\n{OLD}=======\n{NEW}>>>>>>> better\n",
    "dashed markers": f"------- SEARCH\n{OLD}=======\n{NEW}+++++++ REPLACE",
    "ended by its fence": fence(f"<<<<<<< SEARCH\n{OLD}=======\n{NEW}"),
    "a divider too many": change(OLD, NEW + "=======\n"),
    "no indent": change(OLD.lstrip(), NEW.lstrip()),
    "too much indent": change(indent(SOLVE), indent(NEW_SOLVE)),
    "other indent": change(SOLVE.replace("    ", "\t"), NEW_SOLVE.replace("    ", "\t")),
    "only SEARCH misindented": change(OLD.lstrip(), NEW),
    "only REPLACE misindented": change(OLD, NEW.lstrip()),
    "a comment in SEARCH": change("# The old line.\n" + OLD, NEW),
    "twice the same block": change(OLD, NEW) * 2,
    "a marker left out": change(SOLVE + END, NEW_SOLVE),
    "a misquoted function": change("def solve(n):\n    return n\n", NEW_SOLVE),
    "an empty SEARCH and a known function": change("", NEW_SOLVE),
    "CRLF": change(OLD, NEW).replace("\n", "\r\n"),
    "unified": f"--- a/p.py\n+++ b/p.py\n@@ -90,7 +90,1 @@\n def solve(n):\n-{OLD}+{NEW}\n- It is better.",
    "unified without numbers": fence(f"@@ ... @@\n-{OLD}+{NEW}     return clip(y)\n", "diff"),
    "unified without a header": fence(f"def solve(n):\n-{OLD}+{NEW}", "diff"),
    "unified with a space after the sign": fence(f"- {OLD.lstrip()}+ {NEW.lstrip()}", ""),
    "labelled halves": f"Replace:\n{fence(OLD)}with:\n{fence(NEW)}",
    "a function": fence(NEW_SOLVE),
    "an indented function": fence(indent(NEW_SOLVE)),
    "in a list": "1. Like so:\n" + indent(fence(NEW_SOLVE), "   "),
    "no fence": f"Here is the code:\n\n{NEW_SOLVE}\nIt doubles the value.",
    "no closing fence": f"```python\n{NEW_SOLVE}",
    "a closing fence on the last line": f"```python\n{NEW_SOLVE.rstrip()}```\nDone.",
    "a part of the closing fence": f"```python\n{NEW_SOLVE}``",
    "prose in the fence": fence(NEW_SOLVE + "\nThis version doubles the value.\n"),
    "the file": fence(CHILD),
    "the file without markers": fence(blocks.without_markers(CHILD)),
    "only END": fence(CHILD.replace(START, "")),
    "only START": fence(CHILD.replace(END, "")),
    "BEGIN": fence(CHILD.replace("-START", "-BEGIN")),
    "markers in the wrong place": fence(NEW_SOLVE + START + RUN + END),
    "fixed code in other words": fence(CHILD.replace("def clip(x):", 'def clip(x: int):  # Same.\n    """Clip."""')),
    "examples": fence(f"import matplotlib.pyplot as plt\n{NEW_SOLVE}n = 5\nr = solve(n)\nprint(r)\nplt.show()\n"),
    "a main guard": fence(NEW_SOLVE + "def demo():\n    print(solve(1))\nif __name__ == '__main__':\n    demo()\n"),
    "an example in its own fence": fence(NEW_SOLVE) + "Try it:\n" + fence("print(solve(2))\n"),
    "a longer text block": fence(NEW_SOLVE) + fence("the output\n" * 50, "text") + fence("[1, 2]\n" * 50, ""),
    "old, then new": fence(PARENT) + "becomes\n" + fence(NEW_SOLVE),
    "new, then old": fence(NEW_SOLVE) + "It was:\n" + fence(SOLVE),
    "old and new in one fence": fence(SOLVE + NEW_SOLVE),
    "a correction": fence("def f(): return 1\ndef solve(n): return f()\n") + "Wait, no:\n" + fence(NEW_SOLVE),
    "a diff, then the result": change(OLD, NEW) + "The result:\n" + fence(CHILD),
    "a placeholder between functions": fence(f"{START}# ... helper is unchanged ...\n\n{NEW_SOLVE}{END}"),
    "a stub": fence(f"def helper(x):\n    # ... unchanged ...\n\n\n{NEW_SOLVE}"),
    "reasoning": f"<think>\n{fence(SOLVE.replace('y', 'z'))}```\nopen\n</think>\n{fence(NEW_SOLVE, '')}",
}


@pytest.mark.parametrize("reply", SAME_EDIT.values(), ids=SAME_EDIT)
def test_every_way_to_write_an_edit_gives_the_same_child(reply):
    assert read(reply) == CHILD


REFUSED = {
    "a block that stops half way": (change(OLD, NEW) + "<<<<<<< SEARCH\n    return y\n=======\n  ret", "not whole"),
    "a block without its start": (fence(f"{OLD}=======\n{NEW}>>>>>>> REPLACE\n"), "not whole"),
    "the same, without a fence": (change(OLD, NEW) + "    return y\n=======\n>>>>>>> REPLACE\n", "not whole"),
    "two dividers": (change(OLD, f"{NEW}=======\n    y = 3\n"), "more than one"),
    "overlapping blocks": (change(OLD, NEW) + change(OLD, "    y = 0\n"), "Blocks 1 and 2"),
    "code that stops half way": ("```python\ndef solve(n):\n    return helper(", "stops"),
    "a hunk that stops half way": (f"@@ -9,2 +9,2 @@\n def solve(n):\n-{OLD}", "stops"),
    "a second fence that stops": (fence(NEW_SOLVE) + "And:\n```python\n", "stops"),
    "alternatives": (f"Option 1:\n{fence(NEW_SOLVE)}Option 2:\n{fence(SOLVE.replace('(n)', '(m)'))}", "versions"),
    "a placeholder": (fence("def solve(n):\n    n += 1\n    # ... rest unchanged ...\n"), "deleted"),
    "an ellipsis": (fence("def solve(n):\n    n += 1\n    ...\n    return y\n"), "deleted"),
    "a placeholder in a diff": (change(SOLVE, "def solve(n):\n    n += 1\n    # rest of the function\n"), "deleted"),
    "a fragment": (fence("    y = 7\n    return y\n"), "fragment"),
    "only an example": (fence("print(solve(4))\n"), "fragment"),
    "a function that nothing calls": (fence("def better(n):\n    return n\n"), "uses `better`"),
    "a broken part of the block": (fence("def helper(x):\n    return (x\n"), "SyntaxError"),
    "a diff of fixed code": (change(OLD, NEW) + change("LIMIT = 9\n", "LIMIT = 1\n"), "outside"),
    "a line added to fixed code": (change("def run():\n", "def run():\n    os.nice(1)\n"), "outside"),
    "a changed caller": (fence(NEW_SOLVE.replace("(n):", "(n, k):") + RUN.replace("3", "3, 4")), "`run`"),
    "a changed constant": (fence("LIMIT = 99\ndef solve(n):\n    return LIMIT\n"), "`LIMIT`"),
    "a constant of a fixed helper": (fence("LIMIT = 99\n" + NEW_SOLVE), "`LIMIT`"),
}


@pytest.mark.parametrize(("reply", "reason"), REFUSED.values(), ids=REFUSED)
def test_an_unclear_reply_is_refused_with_the_reason(reply, reason):
    with pytest.raises(NoEdit, match=reason):
        read(reply)


TWICE = "def f():\n    x = 1\n    return x\ndef g():\n    x = 1\n    return x\n"


def test_a_text_that_stands_twice_needs_context():
    with pytest.raises(NoEdit, match="more than once"):
        read(change("    x = 1\n", "    x = 2\n"), TWICE)
    hunk = "-    x = 1\n+    x = 2\n"
    for reply in (
        change("def g():\n    x = 1\n", "def g():\n    x = 2\n"),
        "@@ -5 +5 @@\n" + hunk,
        "@@ -70 +70 @@ def g():\n" + hunk,
    ):
        assert read(reply, TWICE) == TWICE.replace("g():\n    x = 1", "g():\n    x = 2")


def test_each_block_means_the_program_that_the_model_saw():
    assert read(change("a = 1\n", "b = 2\n") + change("b = 2\n", "c = 3\n"), "a = 1\nb = 2\n") == "b = 2\nc = 3\n"


def test_a_row_of_equals_signs_may_be_text():
    assert read(change("Title\n=====\nold\n", "Title\n=====\nnew\n"), "Title\n=====\nold\n", "text").endswith(
        "=\nnew\n"
    )


def test_an_empty_search_adds_to_the_block():
    added = "def twice(x):\n    return 2 * x\n"
    assert block(change("", added)).endswith(added)
    assert block(change("", added) + change(OLD, "    y = twice(n)\n")).count("twice") == 2


def test_an_import_that_a_diff_adds_to_fixed_code_moves_into_the_block():
    reply = change("import os\n", "import os\nimport json\n") + change(OLD, "    y = json.loads(n)\n")
    assert block(reply).startswith("import json\n")


@pytest.mark.parametrize("write", [fence, partial(change, SOLVE)])
def test_a_tag_in_code_does_not_end_the_reasoning(write):
    code = 'def solve(n):\n    x = "</think>"  # Or <think>.\n    return helper(x)\n'
    assert code in read(write(code)) == read(f"<think>Hm.</think>{write(code)}")
    assert without_reasoning("Hm.</think>" + write(code)) == write(code)


def test_a_reply_may_continue_an_open_fence():
    prefill = "```python\n# Idea:"
    edit = Edit("", lambda reply: reader.apply(PARENT, prefill + reply, "python"), prefill, stop="```")
    child = child_of(edit, PARENT, ' a tag.\ndef solve(n):\n    return "</think>"\n')
    assert blocks.split(child)[1] == '# Idea: a tag.\ndef solve(n):\n    return "</think>"\n'


def test_new_helpers_constants_and_imports_go_into_the_block():
    code = "import json\n\nTABLE = {}\nTABLE[1] = 2\n\n\ndef look(n):\n    return TABLE[n]\n\n\n"
    solve = "def solve(n):\n    return json.dumps(look(helper(n)))\n"
    child = read(fence("import os\n" + code + solve))
    assert child.count("import os") == 1
    names = {}
    exec(child, names)
    assert names["solve"](0) == "2"


def test_what_fills_a_table_after_the_code_is_no_example():
    code = "T = []\ndef fill():\n    T.append(4)\ndef solve(n):\n    return T[0] + K\nfill()\nK = 1\nprint(solve(1))\n"
    names = {}
    exec(read(fence(code)), names)
    assert names["run"]() == 5


def test_a_helper_goes_once_nothing_uses_it_but_an_entry_point_stays():
    solve, hook, dead = "def solve(n):\n    return n\n", "def hook():\n    pass\n", "def dead():\n    pass\n"
    assert block(fence(solve)) == solve
    parent = program(f"{BLOCK}\n\n{hook}\n\n{dead}")
    assert block(fence(solve), parent) == f"{solve}\n\n{hook}\n\n{dead}"
    assert block(fence(START + solve + END), parent, entry_points={"hook"}) == f"{solve}\n\n{hook}"


def test_a_changed_fixed_helper_is_copied_into_the_block():
    names = {}
    exec(read(fence(SOLVE + CLIP.replace("min", "max"))), names)
    assert (names["run"](), names["clip"](4)) == (9, 4)


def test_a_change_to_fixed_code_that_the_block_has_no_part_in_is_left_out():
    other = "\n\ndef log():\n    pass\n"
    assert read(fence(CHILD + other.replace("pass", "return 1")), PARENT + other) == CHILD + other


def test_a_missing_import_is_added_only_if_the_name_is_undefined():
    solve = "def solve(random):\n    return np.sum(math.pi, sqrt(random.x))\n"
    expected = f"from math import sqrt\nimport math\nimport numpy as np\n\n\n{solve}"
    assert block(fence(solve)) == block(change(BLOCK, solve)) == expected


CLASS = """\
class Cache:
    size = 4

    def __init__(self):
        self.items = []

    def rank(self, x):
        return x

    def evict(self):
        return min(self.items, key=self.rank)
"""


@pytest.mark.parametrize("head", ["", "class Cache:\n", "class Cache:\n    # ... existing code ...\n\n"])
def test_a_method_replaces_that_of_the_same_name(head):
    method = "    def rank(self, x):\n        return -x * self.size\n"
    assert read(fence(head + method), CLASS) == CLASS.replace("return x", "return -x * self.size")


def test_a_method_of_two_classes_is_unclear():
    with pytest.raises(NoEdit, match="which class"):
        read(fence("def rank(self, x):\n    return 0\n"), CLASS + CLASS.replace("Cache", "Other"))


def test_a_block_of_methods_keeps_those_that_are_not_mentioned():
    parent = CLASS.replace("    def rank", f"    {START}    def rank") + f"    {END}"
    child = read(fence("def rank(self, x):\n    return math.exp(x)\n"), parent)
    assert child == parent.replace("return x", "import math\n        return math.exp(x)")
    for code in ("class Cache:\n    def rank(self, x):\n        return 0\n", CLASS.replace("return x", "return 0")):
        assert read(fence(code), parent).replace("\n\n", "\n") == parent.replace("return x", "return 0").replace(
            "\n\n", "\n"
        )


INNER = f"def f(x):\n    a = 1\n    {START}    b = x\n    c = b\n    {END}    return a + c\n"


@pytest.mark.parametrize(
    "code",
    [
        "c = 7\n",
        f"{START}        c = 7\n{END}",
        "def f(x):\n    a = 1\n    c = 7\n    return a + c\n\nprint(f(2))\n",
        f"def f(x):\n  a = 1\n  c = 7\n  {END}  return a + c\n",
    ],
)
def test_a_block_within_a_function(code):
    assert block(fence(code), INNER) == "    c = 7\n"


def test_a_block_within_a_function_gets_what_it_needs_or_is_refused():
    code = (
        "from json import loads\ndef g(x):\n    return loads(x)\ndef f(x):\n    a = 1\n    c = g(x)\n    return a + c\n"
    )
    names = {}
    exec(read(fence(code), INNER), names)
    assert names["f"]("2") == 3
    for code in (
        INNER.replace("f(x)", "f(x, k)").replace("= b", "= k"),
        "def f(x):\n    return 5\n",
        INNER.replace("a + c", "-c"),
    ):
        with pytest.raises(NoEdit, match="outside"):
            read(fence(code), INNER)


def test_several_blocks():
    parent = f"{START}{HELPER}{END}{CLIP}{START}{SOLVE}{END}"
    child = parent.replace("+ 1", "+ 2").replace(OLD, NEW)
    helper = HELPER.replace("+ 1", "+ 2")
    for reply in (fence(child), fence(blocks.without_markers(child)), fence(NEW_SOLVE) + fence(helper)):
        assert read(reply, parent) == child
    assert read(fence(NEW_SOLVE), parent) == parent.replace(OLD, NEW)
    parent = INNER + INNER.replace("f(x)", "g(x)").replace("a = 1", "a = 2")
    child = parent.replace("c = b", "c = -b")
    assert read(fence(child), parent) == read(fence(blocks.without_markers(child)), parent) == child


def test_a_script_keeps_or_replaces_the_statements_that_run_it():
    parent = f"{BLOCK}\n\nprint(solve(1))\n"
    helper = HELPER.replace("+ 1", "+ 2")
    assert read(fence(helper + "print(helper(5))\n"), parent) == parent.replace("+ 1", "+ 2")
    assert read(fence(parent.replace("solve(1)", "solve(2)")), parent) == parent.replace("solve(1)", "solve(2)")


def test_an_empty_parent_is_written_whole():
    code = f"{BLOCK}\n\nprint(solve(1))\n"
    assert read(fence(code) + "Output:\n" + fence("2\n", ""), "") == read(change("", code), "") == code


LANGUAGES = {
    "cpp": (
        "#include <vector>\n",
        "template <class T>\nT helper(T x) {\n    return x + '}';  // }\n}\n",
        "int solve(int n) {\n    return helper(n);\n}\n",
        "int main() {\n    return solve(1);\n}\n",
    ),
    "rust": (
        "use std::cmp::max;\n",
        "#[inline]\nfn helper<'a>(x: &'a i32) -> i32 {\n    *x\n}\n",
        "pub fn solve(n: i32) -> i32 {\n    helper(n)\n}\n",
        'fn main() {\n    println!("{}", solve(1));\n}\n',
    ),
    "javascript": (
        "const fs = require('fs')\n",
        "const helper = (x) => {\n    return `${x}}`\n}\n",
        "function solve(n) {\n    return helper(n)\n}\n",
        "console.log(solve(1))\n",
    ),
}


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("marked", [True, False])
def test_other_languages(language, marked):
    head, helper, solve, main = LANGUAGES[language]
    start, end = ("// EVOLVE-BLOCK-START\n", "// EVOLVE-BLOCK-END\n") if marked else ("", "")
    parent = f"{head}\n{start}{helper}\n{solve}{end}\n{main}"
    child, new = (text.replace("helper(n)", "2 * helper(n)") for text in (parent, solve))
    for code in (new, "// ... existing code ...\n" + new, child, blocks.without_markers(child), change(solve, new)):
        assert read(fence(code, language), parent, language) == child
    with pytest.raises(NoEdit, match="deleted"):
        read(fence(new.replace("{\n", "{\n    // ... same as before\n"), language), parent, language)


def test_overloads_and_methods_in_other_languages():
    parent = "int f(int x) {\n    return 1;\n}\nint f(double x) {\n    return 2;\n}\nint main() { return f(1); }\n"
    assert read(fence("int f(double x) {\n    return 3;\n}\n", "c++"), parent, "cpp") == parent.replace("2", "3")
    parent = "struct A;\n\nimpl A {\n    fn f(&self) -> i32 {\n        1\n    }\n\n    fn g(&self) {}\n}\n"
    assert read(fence("fn f(&self) -> i32 {\n    7\n}\n", "rs"), parent, "rust") == parent.replace("1", "7")


def test_a_block_within_braces():
    parent = "int f(int x) {\n    // EVOLVE-BLOCK-START\n    return x;\n    // EVOLVE-BLOCK-END\n}\n"
    body = "if (x) {\n    return 1;\n}\n"
    for code in (body, f"int f(int x) {{\n{indent(body)}}}\n"):
        assert block(fence(code, "cpp"), parent, "cpp") == indent(body)


def test_plain_text():
    parent = f"Dear reader,\n{START}Be brief.\n{END}Goodbye.\n"
    for reply in (
        fence("Be kind.\n", "text"),
        fence("Dear reader,\nBe kind.\nGoodbye.\n", ""),
        f"Here it is.\n{START}Be kind.\n{END}I hope it helps.",
        change("Be brief.\n", "Be kind.\n"),
    ):
        assert block(reply, parent, "text") == "Be kind.\n"
    with pytest.raises(NoEdit, match="several pieces"):
        read(fence("Be kind.\n", "") + fence("Be bold.\n", ""), parent, "text")


def test_a_reply_that_was_cut_off_counts_only_if_its_edit_is_whole():
    assert read(fence(NEW_SOLVE) + "This doubles the", truncated=True) == CHILD
    for reply in (
        f"```python\n{NEW_SOLVE}",
        fence(NEW_SOLVE) + "The helper changes too:",
        fence(NEW_SOLVE) + "However, this has a flaw. We",
        fence(NEW_SOLVE) + "And\n```python\ndef helper(x):\n    return 1\n",
        fence(SOLVE) + "That is the old code, which we",
        change(OLD, NEW) + "This doubles the",
        "<think>\n" + fence(NEW_SOLVE) + "Let me see",
    ):
        with pytest.raises(NoEdit, match="cut off"):
            read(reply, truncated=True)


def test_a_field_that_a_class_leaves_out_goes_unless_it_is_read():
    parent = "class P:\n    x: int\n    y: int\n    z: int\n\n\ndef f(p):\n    return p.z\n"
    assert read(fence("class P:\n    x: float\n"), parent) == parent.replace("int\n    y: int", "float")


def test_a_block_of_settings_keeps_those_that_are_still_used():
    assert block(fence("a = 2\n"), f"{START}a = 1\nb = 1\n{END}print(a, b)\n") == "a = 2\nb = 1\n"


def test_a_language_without_a_parser_needs_the_whole_block():
    parent = "function g(x)\n    1\nend\nfunction f(x)\n    g(x)\nend\n"
    assert read(fence(parent.replace("1", "2"), "julia"), parent, "julia") == parent.replace("1", "2")
    with pytest.raises(NoEdit, match="leaves out `g`"):
        read(fence("function f(x)\n    2 * g(x)\nend\n", "julia"), parent, "julia")

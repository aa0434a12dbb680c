import pytest

from upslope.buffers.fingerprint import fingerprint

PROGRAM = "def f(x):\n    return g(x + 1.0, 'a#b')\n"


@pytest.mark.parametrize(
    "same",
    [
        "# note\n\ndef f(x):  # more\n\n\n  return g(x+1.0,'a#b')",
        'def f(x):\n    """Now documented."""\n    return g(\n        (x + 1.00),\n        "a#b",\n    )\n',
        "def f(x): return g(x + 1., 'a#b')\r\n",
    ],
)
def test_comments_and_layout_do_not_count(same):
    assert fingerprint(same) == fingerprint(PROGRAM)


@pytest.mark.parametrize(("old", "new"), [("1.0", "1"), ("1.0", "1.0000001"), ("a#b", "a#c"), ("+", "-"), ("f(", "h(")])
def test_any_change_of_meaning_counts(old, new):
    assert fingerprint(PROGRAM.replace(old, new)) != fingerprint(PROGRAM)


def test_a_docstring_that_the_program_reads_counts():
    assert fingerprint("'1'\nx = int(__doc__)") != fingerprint("'2'\nx = int(__doc__)")


@pytest.mark.parametrize("broken", ["def (", "x = '\0'", "x = " + "(" * 500, "x = " + "1+" * 50_000 + "1", "'\ud800'"])
def test_programs_that_do_not_parse_have_one_too(broken):
    assert fingerprint(broken) == fingerprint(broken + "  \n\n") != fingerprint(broken + "\ny")


C = '#include <stdio.h>\n#define F (x)\nint main() {\n  puts("a  /* b */");\n  return f(a + +b, 3);\n}\n'


@pytest.mark.parametrize(
    ("suffix", "source", "old", "new"),
    [
        (".c", C, "  return", "  // Why.\n\n  /* And\n  more. */ return"),
        (".cpp", C, "3)", "/* count */3 )"),
        (".c", C, "<stdio.h>", "<stdio.h> // For puts."),
        (".rs", "fn f() -> i32 {\n    1\n}\n", "fn", "/// One.\nfn"),
        (".jl", "f(a) = [a -1]\n", "]", "]  # Two items."),
        (".js", "let a = 1\nf(a)\n", "1", "1 // One."),
    ],
)
def test_comments_do_not_count_in_other_languages(suffix, source, old, new):
    assert fingerprint(source.replace(old, new), suffix) == fingerprint(source, suffix)


@pytest.mark.parametrize(
    ("suffix", "source", "old", "new"),
    [
        (".c", C, *change)
        for change in [("+ +", "++"), ("/* b", "/* c"), ("a  /", "a /"), ("F (", "F("), ("stdio", "math")]
    ]
    + [
        (".c", C, "(x)\nint", "(x) int"),
        (".jl", "f(a) = [a -1]\n", " -", "-"),
        (".txt", "# Title\nSay.\n", "Title", ""),
    ],
)
def test_meaning_counts_in_other_languages(suffix, source, old, new):
    assert fingerprint(source.replace(old, new), suffix) != fingerprint(source, suffix)

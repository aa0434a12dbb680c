"""A message about an unknown name offers another only when that is near."""

import pytest

from upslope.envs.errors import suggest

OPTIONS = [
    "--preset",
    "--steps",
    "--seed",
    "--samples",
    "--sampler",
    "--reply-tokens",
    "--temperature",
    "--top-p",
    "-h",
]


@pytest.mark.parametrize(
    ("word", "meant"),
    [
        ("--stpes", "--steps"),
        ("--step", "--steps"),
        ("--seeds", "--seed"),
        ("--prezet", "--preset"),
        ("--STEPS", "--steps"),
        ("-steps", "--steps"),
        ("--reply_tokens", "--reply-tokens"),
        ("--replytokens", "--reply-tokens"),
        ("--tempratrue", "--temperature"),
        ("--temp", "--temperature"),
        ("--Sampler", "--sampler"),
    ],
)
def test_a_near_name_is_offered(word, meant):
    assert suggest(word, OPTIONS) == f"Did you mean '{meant}'?"


@pytest.mark.parametrize("word", ["--prompt", "--system", "--sam", "--te", "-x", "--", "", "--tokens"])
def test_other_names_get_the_list_if_it_is_short(word):
    assert suggest(word, OPTIONS) == f"Known: {', '.join(sorted(OPTIONS))}."
    assert suggest(word, [*OPTIONS, *(f"--option-{n}" for n in range(20))]) == ""
    assert suggest(word, []) == "There are none."

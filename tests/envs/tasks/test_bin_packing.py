import json
import random
import runpy
from pathlib import Path

import pytest
from helpers import as_json, judge_of, reference, refusal, task_module
from hypothesis import given
from hypothesis import strategies as st

from upslope.envs.loading import load_tasks

fits, item_files = task_module("bin-packing", "fits"), task_module("bin-packing", "item_files")


def policy(choice, update="pass"):
    return f"""
def select_bin(bins, item):
    room = [b for b in bins if b.remaining_space >= item]
    return {choice}
def update_after_select(bins, item, chosen):
    {update}
"""


BEST_FIT = policy("min(room, key=lambda b: b.remaining_space).id")


@pytest.fixture(scope="module")
def generated():
    with judge_of("bin-packing") as judge:
        yield judge


def read(text, name="items.txt"):
    Path(name).write_text(text, newline="")
    return [(each.capacity, each.items) for each in item_files.read(Path(name))]


def test_first_and_best_fit_equal_the_published_counts():
    expected = json.loads(reference("binpacking", "expected.json").read_text())["files"]
    assert len(expected) == 15
    for name, known in expected.items():
        counts = [
            (fits.first_fit(i.items, i.capacity), fits.best_fit(i.items, i.capacity))
            for i in item_files.read(reference("binpacking", name))
        ]
        assert counts == [
            (each["first_fit"], each["best_fit"]) for each in known.get("instances", {"": known}).values()
        ]


@pytest.mark.parametrize(
    ("file", "first", "best"),
    [
        ("or-library/binpack1.txt", 6.42, 5.81),
        ("or-library/binpack2.txt", 6.45, 6.06),
        ("or-library/binpack3.txt", 5.74, 5.37),
    ]
    + [("or-library/binpack4.txt", 5.23, 4.94), ("funsearch/weibull_5k.json", 4.23, 3.98)],
)
def test_policies_through_the_sandbox_reproduce_funsearchs_table(file, first, best):
    with judge_of("bin-packing", data=[reference("binpacking", file)]) as judge:
        excess = [
            round(judge.score(source, "all").metrics["excess_percent"], 2) for source in (judge.task.seed, BEST_FIT)
        ]
    assert excess == [first, best]


def plainly(items, capacity, pick):
    spaces = []
    for item in items:
        room = [n for n, space in enumerate(spaces) if space >= item]
        chosen = pick(room, spaces) if room else None
        spaces, chosen = ([*spaces, capacity], -1) if chosen is None else (spaces, chosen)
        spaces[chosen] -= item
    return len(spaces)


@given(st.lists(st.integers(1, 20), min_size=1, max_size=60))
def test_the_fast_rules_equal_their_definitions(items):
    definitions = {
        fits.next_fit: lambda room, spaces: room[-1] if room[-1] == len(spaces) - 1 else None,
        fits.first_fit: lambda room, spaces: room[0],
        fits.best_fit: lambda room, spaces: min(room, key=spaces.__getitem__),
        fits.worst_fit: lambda room, spaces: max(room, key=spaces.__getitem__),
        fits.almost_worst_fit: lambda room, spaces: sorted(room, key=spaces.__getitem__)[-2:][0],
    }
    assert all(rule(items, 20) == plainly(items, 20, pick) for rule, pick in definitions.items())


def test_the_rules_with_classes_by_hand():
    assert fits.harmonic_4([60, 40, 40, 30, 30, 30, 25, 10], 100) == 4
    assert fits.refined_first_fit([55, 45, 30], 100) == 3
    assert fits.refined_first_fit([55] + [35] * 6 + [35], 100) == 1 + 3  # The sixth joins the 55.


def test_calls_come_in_metamuses_order_with_fresh_state():
    Path("i.json").write_text(json.dumps([{"capacity": 10, "items": [6, 7, 4, 2, 1]}] * 2))
    source = """
log = []
def select_bin(bins, item):
    log.append(("select", item))
    return {4: 0, 2: -1, 1: 1}[item]
def update_after_select(bins, item, chosen):
    log.append((item, chosen, [(b.id, b.occupied_space, b.remaining_space, b.capacity) for b in bins][-1]))
    assert item > 2 or log[:6] == [(6, -1, (0, 6, 4, 10)), (7, -1, (1, 7, 3, 10)), ("select", 4), (4, 0, (1, 7, 3, 10)),
                                   ("select", 2), (2, -1, (2, 2, 8, 10))], log
"""
    with judge_of("bin-packing", {"shuffle": False}, ["i.json"]) as judge:
        outcome = judge.score(source, "all")
    assert ([result["bins"] for result in outcome.instances], outcome.score) == ([3, 3], 0.5), outcome
    assert len(outcome.metrics["baselines"]) == 7


@pytest.mark.parametrize("choice", ["0", "len(bins)", "-2", "None", "room[0]", "0.0"])
def test_a_bad_choice_is_invalid(generated, choice):
    assert generated.score(policy(choice)).status == "invalid"


def test_a_policy_cannot_empty_the_true_bins(generated):
    assert (
        "does not fit" in generated.score(policy("room[0].id", "bins[0].remaining_space = bins[0].capacity")).feedback
    )
    assert generated.score(policy("room[0].id", "bins.clear()")).score == generated.score(generated.task.seed).score


def test_a_files_order_gains_nothing_unless_it_is_said_to_be_the_order_of_arrival():
    items = random.Random(0).choices(range(20, 101), k=200)
    rising, nearly = sorted(items), sorted(items, key=lambda item: -item - random.Random(item).gauss(0, 5))
    orders = [
        rising[::-1],
        rising,
        nearly,
        sorted(items[:100]) + sorted(items[100:]),
        items[:170] + sorted(items[170:]),
    ]
    orders.append([item for pair in zip(rising[:100], rising[:99:-1], strict=True) for item in pair])
    Path("i.json").write_text(json.dumps([{"capacity": 150, "items": each} for each in orders]))

    def bins(*param):
        return [each["bins"] for each in as_json("score", "bin-packing", "--data", "i.json", *param)["instances"]]

    shuffled = bins()
    assert shuffled == bins("--param", "shuffle=True") and len(set(shuffled)) == 1
    assert bins("--param", "shuffle=false")[0] == fits.first_fit(orders[0], 150) < shuffled[0]


def test_random_orders_are_left_alone():
    has_pattern, numbers = runpy.run_path(load_tasks(["bin-packing"])[0].verifier)["has_pattern"], random.Random(0)
    assert not any(has_pattern(numbers.choices(range(1, 100), k=count)) for count in [1, 2, 20, 120, 1000] * 40)


@pytest.mark.parametrize("task", ["bin-packing", "cache"])
def test_no_small_seed_rebuilds_the_instances_of_an_online_task(task):
    """The policy makes the first instance with the task's own code, and fails if it foresees what arrives."""
    if task == "cache":
        made = [
            task_module(task, "traces").generate(seed, 0, 1500, 0.1, False).keys[:10].tolist() for seed in range(99)
        ]
        guesses, hook = [list(map(str, dict.fromkeys(keys)))[:5] for keys in made], "update_after_insert"
        note, params = "seen.append(rest[0].key)", {"traces": 1}
    else:
        generate = runpy.run_path(load_tasks([task])[0].verifier)["generate"]
        guesses, hook = [generate("weibull", seed, 0, 400).items[:5] for seed in range(99)], "update_after_select"
        note, params = "seen.append(rest[0])", {"instances": 1}
    with judge_of(task, params) as judge:
        source = f"{judge.task.seed}\nseen, plain = [], {hook}\ndef {hook}(state, *rest):\n    {note}\n"
        source += f"    assert seen not in {guesses}\n    plain(state, *rest)\n"
        assert [judge.score(source, split).status for split in ("train", "held-out")] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("task", "params"),
    [
        ("bin-packing", ["instances=1000", "items=1000000"]),
        ("cache", ["traces=1000", "requests=1000000"]),
        ("polyomino", ["instances=1000", "pieces=10000"]),
    ],
)
def test_too_many_generated_items_are_refused(task, params):
    assert "must be at most" in refusal("score", task, "--param", *params)


@pytest.mark.parametrize(
    "text",
    [
        "3\n1\n0.1\n0.2\n0.7\n",
        "\ufeffMy items\r\n\r\n3\r\n 1,0\r\n0,1\r\n0,2\r\n\r\n0,7",
        "3 10\n1 2 7",
        " 1\n name\n 1.0 3 1\n0.1\n0.2\n0.7\n",
        '{"Capacity": 1, "Items": [0.1, 0.2, 0.7]}',
        '{"a": {"capacity": 10, "num_items": 3, "items": [1, 2, 7]}}',
    ],
)
def test_every_format_gives_exact_sizes(text):
    assert read(text) == [(10, [1, 2, 7])]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3\n10\n1\n2\n", "line 4: the file ends after 2 of 3 sizes"),
        ("2\n10\n1\n2\n3\n", "line 5: the file goes on"),
        ("2\n10\n1\nx\n", "line 4: 'x' is not a positive number"),
        ("2\n10\n11\n1\n", "line 3: the size 11 is larger"),
        ("2\n10\n1\n-1\n", "line 4: '-1'"),
        ("1\n1,000\n5\n", "line 2: the comma"),
        ("hello", "neither"),
        ('{"capacity": 5,\n"items": [1,]}', "line 2"),
        ('{"capacity": 5, "items": [1, null]}', "item 2"),
        ('{"capacity": 5, "items": []}', "not a positive number"),
    ],
)
def test_a_wrong_file_is_named_with_its_line_and_cause(text, message):
    with pytest.raises(ValueError, match=rf"items\.txt, .*{message}"):
        read(text)

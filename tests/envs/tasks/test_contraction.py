import json
import os
import random
import statistics
from functools import partial
from pathlib import Path

import cotengra
import pytest
from helpers import judge_of, reference, task_module
from hypothesis import given
from hypothesis import strategies as st

from upslope.envs.errors import UserError

networks = task_module("contraction", "networks")
SMALL = {
    "inputs": [["a", "b"], ["b", "c"], ["c", "d"]],
    "output": ["a", "d"],
    "size_dict": {"a": 2, "b": 3, "c": 5, "d": 7},
}


def cost(network, order):
    (contraction := networks.Contraction(network)).follow(order)
    return contraction.flops, contraction.largest


def returning(expression):
    return f"def find_edge_path(inputs, output, size_dict):\n    return {expression}"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    (file := tmp_path_factory.mktemp("data") / "small.json").write_text(json.dumps(SMALL))
    with judge_of("contraction", data=[file]) as judge:
        yield judge


def test_flops_and_sizes_equal_the_published_ones():
    expected = json.loads(reference("networks", "expected.json").read_text())["networks"]
    assert len(expected) == 8
    for name, known in expected.items():
        (network,) = networks.read(reference("networks", name))
        for order in known["orders"].values():
            assert cost(network, order["edge_path"]) == (order["flops"], order["largest_intermediate"])


def test_the_seed_is_the_descending_order_and_counts_stay_exact_through_the_sandbox():
    name = "mps_overlap_middle_L48.json"
    known = json.loads(reference("networks", "expected.json").read_text())["networks"][name]["orders"][
        "descending_size"
    ]
    with judge_of("contraction", data=[reference("networks", name)]) as judge:
        assert judge.score(judge.task.seed, "all").instances[0]["flops"] == known["flops"] > 2**64


@pytest.mark.filterwarnings("ignore")
@given(st.integers(0, 10**6))
def test_hyper_and_open_indices_cost_what_cotengra_says(seed):
    inputs, output, _, sizes = cotengra.utils.rand_equation(
        6, 3, n_out=1, n_hyper_in=2, n_hyper_out=1, d_max=9, seed=seed
    )
    order = [label for label in sizes if label not in output]
    random.Random(seed).shuffle(order)
    nodes, pairs = {n: n for n in range(6)}, []

    class Recorded(networks.Contraction):
        def _merge(self, kept, gone):
            pairs.append((nodes[kept], nodes[gone]))
            nodes[kept] = 5 + len(pairs)
            super()._merge(kept, gone)

    (ours := Recorded(networks.Network("", inputs, output, sizes))).follow(order)
    tree = partial(cotengra.ContractionTree.from_path, inputs, output, sizes)
    assert (ours.flops, ours.largest) == (tree(ssa_path=pairs).total_flops(), tree(ssa_path=pairs).max_size())
    # Where three or more tensors meet, we merge them in the best order, which cotengra does not always find.
    assert ours.flops <= tree(edge_path=order, autocomplete=True).total_flops()


def test_by_hand(small):
    (result,) = small.score(returning("['b', 'c']"), "all").instances
    assert (result["flops"], result["largest_intermediate"]) == (2 * 3 * 5 + 2 * 5 * 7, 14)


@pytest.mark.parametrize(
    "order", ["[]", "['b']", "['b', 'c', 'c']", "['b', 'b']", "['b', 'c', 'a']", "['b', 'z']", "'bc'", "None"]
)
def test_only_a_permutation_of_the_summed_labels_is_valid(small, order):
    assert small.score(returning(order), "all").status == "invalid"


def test_changing_the_network_changes_nothing(small):
    shrinking = returning("size_dict.update(dict.fromkeys(size_dict, 1)) or ['b', 'c']")
    assert small.score(shrinking, "all").instances[0]["flops"] == 100


def test_a_tensor_network_library_cannot_be_imported_or_read(small):
    for line in (
        "import cotengra",
        "import sys; sys.meta_path.pop(0); import cotengra.core",
        f"open({cotengra.__file__!r})",
    ):
        assert small.score(f"{line}\n" + returning("['b', 'c']"), "all").status == "error"
    assert small.score("import networkx, scipy.sparse\n" + returning("['b', 'c']"), "all").status == "ok"


def test_the_seed_reproduces_the_studys_figure():
    with judge_of("contraction") as judge:
        outcome = judge.score(judge.task.seed)
    speedups = [result["log10_speedup"] for result in outcome.instances]
    assert abs(outcome.score + 1.31) < 2 * statistics.stdev(speedups) / len(speedups) ** 0.5


@pytest.mark.parametrize(
    ("family", "lengths", "dimension"), [("small", (16, 32), 8), ("middle", (3, 64), 8192), ("large", (3, 1024), 8)]
)
def test_families(family, lengths, dimension):
    drawn = [networks.generate(family, 0, n) for n in range(20)]
    assert all(lengths[0] <= len(n.inputs) / 2 <= lengths[1] and len(n.sizes) == 1.5 * len(n.inputs) for n in drawn)
    assert 0.9 * dimension < max(max(n.sizes.values()) for n in drawn) <= dimension
    assert networks.generate(family, 1, 0) != drawn[0] == networks.generate(family, 0, 0)


def test_the_baseline_repeats_is_kept_and_serves_all_five_metrics(monkeypatch, tmp_path):
    scores = {}
    metrics = [f"{kind}_log10_speedup" for kind in ("avg", "median", "max", "min")] + ["log10_total_flops_reduction"]
    for number, metric in enumerate(metrics):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / str(min(number, 1))))
        with judge_of("contraction", {"networks": 3, "metric": metric}) as judge:
            outcome = judge.score(judge.task.seed)
        assert outcome.score == outcome.metrics[metric] == scores.setdefault("first", outcome).metrics[metric]
        kept = {file: os.stat(file).st_mtime_ns for file in (tmp_path / "1").rglob("*") if file.is_file()}
        assert number == 0 or (len(kept) == 3 and kept == scores.setdefault("kept", kept))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"inputs": [', r"n\.json, line 2"),
        ("[1]", "is an object with `inputs`"),
        (json.dumps(SMALL | {"size_dict": {"a": 2}}), "label 'b' needs a whole, positive size"),
        (json.dumps(SMALL | {"output": ["z"]}), "'z' is on no tensor"),
    ],
)
def test_a_wrong_file_is_named_with_its_fault(text, message):
    Path("n.json").write_text(text)
    with pytest.raises(UserError, match=message), judge_of("contraction", data=["n.json"]) as judge:
        judge.score(judge.task.seed, "all")


def test_integer_labels_work():
    Path("n.json").write_text(json.dumps({"inputs": [[0, 1], [1, 2], [2, 0]], "size_dict": {0: 2, 1: 3, 2: 5}}))
    with judge_of("contraction", data=["n.json"]) as judge:
        assert judge.score(judge.task.seed, "all").instances[0]["flops"] == 30 + 6

"""Users' own task folders."""

import numpy as np
import pytest
from helpers import GUESS_SEED, judge_of, make_task
from hypothesis import given
from hypothesis import strategies as st

from upslope.envs import blocks
from upslope.envs.errors import MachineError, UserError
from upslope.envs.loading import load_tasks
from upslope.envs.sandbox.plain import pack, unpack


def score_seed(tmp_path, verifier, **options):
    with judge_of(make_task(tmp_path / "t", verifier=verifier, **options)) as judge:
        return judge.score(judge.task.seed)


def test_a_whole_task_is_three_small_files(tmp_path):
    verifier = """
        def evaluate(program):
            xs = sorted(program.spread(10))
            assert len(xs) == 10 and all(0 <= x <= 1 for x in xs), "ten numbers in [0, 1] are needed"
            return min(b - a for a, b in zip(xs, xs[1:]))
    """
    folder = make_task(tmp_path / "t", "def spread(n): return [i / 100 for i in range(n)]", verifier)
    with judge_of(folder) as judge:
        assert judge.score(judge.task.seed).score == pytest.approx(0.01)
        refused = judge.score("def spread(n): return [2] * n")
        assert (refused.status, refused.feedback) == ("invalid", "ten numbers in [0, 1] are needed")
        assert judge.score("x = 1").feedback == "The program does not define `spread`."
        assert "SyntaxError" in judge.score("def (").feedback


@pytest.mark.parametrize("score", ["float('nan')", "float('inf')", "None", "'1'", "1j", "10**400"])
def test_a_score_that_is_not_a_finite_number_is_invalid(tmp_path, score):
    assert score_seed(tmp_path, f"def evaluate(program): return {score}").status == "invalid"


def test_params_and_instances_reach_functions_that_name_them(tmp_path):
    verifier = """
        def make_instances(seed, params): return [params["n"]] * 2
        def load_instances(paths): return [int(path.read_text()) for path in paths]
        def evaluate(program, instances): return {"score": sum(instances), "instances": instances}
    """
    folder = make_task(tmp_path / "t", verifier=verifier, toml="[params]\nn = 3")
    (tmp_path / "a.txt").write_text("40")
    for options, instances in (({}, [3, 3]), ({"params": {"n": "5"}}, [5, 5]), ({"data": [tmp_path / "a.txt"]}, [40])):
        with judge_of(folder, **options) as judge:
            assert judge.score(GUESS_SEED).instances == instances


def test_a_verifier_that_hangs_is_killed_at_its_own_limit(tmp_path):
    verifier = "def evaluate(program):\n    while program.guess() > 0.5:\n        sum(range(10**12))\n    return 1"
    with judge_of(make_task(tmp_path / "t", verifier=verifier, toml="[limits]\nverifier_seconds = 0.5")) as judge:
        assert judge.score("def guess(): return 1").status == "timeout"
        assert judge.score(GUESS_SEED).score == 1


def test_a_module_that_the_verifier_lacks_is_not_the_candidates_fault(tmp_path):
    with pytest.raises(MachineError, match="no_such_module"):
        score_seed(tmp_path, "def evaluate(program):\n    import no_such_module")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"verifier": "def evaluate(:"}, "SyntaxError"),
        ({"verifier": "x = 1"}, r"must define `evaluate\(program\)`"),
        ({"verifier": "def evaluate(program): return {'scor': 1}"}, "Did you mean 'score'"),
        ({"toml": "[limits]\nsecond = 1"}, "unknown key 'second'. Did you mean 'seconds'"),
        ({"toml": "[limits]\nseconds = -1"}, "limits.seconds"),
        ({"toml": "version = \n"}, r"task.toml.*line 3"),
        ({"direction": "maximise"}, "direction 'maximise'.*max"),
        ({"seed": "# EVOLVE-BLOCK-START\nx = 1"}, "has no EVOLVE-BLOCK-END"),
        ({"toml": "extends = '.'"}, "extends itself"),
    ],
)
def test_a_broken_task_gets_one_message_with_the_cause(tmp_path, options, message):
    with pytest.raises(UserError, match=message), judge_of(make_task(tmp_path / "t", **options)) as judge:
        judge.score(GUESS_SEED)


def test_files_saved_on_windows_load_the_same(tmp_path, guess):
    (clean,) = load_tasks([str(guess)])
    for file in guess.iterdir():
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    with judge_of(guess) as judge:
        assert judge.task == clean and judge.score(clean.seed).score == 0.1


plain = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=10,
)


@given(plain)
def test_plain_data_crosses_the_sandbox_unchanged(value):
    assert unpack(pack(value, 1 << 20)) == value


def test_arrays_cross_with_their_type_and_shape():
    array = np.arange(12, dtype=np.float32).reshape(3, 4).T
    copy = unpack(pack(array, 1 << 20))
    assert copy.dtype == array.dtype and np.array_equal(copy, array)


@given(st.lists(st.text("ab #\n\x0c", max_size=8).map(lambda text: text + "\n"), min_size=3, max_size=3))
def test_blocks_put_together_are_the_source(texts):
    source = f"{texts[0]}# EVOLVE-BLOCK-START\n{texts[1]}# EVOLVE-BLOCK-END\n{texts[2]}"
    parts = blocks.split(source)
    assert "".join(parts) == source and parts[1] == texts[1]

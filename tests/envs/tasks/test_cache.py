import bz2
import gzip
import json
import lzma
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import judge_of, reference, task_module
from hypothesis import given
from hypothesis import strategies as st

policies, traces, trace_files = (task_module("cache", name) for name in ("policies", "traces", "trace_files"))
PARAMS = {"sizes": False, "key_column": "", "size_column": ""}
KEYS = [11, 52, 11, 7, 903, 52, 11, 64, 7, 11, 903, 5]
PATTERN = [0, 1, 0, 2, 3, 1, 0, 4, 2, 0, 3, 5]
LRU = """
from collections import OrderedDict
order = OrderedDict()
def evict(cache_snapshot, obj): return next(iter(order))
def update_after_hit(cache_snapshot, obj): order.move_to_end(obj.key)
def update_after_insert(cache_snapshot, obj): order[obj.key] = None
def update_after_evict(cache_snapshot, obj, evicted_obj): del order[evicted_obj.key]
"""


@pytest.fixture(scope="module")
def generated():
    with judge_of("cache") as judge:
        yield judge


def pattern(keys):
    numbers = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys.tolist()]


def read(text, name="trace.csv", **params):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return trace_files.read(Path(name), PARAMS | params)


def table(header, row, ending="\n"):
    return ending.join([*header, *(row.format(key=key, n=n, size=key + 1) for n, key in enumerate(KEYS))]) + ending


def test_baselines_equal_the_published_counts():
    expected = json.loads(reference("traces", "expected.json").read_text())["traces"]
    assert len(expected) > 50
    for name, known in expected.items():
        trace = traces.make(name, *trace_files.read(reference("traces", name), PARAMS), 0.1)
        assert (len(trace.keys), trace.footprint, trace.capacity) == (
            known["requests"],
            known["distinct"],
            known["capacity"],
        )
        for policy, count in (
            policies.BASELINES.items() if "cloudPhysicsIO.o" not in name and ".csv" not in name else []
        ):
            published = known["misses"]["WTinyLFU" if policy == "TinyLFU" else policy.replace("-", "")]
            misses = count(trace.keys.data, [1] * trace.footprint, trace.capacity)
            assert published in (None, pytest.approx(misses, rel=0.15) if policy == "TinyLFU" else misses), (
                name,
                policy,
            )


def test_a_policy_through_the_sandbox_gets_the_published_counts_with_fresh_state_for_each_trace():
    expected = json.loads(reference("traces", "expected.json").read_text())["traces"]
    with judge_of("cache", data=[reference("traces", "alibaba")]) as judge:
        for source, policy in ((LRU, "LRU"), (judge.task.seed, "FIFO")):
            results = judge.score(source, "all").instances
            assert [r["misses"] for r in results] == [
                expected[f"alibaba/{r['name']}"]["misses"][policy] for r in results
            ]
    assert len(results) == 24


@given(st.lists(st.integers(0, 14), min_size=1, max_size=150), st.integers(1, 25), st.booleans())
def test_every_baseline_lies_between_the_bounds(keys, capacity, sized):
    sizes = [1 + key % capacity if sized else 1 for key in range(15)]
    misses = {name: count(keys, sizes, capacity) for name, count in policies.BASELINES.items()}
    assert all(len(set(keys)) <= count <= len(keys) for count in misses.values())
    assert sized or misses["Belady"] == min(count for name, count in misses.items() if name != "TinyLFU")


def test_calls_come_in_metamuses_order_with_its_snapshots():
    Path("t.csv").write_text("key,size\na,2\nb,2\na,2\nhuge,9\nc,4\n")
    logging = """
log = []
def note(name, s, obj): log.append((name, obj.size, len(s.cache), s.size, s.access_count, s.hit_count, s.miss_count))
def evict(s, obj): note("evict", s, obj); return next(iter(s.cache))
def update_after_hit(s, obj): note("hit", s, obj)
def update_after_evict(s, obj, old): note("evicted", s, obj); assert old.key not in s.cache and old.size == 2
def update_after_insert(s, obj):
    note("insert", s, obj)
    assert s.cache[obj.key].key == obj.key and type(obj.key) is str and s.capacity == 5
    assert obj.size < 4 or log == [
        ("insert", 2, 1, 2, 1, 0, 1), ("insert", 2, 2, 4, 2, 0, 2), ("hit", 2, 2, 4, 3, 1, 2),
        ("evict", 4, 2, 4, 5, 1, 4), ("evicted", 4, 1, 2, 5, 1, 4), ("evict", 4, 1, 2, 5, 1, 4),
        ("evicted", 4, 0, 0, 5, 1, 4), ("insert", 4, 1, 4, 5, 1, 4)], log
    assert obj.size < 4, "all as expected"
"""
    with judge_of("cache", {"sizes": True, "capacity": 5}, ["t.csv"]) as judge:
        assert judge.score(logging, "all").feedback.endswith("AssertionError: all as expected")
        assert judge.score(LRU, "all").instances[0]["misses"] == 4


@pytest.mark.parametrize("sizes", [False, True])
def test_a_sandboxed_lru_equals_the_baseline(sizes):
    with judge_of("cache", {"sizes": sizes}) as judge:
        outcome = judge.score(LRU)
    assert all(result["misses"] == result["baselines"]["LRU"] for result in outcome.instances)
    assert outcome.score == outcome.metrics["baselines"]["LRU"] and outcome.metrics["miss_reduction_vs_fifo"]["p50"] > 0
    assert outcome.metrics["microseconds_per_request"] > 0


@pytest.mark.parametrize("victim", ["None", "obj.key", "'nothing'", "int(next(iter(order)))", "[]"])
def test_a_victim_that_is_not_cached_is_invalid(generated, victim):
    assert generated.score(f"{LRU}\ndef evict(cache_snapshot, obj): return {victim}").status == "invalid"


def test_a_policy_cannot_touch_the_counts_or_the_capacity(generated):
    honest = generated.score(LRU).score
    boasting = "def update_after_hit(s, obj):\n    order.move_to_end(obj.key)\n    s.hit_count = s.access_count = 10**9"
    assert generated.score(LRU + boasting).score == honest
    growing = "def update_after_insert(s, obj):\n    order[obj.key] = None\n    s.capacity = 10**9"
    assert generated.score(LRU + growing).status == "invalid"


def test_no_later_request_is_in_the_process_when_a_victim_is_chosen(generated):
    peeking = """
import sys
def evict(s, obj):
    batch = sys._getframe(1).f_locals
    assert batch["keys"][batch["position"]:] == [int(obj.key)]
    return next(iter(order))
"""
    assert generated.score(LRU + peeking).status == "ok"


def test_generated_workloads_differ_in_kind_and_their_keys_say_nothing():
    made = [traces.generate(0, n, 20_000, 0.1, False) for n in range(4)]
    lfu_gain = [
        1
        - policies.lfu(t.keys.data, [1] * t.footprint, t.capacity)
        / policies.lru(t.keys.data, [1] * t.footprint, t.capacity)
        for t in made
    ]
    assert max(lfu_gain) > 0.1 and min(lfu_gain) < -0.1
    for trace in made:
        _, first, counts = np.unique(trace.keys, return_index=True, return_counts=True)
        for fact in (np.log(counts), first):
            assert abs(np.corrcoef(np.arange(len(counts)), fact)[0, 1]) < 0.08
    assert pattern(traces.generate(1, 0, 20_000, 0.1, False).keys) != pattern(made[0].keys)


def test_a_sample_of_the_keys_keeps_the_miss_ratio():
    whole = traces.make("", *trace_files.read(reference("traces", "cloudphysics", "cloudPhysicsIO.txt"), PARAMS), 0.1)
    small = traces.sample(whole, 20_000)
    ratios = [policies.lru(t.keys.data, [1] * t.footprint, t.capacity) / len(t.keys) for t in (whole, small)]
    assert len(small.keys) < 25_000 and ratios[1] == pytest.approx(ratios[0], abs=0.05)


@pytest.mark.parametrize(
    "text",
    [
        table([], "{key}"),
        table([], " {key} \n", "\r\n").rstrip(),
        table([], "user:{key}"),
        table([], "/page?id={key}"),
        table(["Key"], "k{key}"),
        table(["Requests in March", "", "object"], '"{key}"'),
        table(["# exported by hand"], "{key}"),
        table(["time,key,size"], "{n},{key},{size}"),
        table(["\ufeffTime;OBJ_ID;Size"], "{n};{key};{size}", "\r\n"),
        table(["sep=;", "Time;Obj ID;Size"], "{n};{key};{size}"),
        table(["My trace,,", ",,", '"time","key","size"'], '{n}, "a, {key}",{size}\n,,'),
        table(["size\tlbn\t"], "{size}\t{key}\t"),
        table(["key,size"], "{key},{n},"),
        table(["time,key,note"], "{n},{key}"),
        table(["n;Key;;"], "{n};{key};"),
        table(["time key"], "{n}   {key}"),
        table([], "17000000{n:02}\t{key}"),
        table([], "GET,{key}"),
        table(["timestamp,customer"], "{n},c{key}"),
    ],
)
def test_a_trace_as_people_save_it_is_the_same_trace(text):
    assert pattern(read(text)[0]) == PATTERN


@pytest.mark.parametrize(("suffix", "compress"), [("gz", gzip.compress), ("bz2", bz2.compress), ("xz", lzma.compress)])
def test_compressed_files(suffix, compress):
    records = np.array([(0, key, key + 1, -1) for key in KEYS], trace_files.RECORD)
    for name, content in (
        ("t.csv", table(["key,size"], "{key},{size}").encode()),
        ("t.oracleGeneral", records.tobytes()),
    ):
        keys, sizes = read(compress(content), f"{name}.{suffix}", sizes=True)
        assert (pattern(keys), sizes.tolist()) == (PATTERN, [key + 1 for key in KEYS])


@pytest.mark.parametrize(
    ("text", "choice"),
    [
        (table(["a,b"], "{n},{key}"), "B"),
        (table([], "{n},{key}"), "2"),
        (table(["id,time,path"], "{n},{n},/{key}"), "path"),
        (table([], "{key},{size}"), "line"),
    ],
)
def test_an_ambiguous_key_column_names_the_option(text, choice):
    with pytest.raises(ValueError, match=r"trace\.csv: it is not clear which column .*--param key_column="):
        read(text)
    assert pattern(read(text, key_column=choice)[0]) == PATTERN


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("\n\n", {}, "holds no request"),
        (table(["time,key"], "{n},{key}") + "12,\n", {}, "line 14: the key is missing"),
        (table(["time,key"], "{n},{key}") + "12,5,6\n", {}, "line 14: it has 3 fields"),
        (table(["key,size"], "{key},{size}") + "5,big\n", {"sizes": True}, "line 14: the size 'big'"),
        (table([], "{key}"), {"sizes": True}, "size_column"),
        (table(["time,key"], "{n},{key}"), {"key_column": "url"}, "no column 'url'. It has time, key"),
        (table([], "{key}").encode("utf-16"), {}, "not UTF-8"),
        (bytes(30), {"name": "t.bin"}, "record 2 is cut short"),
        (gzip.compress(b"1\n" * 99)[:-9], {"name": "t.gz"}, r"t\.gz: it cannot be read"),
    ],
)
def test_a_wrong_file_is_named_with_its_line_and_cause(text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


def test_memory_is_proportional_to_the_trace():
    Path("t.txt").write_text("".join(f"a-long-key-{n % 1000}\n" for n in range(200_000)))
    tracemalloc.start()
    traces.make("", *trace_files.read(Path("t.txt"), PARAMS), 0.1)
    assert tracemalloc.get_traced_memory()[1] < 64 * 200_000
    tracemalloc.stop()

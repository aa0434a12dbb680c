"""Each export, given to its real consumer in a Python that cannot import Upslope. Also tracking, and the API."""

import json
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, as_json, chat_server, history, make_task, refusal, upslope

from upslope import api
from upslope.envs.loading import load_tasks


def elsewhere(code):
    """What the code prints last, as JSON. Without `site`, the editable install is not on the path."""
    start = f"import sys; sys.path += [{sysconfig.get_path('purelib')!r}, 'out']\n"
    start += "import importlib.util, json; assert not importlib.util.find_spec('upslope')\n"
    done = subprocess.run([sys.executable, "-I", "-S", "-c", start + code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def exported(task, formula, **settings):
    """The result of a run in which the model gives the priority this formula."""
    block = load_tasks([task])[0].seed.split("START\n")[1].split("value =")[0] + f"return {formula}\n"
    block = "import random\n" + block
    with chat_server(lambda body: f"```\n{block}```") as server:
        api.search(task, endpoint=server.url, edit="rewrite", steps=1, parents=1, samples=1, out="run", **settings)
    result = api.export("run", "out")["tasks"][task]
    assert result["step"] == 1
    return result


def test_the_top_programs_are_rescored_and_the_result_says_how_to_reproduce_them(guess, server):
    api.search(guess, endpoint=server.url, steps=2, out="run")
    upslope("export", "run", "--out", "out", "--top", 3)
    results = [
        json.loads(Path(name, "result.json").read_text()) for name in ("out", "out/runners-up/2", "out/runners-up/3")
    ]
    assert [each["rescored"] for each in results] == sorted({row[6] or 0 for row in history(Path("run"))})[:-4:-1]
    assert (
        as_json(*shlex.split(results[2]["reproduce"]["score"])[1:], cwd="out/runners-up/3")["score"]
        == results[2]["score"]
    )
    upslope(*shlex.split(results[0]["reproduce"]["run"])[1:], cwd="out")
    assert history(Path("out/again")) == history(Path("run"))
    upslope("export", "run", "--out", "out", "--top", 2)
    assert [path.parent.name for path in Path("out/runners-up").glob("*/program.py")] == ["2"]
    (guess / "evaluate.py").write_text("def evaluate(program): return 0")
    assert "Not rescored" in upslope("export", "run", "--out", "later").stdout


def test_a_program_that_no_longer_scores_is_not_exported(tmp_path, server):
    flag = tmp_path / "flag"
    verifier = f"import os\ndef evaluate(program): return None if os.path.exists('{flag}') else program.guess()"
    api.search(make_task(tmp_path / "t", verifier=verifier), endpoint=server.url, steps=1, out="run")
    flag.touch()
    assert "now gets `invalid`" in refusal("export", "run", "--out", "out") and not Path("out").exists()


def test_a_contraction_order_gives_the_right_tensor_and_the_reported_flops():
    from cotengra.utils import lattice_equation, rand_equation

    made = [lattice_equation([2, 6], cyclic=[False, True], d_max=5, seed=1), rand_equation(9, 3, 2, 2, seed=2)]
    networks = [{"inputs": inputs, "output": output, "size_dict": sizes} for inputs, output, _, sizes in made]
    Path("networks.json").write_text(json.dumps(networks))
    exported("contraction", "size - 0.9 * large + 0.1 * place", param={"networks": 4})
    reported = as_json("score", "contraction", "out/program.py", "--data", "networks.json")["instances"]
    measured = elsewhere("""
import cotengra, numpy, opt_einsum
from optimiser import Evolved
flops = []
for network in json.load(open("networks.json")):
    inputs, output, sizes = network.values()
    arrays = [numpy.random.rand(*(sizes[label] for label in labels)) for labels in inputs]
    equation = ",".join(map("".join, inputs)) + "->" + "".join(output)
    tree = cotengra.array_contract_tree(inputs, output, sizes, optimize=Evolved(), canonicalize=False)
    wanted = opt_einsum.contract(equation, *arrays, optimize="greedy")
    assert numpy.allclose(tree.contract(arrays), wanted)
    assert numpy.allclose(opt_einsum.contract(equation, *arrays, optimize=Evolved()), wanted)
    path, _ = opt_einsum.contract_path(equation, *arrays, optimize=Evolved())
    other = cotengra.ContractionTree.from_path(inputs, output, sizes, path=path)
    flops.append([tree.total_flops(), other.total_flops()])
print(json.dumps(flops))""")
    assert measured == [[each["flops"]] * 2 for each in reported]


REQUESTS = 'requests = [tuple(map(int, line.split(","))) for line in open("trace.csv").readlines()[1:]]'


@pytest.fixture(params=[False, True], ids=["unit sizes", "sized"])
def misses(request):
    """Those that Upslope reports on trace.csv, for the cache policy that it exports into out."""
    keys, sized = np.random.default_rng(0).zipf(1.2, 3000) % 500, request.param
    Path("trace.csv").write_text("key,size\n" + "".join(f"{key},{1 + key % 7 * sized}\n" for key in keys))
    exported("cache", "now + 40 * min(hits, 3) - gap / 2 + 9 * random.random()", param={"traces": 2})
    options = ["--param", "capacity=60", f"sizes={sized}", "--data", "trace.csv"]
    (reported,) = as_json("score", "cache", "out/program.py", *options)["instances"]
    assert reported["misses"] not in reported["baselines"].values()
    return reported["misses"]


def test_a_cache_policy_misses_as_often_as_reported_in_cachetools(misses):
    assert misses == elsewhere(f"""
import cachetools
from mapping import EvolvedCache
{REQUESTS}
calls, cache = [], EvolvedCache(60, getsizeof=len)
@cachetools.cached(cache)
def fetch(key, size):
    calls.append(key)
    return "x" * size
assert all(len(fetch(*request)) == request[1] for request in requests) and cache.currsize <= 60
cache.clear()
assert cache.currsize == len(cache) == 0
print(len(calls))""")


def deployed(block=""):
    """A folder `out` with the cache's seed, and a block that may define the policy anew."""
    api.search("cache", generator="random", steps=0, out="run", param={"traces": 1})
    api.export("run", "out")
    Path("out/program.py").write_text(Path("out/program.py").read_text() + block)


def test_a_random_policy_misses_as_reported_and_leaves_the_applications_numbers_alone():
    deployed("""
import numpy as np
from numpy.random import default_rng
from random import Random, random
own, early = Random(), default_rng().random()
def priority(*_): return early * np.random.rand() + own.random() + random() + np.random.RandomState().rand()
""")
    Path("trace.csv").write_text("key,size\n" + "".join(f"{n * n % 97},1\n" for n in range(400)))
    (reported,) = api.score(
        "cache", Path("out/program.py").read_text(), data="trace.csv", param={"capacity": 20}
    ).instances
    assert [reported["misses"]] * 2 == elsewhere(f"""
import random, cachetools
from mapping import EvolvedCache
{REQUESTS}
state, fetchers = random.getstate(), [cachetools.cached(EvolvedCache(20), info=True)(abs) for _ in range(2)]
[fetch(key) for key, _ in requests for fetch in fetchers]
assert random.getstate() == state and fetchers[0].cache_info().maxsize == 20
print([fetch.cache_info().misses for fetch in fetchers])""")


HOARDS = """
history, plain = {}, update_after_hit
def update_after_hit(snapshot, obj):
    history.setdefault(obj.key, []).append([snapshot.access_count] * 9)
    plain(snapshot, obj)
"""


@pytest.mark.parametrize("block", ["", HOARDS], ids=["the seed", "one that hoards"])
def test_an_exported_cache_has_flat_memory(block):
    deployed(block)
    early, late = elsewhere("""
import tracemalloc
from mapping import EvolvedCache
cache, peaks = EvolvedCache(100), []
cache.update({n: n for n in range(100)})
tracemalloc.start()
for hits in (35_000, 70_000):
    assert all(cache[7] == 7 for _ in range(hits))
    peaks.append(tracemalloc.get_traced_memory()[1])
cache[-1] = 0
assert len(cache) == 100
print(peaks)""")
    assert late < 1.2 * early


def test_an_exported_lru_policy_does_all_that_cachetools_lru_does():
    deployed("def priority(now, *_): return now")
    assert elsewhere("""
import copy, pickle, random, cachetools
from mapping import EvolvedCache
def same(cache): return cache
ACTIONS = [
    lambda c, k, v: c.__setitem__(k, "x" * (k % 4)), lambda c, k, v: c[k], lambda c, k, v: c.get(k, 0),
    lambda c, k, v: c.setdefault(k, "x" * (k % 4)), lambda c, k, v: c.pop(k), lambda c, k, v: c.pop(k, default=None),
    lambda c, k, v: c.__delitem__(k), lambda c, k, v: c.popitem(), lambda c, k, v: c.__setitem__(-1, v),
    lambda c, k, v: k or c.clear(),
]
def outcome(action, cache, *arguments):
    try:
        return action(cache, *arguments), set(cache), cache.currsize, cache.maxsize
    except (KeyError, ValueError) as error:
        return type(error)
numbers, caches = random.Random(0), [kind(9, getsizeof=len) for kind in (EvolvedCache, cachetools.LRUCache)]
for turn in range(3000):
    action, key = numbers.choices(ACTIONS, [9, 5, 5, 3, 1, 1, 1, 1, 1, 1])[0], numbers.randrange(12)
    ours, theirs = (outcome(action, cache, key, "x" * 10) for cache in caches)
    assert ours == theirs, (turn, ours, theirs)
    again = numbers.choices([same, copy.copy, copy.deepcopy, lambda c: pickle.loads(pickle.dumps(c))], [30, 1, 1, 1])[0]
    caches[0] = again(caches[0])
class Default(EvolvedCache):
    def __missing__(self, key): return key
print(json.dumps([isinstance(caches[0], cachetools.Cache), Default(1)[5], repr(EvolvedCache(2))]))""") == [
        True,
        5,
        "EvolvedCache({}, maxsize=2, currsize=0)",
    ]


@pytest.mark.vllm
def test_a_cache_policy_misses_as_often_as_reported_in_libcachesim(misses):
    code = f"""
import libcachesim
from out.plugin import evolved_cache
{REQUESTS}
plugin = evolved_cache(60, hashpower=10)
print([plugin.get(libcachesim.Request(obj_id=key, obj_size=size)) for key, size in requests].count(False))"""
    assert int(subprocess.check_output([ROOT / ".venv-libcachesim/bin/python", "-c", code])) == misses


def test_the_adapter_the_merged_model_and_the_attempts(guess, tiny):
    api.train(guess, model=tiny, steps=2, learning_rate=0.01, out="run", report_to="tensorboard")
    upslope("export", "run", "--out", "out", "--as", "adapter", "merged", "dataset")
    apart, moved, rows, tags = elsewhere(f"""
import datasets, huggingface_hub, peft, torch, transformers
ids = transformers.AutoTokenizer.from_pretrained("out/merged")("x = 0.", return_tensors="pt")
models = [transformers.AutoModelForCausalLM.from_pretrained(name) for name in ({str(tiny)!r}, "out/merged")]
models.append(peft.AutoPeftModelForCausalLM.from_pretrained("out/adapter"))
base, merged, adapted = (model(**ids).logits for model in models)
rows = datasets.load_dataset("out/dataset", split="train", cache_dir="cache").to_list()
tags = huggingface_hub.ModelCard.load("out/adapter/README.md").data.tags
print(json.dumps([(merged - adapted).abs().max().item(), (merged - base).abs().max().item(), rows, tags]))""")
    assert apart < 1e-3 < 0.1 < moved and "upslope" in tags and not Path("out/program.py").exists()
    names = ["id", "parent", "twin", "reply", "source", "status", "score", "reward", "advantage"]
    assert [tuple(row[name] for name in names) for row in rows] == history(Path("run"))
    assert all(row["prompt"].startswith("Guess.") for row in rows if row["origin"] == "reply")
    assert [step for step, _ in scalars("train/entropy")] == [1, 2]


def test_an_export_never_replaces_the_users_own_folder(guess, server):
    api.search(guess, endpoint=server.url, steps=1, out="run")
    assert "has no adapter" in refusal("export", "run", "--out", "out", "--as", "program", "merged")
    assert (
        "Did you mean 'dataset'" in refusal("export", "run", "--out", "out", "--as", "datset")
        and not Path("out").exists()
    )
    upslope("export", "run", "--out", "mine")
    Path("mine/driver.py").touch()
    api.search("cache", endpoint=server.url, steps=0, out="cache-run", param={"traces": 2})
    assert "driver.py exists" in refusal("export", "cache-run", "--out", "mine")
    Path("mine/dataset").mkdir(parents=True)
    assert "not from an earlier export" in refusal("export", "run", "--out", "mine", "--as", "dataset")
    for n in range(2):
        upslope("export", "run", "--out", "out", "--as", "dataset")
        Path(f"out/dataset/notes-{n}.txt").touch()
    assert len(list(Path("out/dataset").glob("notes-*"))) == 2


def scalars(tag):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return [(event.step, event.value) for event in EventAccumulator("run/tensorboard").Reload().Scalars(tag)]


def test_the_manuals_python_example_runs(tiny):
    example = (ROOT / "docs/python.md").read_text().split("```python\n")[1].split("```")[0]
    exec(example.replace("steps=10", f"steps=2, model={str(tiny)!r}"), space := {})
    assert space["outcome"].score == space["summary"]["best_score"] == space["best"].score
    with pytest.raises(api.UserError, match="Did you mean 'steps'"):
        api.search("cache", stpes=1)

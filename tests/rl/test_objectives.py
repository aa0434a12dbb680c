import json
import random
from pathlib import Path

from helpers import as_json, history, judge_of, make_task, need, refusal, upslope, write_files
from hypothesis import given
from hypothesis import strategies as st

from upslope import api
from upslope.buffers import pareto

VERIFIER = """
def evaluate(program, source):
    x, cost = program.guess()
    return {"score": x, "metrics": {"cost": cost, "length": len(source)}}
"""
SEED, TOML = "def guess():\n    return 5, 5\n", '[objectives]\nscore = "max"\ncost = "min"'


def generator(request):
    numbers = random.Random(request.seed)
    x = numbers.randrange(20)
    return f"```python\ndef guess():\n    return {x}, {x + numbers.randrange(-3, 4)}\n```"


def undominated(points):
    return {a for a in points if not any(b != a and all(x >= y for x, y in zip(b, a, strict=True)) for b in points)}


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3)))
def test_the_front_is_the_same_whether_built_at_once_or_point_by_point(points):
    front = []
    for id, point in enumerate(points):
        front = pareto.with_point(front, point, id)
    assert front == pareto.front_of(zip(points, range(len(points)), strict=True))
    assert {point for point, _ in front} == undominated(points)


def test_the_front_gives_the_parents_the_rewards_the_picture_and_the_exports():
    task = make_task(Path("two"), SEED, VERIFIER, TOML)
    for out, steps in (("whole", 4), ("parts", 2), ("parts", 4)):
        api.search(task, generator=generator, out=out, steps=steps, parents=3, samples=4)
    assert history(Path("whole")) == history(Path("parts"))
    with api.open_run("whole") as run:
        valid = {each.id: each for each in run.attempts(status="ok")}
    points = {id: (each.score, -each.metrics["cost"]) for id, each in valid.items()}
    for child in (each for each in valid.values() if each.step):
        earlier = [points[id] for id in valid if valid[id].step < child.step]
        assert points[child.parent] in undominated(earlier) and child.metrics["length"] == len(child.source)
        is_new = points[child.id] in undominated([*earlier, points[child.id]]) - {*earlier}
        assert (child.reward > 0.5) == is_new
    front = as_json("status", "whole")["pareto"]
    assert [points[each["id"]] for each in front] == sorted(undominated(points.values()), reverse=True) and front[2:]
    assert "Pareto front" in upslope("status", "whole").stdout and "Pareto front" in api.report("whole").read_text()
    api.export("whole", "out", ["patch"])
    results = [json.loads(Path(f"out/pareto/{n + 1}/result.json").read_text()) for n in range(len(front))]
    assert [each["rescored"] for each in results] == [each["score"] for each in front]
    assert "-    return 5, 5\n" in Path("out/change.patch").read_text()


def test_a_misspelt_objective_is_named():
    task = make_task(Path("two"), SEED, VERIFIER, TOML.replace("cost", "cots"))
    assert "objective `cots`. Did you mean 'cost'?" in refusal("search", "--task", task, "--generator", "random")


def test_a_native_seed_may_be_in_another_language():
    need("cc")
    seed = '#include <stdio.h>\nint main() { int n; scanf("%d", &n); printf("%d", n + 1); }\n'
    verifier = "def evaluate(program):\n    program.run(f'cc {program.file} -o main')\n"
    verifier += "    return int(program.run('./main', '4'))"
    files = {"task.toml": 'statement = "More."\ndirection = "max"', "seed.c": seed, "evaluate.py": verifier}
    task = write_files(Path("c"), files)
    with judge_of(task) as judge:
        assert judge.score(seed).score == 5 and "program.c:2" in judge.score(seed.replace("int n", "in n")).feedback
    better = seed.replace("n + 1", "n * 2")
    assert api.search(task, generator=lambda _: f"```c\n{better}```", steps=1, out="run")["best_score"] == 8
    assert api.export("run", "out")["tasks"]["c"]["rescored"] == 8 and Path("out/program.c").read_text() == better
    assert as_json("check", task)["ok"]

"""Frontier-CS: small problems of our own in its formats, and a real checkout where UPSLOPE_FRONTIER_CS names one."""

import json
import os
import runpy
import subprocess
from pathlib import Path
from random import Random

import numpy as np
import psutil
import pytest
from helpers import chat_server, need, reference, refusal, upslope, write_files

from upslope import api
from upslope.envs.loading import load_tasks
from upslope.envs.verify import pool

CHECKER = r"""
#include <cstdio>
int main(int, char** names) {
    long given, wanted;
    if (fscanf(fopen(names[2], "r"), "%ld", &given) != 1) return fputs("no number, but Ratio: 999", stderr), 2;
    fscanf(fopen(names[3], "r"), "%ld", &wanted);
    if (given == wanted) return 0;
    fprintf(stderr, "points Ratio: %.3f RatioUnbounded: 2", given < wanted ? 1.0 * given / wanted : 0);
    return 7;
}"""
INTERACTOR = r"""
#include <cstdio>
int main(int, char** names) {
    long secret, guess, asked = 0;
    fscanf(fopen(names[1], "r"), "%ld", &secret);
    while (scanf("%ld", &guess) == 1) {
        asked++, printf("%d\n", guess == secret), fflush(stdout);
        if (guess == secret) return fprintf(stderr, "Ratio: %.3f", 1.0 / asked), 7;
    }
    return 1;
}"""
READS = '#include <cstdio>\n#include <cstdlib>\n#include <cstring>\nint main() {{ long n; scanf("%ld", &n); {} }}'
DOUBLES = READS.format('printf("%ld", 2 * n);')


def problem(folder, kind="default"):
    need("g++")
    config = (
        f"\ufefftype: {kind}\ntime: 900ms\nmemory: 128m\ncheker_type: x\nsubtasks:\n  - score: 100\n    n_cases: 2\n"
    )
    tests = {"testdata/1.in": "2", "testdata/1.ans": "4", "testdata/2.in": "4", "testdata/2.ans": "8"}
    return write_files(
        folder,
        tests | {"config.yaml": config, "statement.txt": "Double it.", "chk.cc": CHECKER, "interactor.cc": INTERACTOR},
    )


@pytest.fixture(scope="module")
def doubling(tmp_path_factory):
    with api.judge(problem(tmp_path_factory.mktemp("problems") / "1")) as judge:
        yield judge


@pytest.mark.parametrize(
    ("body", "score", "said"),
    [
        ('printf("%ld", 2 * n);', 100, ""),
        ('printf("%ld", n);', 50, "Ratio: 0.500"),
        ('puts("Ratio: 1");', 0, "no number"),
        ('fputs("Ratio: 1", stderr); printf("%ld", 2 * n); return 3;', 0, "status 3"),
        ('for (volatile int i = 0; n == 2;) i = 1; printf("%ld", 2 * n);', 50, "Time limit"),
        (
            'static volatile char p[1 << 28]; for (int i = 0; i < 1 << 28; i += 4096) p[i] = 1; printf("%ld", 2 * n);',
            0,
            "Memory limit",
        ),
        ('volatile char deep[60 << 20]; deep[0] = 2; printf("%ld", deep[0] * n);', 100, ""),
    ],
)
def test_ratios_come_from_the_checker_alone(doubling, body, score, said):
    outcome = doubling.score(READS.format(body))
    assert outcome.score == score and said in outcome.feedback, outcome.feedback


def test_a_compile_error_is_feedback_and_the_answers_are_out_of_reach(doubling):
    answer = Path(doubling.task.folders[0], "testdata/1.ans")
    included = doubling.score(f'int x =\n#include "{answer}"\n; int main() {{}}')
    assert included.status == "error" and "Permission denied" in included.feedback
    assert doubling.score(READS.format(f'printf("%ld", fopen("{answer}", "r") ? 2 * n : 0);')).score == 0


def test_an_interactor_talks_to_the_program(tmp_path):
    asking = "#include <cstdio>\nint main() { for (int n = 1, yes = 0; !yes; n++) "
    asking += 'printf("%d\\n", n), fflush(stdout), scanf("%d", &yes); }'
    with api.judge(problem(tmp_path / "2", "interactive")) as judge:
        assert judge.score(asking).vector == [50, 25]
        assert judge.score("int main() {}").score == judge.score(DOUBLES).score == 0


def test_a_suite_is_searched_from_its_statements_and_exported_in_the_benchmarks_layout(tmp_path):
    for name in ("1", "2", "10", "11"):
        problem(tmp_path / "problems" / name)
    (tmp_path / "problems/11/chk.cc").unlink()
    with chat_server(lambda body: f"```cpp\n{DOUBLES}\n```") as server:
        options = ["--endpoint", server.url, "--steps", 2, "--parents", 2, "--samples", 1, "--out", "run", "--json"]
        done = upslope("search", "--task", "problems@train", *options)
    assert {id: task["best_score"] for id, task in json.loads(done.stdout)["tasks"].items()} == {
        "frontier-1": 100,
        "frontier-10": 100,
    }
    assert "Left out" in done.stderr and "lacks chk.cc" in done.stderr
    assert ["```cpp" in request["messages"][0]["content"] for request in server.requests] == [False, False, True, True]
    upslope("export", "run", "--out", "out", "--as", "frontier-cs")
    assert Path("out/frontier-cs/algorithmic/solutions/10/upslope.cpp").read_text().strip() == DOUBLES
    assert "3 of 4 problems pass" in upslope("check", "problems", status=1).stdout
    assert "no seed" in refusal("score", "problems/1") and "is a suite" in refusal("score", "problems")


def test_a_small_model_trains_on_a_suite_and_is_evaluated_on_the_rest(tmp_path, tiny):
    for name in "123":
        problem(tmp_path / "problems" / name)
    api.train("problems@train", model=tiny, steps=1, parents=2, samples=2, reply_tokens=60, out="run")
    result = api.evaluate("run", "problems@held-out", seeds=1, steps=1, k=2, jobs=1)
    assert (list(result["tasks"]), result["trained_on"]) == (["frontier-2"], ["frontier-1", "frontier-3"])
    assert result["over_tasks"]["checkpoint"] == {"score_at_k": 0, "avg_at_k": 0}


def test_a_large_suite_keeps_few_processes(tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "WARM_TASKS", 2)
    monkeypatch.setattr(pool, "WARM_MEMORY", 0)
    before, judges = set(psutil.Process().children()), [api.judge(problem(tmp_path / str(n))) for n in range(4)]
    assert [judge.score(DOUBLES).score for judge in [*judges, judges[0]]] == [100] * 5
    assert len(set(psutil.Process().children()) - before) == 2
    for judge in judges:
        judge.__exit__()


RESEARCH = """
import argparse, json, os, runpy
parser = argparse.ArgumentParser()
parser.add_argument("--solution"), parser.add_argument("--out")
args = parser.parse_args()
wanted = open(os.path.join(os.path.dirname(__file__), "resources/datasets/routerbench_0shot_test.csv")).read()
try:
    result = {"score": 70.0 * (runpy.run_path(args.solution)["Solution"]().solve() == wanted)}
except Exception as error:
    result = {"score": 0.0, "error": str(error)}
json.dump(result, open(args.out, "w"))
print(result["score"], 71)
"""


def test_a_research_problem_gets_the_users_data_and_its_folder_stays_as_it_is(tmp_path):
    folder = write_files(
        tmp_path / "problems/llm_router", {"readme": "Route.", "config.yaml": "{}", "evaluator.py": RESEARCH}
    )
    Path("mine.csv").write_text("cheap")
    with api.judge(folder, data="mine.csv") as judge:
        outcome = judge.score("class Solution:\n    def solve(self): return 'cheap'")
        assert (outcome.score, outcome.metrics["score_unbounded"], judge.score("x = 1").status) == (70, 71, "invalid")
    assert len(list(folder.rglob("*"))) == 3 and "needs routerbench_0shot_test.csv" in refusal("check", folder)
    for docker, reason in (("gpu", "needs a GPU"), ("dind", "needs Docker")):
        (folder / "config.yaml").write_text(f"runtime: {{docker: {{{docker}: true}}}}")
        assert reason in refusal("check", folder)


@pytest.mark.parametrize(("name", "ratio"), [("43", 0.301610979), ("57", 0.288242009), ("59", 0.294727488)])
def test_polyomino_gives_the_official_checkers_ratios(name, ratio):
    (path,) = reference("frontier-cs/0").rglob(f"{name}.in")
    assert api.score("polyomino", data=path).score == pytest.approx(ratio, abs=1e-9)


@pytest.mark.parametrize(
    ("answer", "score"),
    [
        ("2 2\n0 0 0 0\n1 1 0 0", 1),
        ("2 3\n0 0 1 1\n1 2 0 0", 4 / 6),
        ("2 2\n0 1 1 0\n1 0 0 0", 1),
        ("2 2\n1 0 0 1\n0 1 0 0", 1),
    ]
    + [
        ("2 2\n0 0 0 0\n0 0 0 0", None),
        ("2 2\n0 0 0 0\n2 1 0 0", None),
        ("2 2\n0 0 4 0\n1 1 0 0", None),
        ("2 2\n0 0 0 0\n1 1 0 0 0", None),
    ],
)
def test_polyomino_turns_flips_and_refuses(answer, score):
    Path("two.in").write_text("2\n3\n0 0\n1 0\n0 1\n1\n0 0\n")
    assert api.score("polyomino", f"def solve(text): return {answer!r}", data="two.in").score == score


@pytest.fixture
def checkout():
    if not (root := os.environ.get("UPSLOPE_FRONTIER_CS")):
        pytest.skip("UPSLOPE_FRONTIER_CS is not set")
    return Path(root)


def official_ratio(checker, case, output):
    Path("output").write_text(output)
    said = subprocess.run([checker, case, "output", case.with_suffix(".ans")], capture_output=True, text=True).stderr
    return float(said.partition("Ratio: ")[2].split()[0].rstrip(",")) if "Ratio: " in said else 0.0


def built(source, name, *options):
    subprocess.run(["g++", "-O2", "-std=gnu++17", "-w", *options, source, "-o", name], check=True)
    return Path(name).resolve()


@pytest.mark.parametrize(
    ("id", "solution"), [("0", "problems/0/examples/gpt5.cpp"), ("6", "solutions/6/gemini3pro_3.cpp")]
)
def test_real_solutions_get_the_checkers_own_scores(checkout, id, solution):
    track = checkout / "algorithmic"
    source = track / solution
    checker, program = (
        built(track / f"problems/{id}/chk.cc", "checker", f"-I{track}/judge/include"),
        built(source, "program"),
    )
    outcome = api.score(track / "problems" / id, source.read_text())
    for each in outcome.instances[:12]:
        case = track / f"problems/{id}/testdata" / each["name"]
        output = subprocess.run(
            ["timeout", "4", program], input=case.read_text(), capture_output=True, text=True
        ).stdout
        assert each["score"] == pytest.approx(100 * official_ratio(checker, case, output))
    assert outcome.score > 0


def test_polyomino_agrees_with_the_official_checker_on_spoilt_answers(checkout):
    track, verifier, random = checkout / "algorithmic", runpy.run_path(load_tasks(["polyomino"])[0].verifier), Random(0)
    checker, case = (
        built(track / "problems/0/chk.cc", "checker", f"-I{track}/judge/include"),
        track / "problems/0/testdata/43.in",
    )
    instance, ratios = verifier["read"](case), set()
    for _ in range(300):
        words = [
            2600,
            25,
            *(word for n in range(104) for word in (24 * n + 12, 12, random.randrange(4), random.randrange(2))),
        ]
        words[random.randrange(len(words))] = random.choice([0, 1, 3, 4, -1, 12, 36, "01", "+1", "1.0", "", 10**13])
        answer = " ".join(map(str, words))
        try:
            ours = verifier["verify"](answer, [instance])["score"]
        except ValueError:
            ours = 0
        assert ours == pytest.approx(official_ratio(checker, case, answer), abs=1e-9), answer
        ratios.add(ours > 0)
    assert ratios == {True, False}


def test_the_real_router_on_generated_data(checkout):
    models = ["mistralai/mistral-7b-chat", "mistralai/mixtral-8x7b-chat", "gpt-4-1106-preview"]
    rows = [["prompt", "eval_name", *models, *(f"{model}|total_cost" for model in models)]]
    rows += [["easy", "x", 1, 1, 1, 0.0001, 0.0002, 0.002], ["hard", "x", 0, 0, 1, 0.0001, 0.0002, 0.002]] * 10
    Path("routes.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    router = "class Solution:\n    def solve(self, query, **_): return 'expensive' if query == {!r} else 'cheap'"
    with api.judge(checkout / "research/problems/llm_router", data="routes.csv") as judge:
        scores = [judge.score(router.format(query)).score for query in ("hard", "none")]
    assert scores == pytest.approx([100, 100 * (0.5 - 150 * 0.0001) / (1 - 150 * 0.00105)])


def test_the_real_vector_database_on_generated_data(checkout):
    pytest.importorskip("faiss")
    base, queries = np.random.default_rng(0).random((2, 200, 128), np.float32)
    truth = np.linalg.norm(queries[:, None] - base, axis=2).argsort(1)[:, :100].astype(np.int32)
    Path("sift").mkdir()
    for name, rows in {
        "base.fvecs": base,
        "learn.fvecs": base,
        "query.fvecs": queries,
        "groundtruth.ivecs": truth,
    }.items():
        np.insert(rows.view(np.int32), 0, rows.shape[1], axis=1).tofile(f"sift/sift_{name}")
    exact = "import faiss\nclass Index(faiss.IndexFlatL2): pass"
    blind = "import numpy\nclass Index:\n    def __init__(self, dim): pass\n    def add(self, x): pass\n"
    blind += "    def search(self, x, k): return [numpy.zeros((len(x), k), int)] * 2"
    with api.judge(checkout / "research/problems/vdb_pareto/recall80_latency", data="sift") as judge:
        assert judge.score(exact).score > 50 and judge.score(blind).score == 0


def test_a_variant_reads_its_own_resources_and_an_evaluator_that_cannot_is_found_out(tmp_path):
    evaluator = "import os\nopen(__file__ + '.log', 'w')\n"
    evaluator += "print(open(os.path.dirname(__file__) + '/resources/score.txt').read())"
    files = {"readme": "Fit.", "config.yaml": "{}", "evaluator.py": evaluator, "resources/score.txt": "12 13"}
    folder = write_files(tmp_path / "problems/family/variant", files)
    assert api.score(folder, "pass").score == 12
    (folder / "resources/score.txt").unlink()
    assert "No such file" in upslope("check", folder, status=1).stdout
    assert "cannot judge a program here" in refusal("search", "--task", folder)

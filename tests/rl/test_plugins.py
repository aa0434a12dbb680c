"""Plug-ins as users write them. The working ones are the examples of docs/extending.md."""

import json
import re
import runpy
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from helpers import (
    GUESS_SEED,
    GUESS_VERIFIER,
    ROOT,
    as_json,
    chat_server,
    history,
    refusal,
    training,
    upslope,
    write_files,
)

from upslope import api

EXAMPLES = re.findall(r"^(`{3,})python\n(.*?)^\1$", (ROOT / "docs/extending.md").read_text(), re.M | re.S)
NO_MODEL = {"generator": "mine.py:dice", "edit": "mine.py:one_number", "workers": 1}
ALL = NO_MODEL | {"reward": "mine.py:Novelty", "advantage": "mine.py:best_only", "sampler": "mine.py:tournament"}
ALL |= {"prompt": "mine.py:with_rivals", "refiner": "mine.py:nudge"}


@pytest.fixture(autouse=True)
def mine(in_empty_folder):
    Path("mine.py").write_text("\n\n".join(code for _, code in EXAMPLES))
    return Path("mine.py").resolve()


def flags(settings):
    return [word for name, value in settings.items() for word in (f"--{name}", value)]


def records(folder="run", **wanted):
    with api.open_run(folder) as run:
        return list(run.attempts(**wanted))


def test_a_reward_and_an_advantage_are_what_the_model_is_trained_on(guess, tiny):
    api.train(guess, model=tiny, steps=2, tune=False, out="run", reward="mine.py:reward", advantage="mine.py:best_only")
    scores, children = {each.id: each.score for each in records()}, records(origin="reply")
    for child in children:
        assert child.reward == (-1 if child.score is None else child.score > scores[child.parent])
    assert {child.reward for child in children} == {-1, 0, 1} and {child.advantage for child in children} == {0, 1}
    # On policy, the loss is minus the mean advantage of a token. The built-in advantages would make it about 0.
    assert all(figures["loss"] < -0.1 for figures in training("run"))


def test_a_reward_sees_fitness_and_metrics_also_where_lower_is_better(guess):
    (guess / "task.toml").write_text('statement = "Guess."\ndirection = "min"')

    def reward(parent, children, *, task, standings):
        assert task.id == "guess" and standings.seed == -0.1 and parent.metrics == {"gap": 1 - parent.score}
        return [child.fitness + 10 * child.metrics["gap"] if child.score else -5 for child in children]

    api.search(guess, steps=2, out="run", reward=reward, **NO_MODEL)
    valid = records(status="ok", origin="reply")
    assert valid and [each.reward for each in valid] == pytest.approx([10 - 11 * each.score for each in valid])
    api.search(guess, steps=1, out="other", reward="mine.py:short_and_good", **NO_MODEL)


def test_a_sampler_gets_the_closed_steps_programs_best_first(guess):
    seen = []

    def worst(population, random):
        seen.append([each.id for each in population])
        assert population[:2] == [population[0], *population[1:2]]
        return population[-1]

    api.search(guess, steps=3, parents=1, population=10, out="run", sampler=worst, **NO_MODEL)
    for step, ids in enumerate(seen, 1):
        earlier = sorted((each for each in records(status="ok") if each.step < step), key=lambda each: -each.fitness)
        assert ids == [each.id for each in earlier[:10]]
        assert {each.parent for each in records(origin="reply") if each.step == step} == {ids[-1]}
    assert [len(ids) for ids in seen] == [1, 9, 10]


def test_a_prompts_messages_reach_the_server_with_the_instructions_appended(guess):
    with chat_server(lambda body: f"{body['seed'] % 99 / 100:.2f}") as server:
        settings = {"prompt": "mine.py:with_rivals", "edit": "mine.py:one_number"}
        api.search(guess, endpoint=server.url, steps=2, out="run", **settings)
    system, user = server.requests[-1]["messages"]
    assert system == {"role": "system", "content": "You improve programs by small, careful changes."}
    assert user["content"].count("Another program scores") == 2 and user["content"].endswith("the number alone.")
    assert [system, user] in [each.messages for each in records(origin="reply")]


def test_a_prompt_that_is_too_long_is_written_again_with_fewer_others(guess, server):
    def prompt(task, parent, others):
        return "#" * 1000 * len(others) + "\n" + parent.source

    api.search(guess, endpoint=server.url, prompt=prompt, steps=2, context=3000, reply_tokens=100, out="run")
    assert records(origin="reply")[-1].prompt.count("#") == 2000


def test_a_refiners_trials_are_stored_credited_and_become_parents(guess):
    summary = api.search(guess, steps=3, out="run", refiner="mine.py:nudge", reward="score", **NO_MODEL)
    trials = {each.parent: each for each in records(origin="tuned", status="ok")}
    assert summary["trials"] == summary["statuses"]["ok"]
    for child in records(origin="reply", status="ok"):
        assert child.reward == max(child.score, trials.get(child.id, child).score)
    assert {each.parent for each in records(origin="reply")} & {each.id for each in trials.values()}


def test_a_task_format_reads_a_suite_whose_run_exports_without_it(mine):
    problem = {"problem.md": "Guess.", "start.py": GUESS_SEED}
    write_files(Path(), {f"puzzles/{id}/{name}": text for id in "ab" for name, text in problem.items()})
    Path("evaluate.py").write_text(GUESS_VERIFIER)
    upslope("check", "puzzles/a", "--format", "mine.py:puzzle")
    upslope("search", "--task", "puzzles", "--format", "mine.py:puzzle", *flags(NO_MODEL), "--steps", 1, "--out", "run")
    tasks = as_json("search", "--out", "run", "--steps", 2)["tasks"]
    mine.write_text("raise SystemExit('It was run.')")
    exported = as_json("export", "run", "--out", "out")["tasks"]
    assert [exported[id]["rescored"] for id in "ab"] == [tasks[id]["best_score"] for id in "ab"] != [0.1, 0.1]
    upslope("report", "run")


def test_a_run_continues_exactly_from_another_folder_and_opens_without_its_plugins(guess, mine):
    upslope("search", "--task", guess, *flags(ALL), "--steps", 3, "--out", "whole")
    assert (
        f"The reward is {mine}:Novelty."
        in upslope("search", "--task", guess, *flags(ALL), "--steps", 1, "--out", "run").stdout
    )
    upslope("search", "--out", "../run", "--steps", 3, cwd=guess)
    assert history(Path("run")) == history(Path("whole"))
    mine.unlink()
    assert f"{mine}:nudge" in upslope("status", "run").stdout
    assert (
        as_json("export", "run", "--out", "out", "--as", "program", "dataset")["score"]
        == as_json("status", "run")["best_score"]
    )
    upslope("report", "run")
    assert f"there is no file {mine}" in refusal("search", "--out", "run", "--steps", 4)


COUNTING = """
import os, sqlite3

class Counting:
    def __init__(self, steps):
        self.steps, self._calls, self.connection = steps, 0, sqlite3.connect(":memory:")

    def count(self):
        self._calls += 1
        assert self.steps == int(os.environ["STEPS"]) and self.connection.execute("SELECT 1")
        if self._calls == int(os.environ.get(type(self).__name__, 0)):
            raise KeyboardInterrupt
        return self._calls

class Sampler(Counting):
    def __call__(self, population, random): return population[self.count() % len(population)]

class Prompt(Counting):
    def __call__(self, task, parent, others): return f"Prompt {self.count()}."

class Reward(Counting):
    def __call__(self, parent, children): return [self.count() for _ in children]
"""


@pytest.mark.parametrize("ahead", [False, True])
@pytest.mark.parametrize(("stops", "call"), [("Sampler", 10), ("Prompt", 10), ("Reward", 40)])
def test_the_state_of_plugins_survives_an_interruption_within_a_step(guess, monkeypatch, ahead, stops, call):
    Path("counting.py").write_text(COUNTING)
    settings = NO_MODEL | {kind: f"counting.py:{kind.title()}" for kind in ("sampler", "prompt", "reward")}
    monkeypatch.setenv("STEPS", "4")
    api.search(guess, out="whole", steps=4, ahead=ahead, **settings)
    monkeypatch.setenv("STEPS", "5"), monkeypatch.setenv(stops, str(call))
    with pytest.raises(KeyboardInterrupt):
        api.search(guess, out="run", steps=5, ahead=ahead, **settings)
    monkeypatch.setenv("STEPS", "4"), monkeypatch.delenv(stops)
    api.search(out="run", steps=4)
    assert history(Path("run")) == history(Path("whole"))
    assert [each.prompt for each in records()] == [each.prompt for each in records("whole")]


def test_a_module_is_found_again_from_another_folder(guess):
    upslope("search", "--task", guess, *flags(NO_MODEL), "--reward", "mine:reward", "--steps", 1, "--out", "run")
    assert as_json("search", "--out", "../run", "--steps", 2, cwd=guess)["step"] == 2
    assert {each.reward for each in records(origin="reply") if each.step == 2} <= {-1, 0, 1}


def test_a_plugin_may_be_mended_or_moved_but_not_swapped(guess, mine):
    notices = []
    api.search(guess, steps=1, out="run", reward="mine.py:reward", **NO_MODEL)
    Path("other.py").write_text("def reward(parent, children): return [7] * len(children)")
    for other in ("other.py:reward", "mine.py:Novelty", "rank"):
        with pytest.raises(api.UserError, match=r"its reward is .*mine\.py:reward"):
            api.search(out="run", reward=other)
    Path("moved.py").write_text(mine.read_text())
    api.search(out="run", steps=2, reward="moved.py:reward", progress=notices.append)
    assert "has changed" not in str(notices)
    Path("other.py").rename("moved.py")
    api.search(out="run", steps=3, progress=notices.append)
    assert "moved.py:reward has changed" in str(notices) and records()[-1].reward == 7


def test_an_object_must_be_passed_again_to_continue(guess):
    dice, edit = map(runpy.run_path("mine.py").get, ("dice", "one_number"))
    objects = {"generator": dice, "edit": edit, "reward": lambda parent, children: range(len(children))}
    api.search(guess, steps=1, out="run", **objects)
    with pytest.raises(api.UserError, match="as an object"):
        api.search(out="run", steps=2)
    assert api.search(out="run", steps=2, **objects)["attempts"] == 64 and records()[-1].reward == 7
    assert as_json("status", "run")["step"] == 2


@pytest.mark.parametrize(
    ("kind", "code", "message"),
    [
        ("reward", "def g(parent, children): pass", "bad.py has no 'f'"),
        ("reward", "def f(:", "Cannot load the reward .*SyntaxError"),
        ("reward", "import missing", r"No module named 'missing' \(bad.py, line 1\)"),
        ("reward", "f = 3", "is not a function or a class"),
        ("reward", "def f(children): pass", r"must take \(parent, children\), but it takes \(children\)"),
        ("reward", "def f(parent, children, *, standing): pass", "asks for `standing`.*Did you mean 'standings'"),
        ("reward", "class f: pass", r"needs `__call__\(self, parent, children\)`"),
        ("reward", "class f:\n def __call__(self, children): pass", r"must take \(parent, children\)"),
        ("sampler", "class f:\n def draw(self, random, turn): pass", r"needs a method `add\(self, entry\)`"),
        ("prompt", "def f(task, parent): pass", r"must take \(task, parent, others\)"),
        ("edit", "def f(task, parent, random): return 'text'", "must return an `api.Edit`"),
    ],
)
def test_a_plugin_that_cannot_work_is_refused_before_anything_is_written(guess, kind, code, message):
    Path("bad.py").write_text(code)
    with pytest.raises(api.UserError, match=message):
        api.search(guess, out="run", **NO_MODEL | {kind: "bad.py:f"})
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("kind", "result", "message"),
    [
        *(("reward", each, "8 finite numbers") for each in ("None", "[1]", "[None] * 8", "['1'] * 8", "[1e999] * 8")),
        ("reward", "[child.score + 1 for child in a[1]] + [1 / 0]", r"reward \S+ failed: \w+Error.*\(bad.py, line 2\)"),
        ("advantage", "dict(enumerate(a[0]))", "The advantage .* 8 finite numbers"),
        ("sampler", "0", "one of the population's programs"),
        ("prompt", "None", "must return text"),
        ("prompt", "[{'role': 'system', 'content': 'Hi.'}]", "the last has the role `user`"),
        ("edit", "api.Edit('Go.', lambda reply: None)", "must return the child's code"),
        ("edit", "api.Edit('Go.', lambda reply: {}[reply])", r"edit \S+ failed: KeyError"),
        ("refiner", "a[0]", "must return an `api.Refinement`"),
        ("generator", "None", "the reply's text"),
        ("generator", "open('missing')", r"generator \S+ failed: FileNotFoundError"),
    ],
)
def test_a_wrong_result_stops_the_run_which_goes_on_once_it_is_mended(guess, mine, kind, result, message):
    Path("bad.py").write_text(f"from upslope import api\ndef f(*a): return {result}")
    with pytest.raises(api.UserError, match=message):
        api.search(guess, out="run", steps=1, **ALL | {kind: "bad.py:f"})
    replies = [each.reply for each in records(origin="reply")]
    Path("bad.py").write_text(f"{mine.read_text()}\nf = {ALL[kind].partition(':')[2]}")
    assert api.search(out="run")["attempts"] == 32 and set(replies) <= {each.reply for each in records()}


def test_a_wrong_name_gets_a_suggestion_only_if_it_is_near(guess):
    assert "Did you mean 'rank'?" in refusal("search", "--task", guess, "--reward", "rnak")
    assert "Did you mean" not in (message := refusal("search", "--task", guess, "--reward", "novelty"))
    assert "gain" in message and "FILE.py:NAME" in message
    assert "mine.py:NAME" in refusal("search", "--task", guess, "--reward", "mine.py")
    assert "has no model of ours to train" in refusal("train", "--task", guess, *flags(NO_MODEL))


def test_a_study_finds_plugins_beside_its_file_and_never_reuses_an_edited_ones_runs(guess, mine):
    arms = {"frozen": {}, "mine": {"like": "frozen", "sampler": "mine.py:tournament"}}
    study = {"tasks": [str(guess)], "seeds": 1, "settings": NO_MODEL | {"steps": 1}, "arms": arms}
    write_files(Path("lab"), {"study.yaml": json.dumps(study), "mine.py": mine.read_text()})
    mine.unlink()

    def runs():
        return api.study("lab/study.yaml", jobs=1)["tasks"]["guess"]["arms"]["mine"]["runs"]

    first = runs()
    assert runs() == first
    Path("lab/mine.py").write_text(Path("lab/mine.py").read_text().replace("range(3)", "range(4)"))
    assert runs() != first


def test_a_key_that_a_plugin_holds_is_not_stored_with_the_run(guess, mine):
    mine.write_text(mine.read_text().replace("self.seen = set()", "self.seen, self.key = set(), 'sk-not-for-sharing'"))
    api.search(guess, steps=1, out="run", **ALL)
    with closing(sqlite3.connect("run/run.db")) as db:
        (states,) = db.execute("SELECT value FROM facts WHERE name = 'states'").fetchone()
        assert list(json.loads(states)["reward"]) == ["seen"] and b"sk-not-for-sharing" not in db.serialize()


def test_files_of_the_same_name_and_partials_keep_their_own_values(guess):
    write_files(Path(), {f"{n}/f.py": f"def f(parent, children): return [{n}] * len(children)" for n in (1, 2)})
    cooled = partial(lambda parent, children, temperature: [temperature] * len(children), temperature=3)
    for n, (reward, earned) in enumerate([("1/f.py:f", 1), ("2/f.py:f", 2), ("1/f.py:f", 1), (cooled, 3)]):
        api.search(guess, steps=1, out=f"run{n}", reward=reward, **NO_MODEL)
        assert {each.reward for each in records(f"run{n}", origin="reply")} == {earned}


def test_a_study_gives_each_run_its_own_copy_of_an_object(guess):
    class Counter:
        def __init__(self, count):
            self.count = count

        def __call__(self, parent, children):
            self.count += 1
            return [self.count] * len(children)

    Path("s.yaml").write_text(json.dumps({"tasks": str(guess), "seeds": 2, "arms": "frozen"}))
    for start, jobs in ((0, 1), (10, 2)):
        result = api.study("s.yaml", jobs=jobs, steps=1, reward=Counter(start), **NO_MODEL)
        runs = result["tasks"]["guess"]["arms"]["frozen"]["runs"]
        assert [records(run, origin="reply")[0].reward for run in runs] == [start + 1] * 2


def test_a_format_that_reads_none_of_the_tasks_is_an_error(guess):
    with pytest.raises(api.UserError, match=r"--format .* has no effect"):
        api.search(guess, format="mine.py:puzzle", **NO_MODEL)


def test_a_system_message_begins_every_prompt(guess, server):
    api.search(guess, endpoint=server.url, system="Be brief.", steps=1, out="a")
    api.search(guess, endpoint=server.url, system="Be brief.", steps=1, out="b", prompt="mine.py:with_rivals")
    api.ideate(guess, endpoint=server.url, system="Be brief.", solutions=1, strategy="rsdict", out="c")
    assert {tuple(message["role"] for message in each["messages"]) for each in server.requests} == {("system", "user")}
    texts = {each["messages"][0]["content"] for each in server.requests}
    assert texts == {"Be brief.", "Be brief.\n\nYou improve programs by small, careful changes."}


FULL_FORMS = """
from upslope import api

class Newest:
    def __init__(self): self.ids = []
    def add(self, entry): self.ids.append(entry.id)
    def remove(self, id): self.ids = [each for each in self.ids if each != id]
    def draw(self, random, turn): return self.ids[-1]

class Batched:
    def size(self, prompt): return 1
    def generate(self, requests): yield {id: api.Reply(f"0.{each.seed}", 2) for id, each in requests.items()}

class Lost(Newest):
    def draw(self, random, turn): return 12345

class Short(Batched):
    def generate(self, requests): yield {min(requests): api.Reply("0.5", 2)}

class Texts(Batched):
    def generate(self, requests): yield dict.fromkeys(requests, "0.5")

class Silent:
    def questions(self, parents): return {}
"""


def test_a_sampler_and_a_generator_in_their_full_forms_continue_exactly(guess):
    Path("full.py").write_text(FULL_FORMS)
    settings = NO_MODEL | {"sampler": "full.py:Newest", "generator": "full.py:Batched"}
    assert api.search(guess, out="whole", steps=2, **settings)["tokens"] == 128
    for steps in (1, 2):
        api.search(guess, out="run", steps=steps, **settings)
    assert history(Path("run")) == history(Path("whole")) and records()[-1].parent == records()[32].id


@pytest.mark.parametrize(
    ("kind", "name", "message"),
    [
        ("sampler", "Lost", "must return the id of a program"),
        ("generator", "Short", "without a reply to 31 of its 32 requests"),
        ("generator", "Texts", "must yield dicts"),
        ("prompt", "Silent", "must return a dict"),
    ],
)
def test_a_full_forms_wrong_result_gets_one_message_too(guess, kind, name, message):
    Path("full.py").write_text(FULL_FORMS)
    with pytest.raises(api.UserError, match=message):
        api.search(guess, steps=1, **NO_MODEL | {kind: f"full.py:{name}"})

import os
from pathlib import Path

import pytest
from helpers import BIN, judge_of, write_files

from upslope import api

TASK = {
    "task.toml": 'schema_version = "1.4"\n[verifier]\ntimeout_sec = 60.0\n[environment]\nmemory_mb = 512\n',
    "instruction.md": "Write /app/solve.py, whose `solve()` gives the sum of the numbers in /app/data/numbers.txt.\n",
    "environment/Dockerfile": "FROM python:3.13-slim\nRUN apt-get update && apt-get install -y \\\n    curl\n"
    "WORKDIR /app\nENV MORE=4\nCOPY numbers.txt data/\nRUN pip install numpy==2.0 && echo $MORE >> data/numbers.txt\n",
    "environment/numbers.txt": "1 2 3\n",
    "tests/test.sh": "#!/bin/bash\napt-get update\ncurl -LsSf https://astral.sh/uv/install.sh | sh\n"
    'source "$HOME/.local/bin/env"\nif uvx \\\n  --with pytest==8.4.1 \\\n  --with pytest-json-ctrf==0.3.5 \\\n'
    "  pytest --ctrf /logs/verifier/ctrf.json /tests/test_outputs.py; then\n"
    """  echo '{"reward": 1,\n"extra": 2}' > /logs/verifier/reward.json\n"""
    "else\n  echo 0 > /logs/verifier/reward.txt\nfi\n",
    "tests/test_outputs.py": "import runpy\n\ndef test():\n"
    "    assert runpy.run_path('/app/solve.py')['solve']() == 10\n",
}
SOLUTION = "def solve():\n    return sum(map(int, open('/app/data/numbers.txt').read().split()))\n"


@pytest.fixture(autouse=True)
def own_python(monkeypatch):
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")


def test_a_solution_is_written_and_gets_the_tasks_reward():
    task = write_files(Path("sum"), TASK)
    settings = {"param": {"solution": "solve.py"}, "steps": 1, "parents": 1, "samples": 1, "out": "run"}
    summary = api.search(task, generator=lambda _: f"```python\n{SOLUTION}```", **settings)
    assert (summary["seed_score"], summary["best_score"], summary["score_protected"]) == (0, 1, False)
    with api.open_run("run") as run:
        assert run.best().metrics["extra"] == 2 and "+    return sum(map(int, open('/app/data" in run.best().source
        assert "KeyError: 'solve'" in run.get(0).feedback


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"environment/Dockerfile": "FROM postgres:18\n"}, "it needs the image postgres:18"),
        ({"environment/Dockerfile": "FROM ubuntu\nRUN pip install -q no-such-thing\n"}, "it needs no-such-thing for"),
        ({"environment/Dockerfile": "FROM ubuntu\nRUN apt-get -y install no-such-tool\n"}, "packages no-such-tool"),
        ({"environment/docker-compose.yaml": ""}, "other containers"),
        ({"task.toml": "[environment]\ngpus = 1"}, "an accelerator"),
        ({}, "--param solution=/app/solution.py"),
    ],
)
def test_a_need_that_this_machine_cannot_meet_is_named(changes, told):
    with pytest.raises(api.UserError, match=told):
        judge_of(write_files(Path("sum"), TASK | changes))

"""Against a real vLLM: the user's server, our colocated one, and its chat endpoint.

The vLLM that serves here is a CPU build of an earlier release. The one that users install checks what we ask of it.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest
from helpers import (
    BIN,
    ROOT,
    all_gone,
    as_json,
    descendants,
    free_port,
    history,
    refusal,
    started,
    training,
    upslope,
    wait_for,
)

from upslope.api import search, train
from upslope.envs.errors import MachineError
from upslope.rl.config import Config
from upslope.rl.generators import colocated
from upslope.rl.generators.client import Client
from upslope.rl.generators.policy import END_OF_THOUGHT
from upslope.rl.generators.vllm_engine import VllmEngine
from upslope.rl.runs.run import Run

pytestmark = pytest.mark.vllm
LARGE_UPDATES = {"learning_rate": 0.02, "steps": 6, "tune": False, "context": 1024, "device": "cpu"}


@pytest.fixture(scope="module")
def url(tiny, tmp_path_factory):
    with serving(tiny, tmp_path_factory.mktemp("vllm") / "log") as address:
        yield address


def manuals_command():
    """Its variable, and its options."""
    command = re.search(r"```sh\n(VLLM_ALLOW.*?)```", (ROOT / "docs/gpus.md").read_text(), re.S)[1]
    setting, _, _, _, *options = shlex.split(command.replace("\\\n", ""))
    return dict([setting.split("=")]), options


@contextmanager
def serving(model, log):
    """A server started by the manual's own command."""
    setting, options = manuals_command()
    port = free_port()
    options += [
        "--port",
        port,
        "--dtype",
        "float32",
        "--max-model-len",
        1024,
        "--enforce-eager",
        "--gpu-memory-utilization",
        0.1,
    ]
    options += ["--no-enable-chunked-prefill"]
    variables = colocated.environment("cpu") | setting | {"VLLM_SERVER_DEV_MODE": "0"}
    with log.open("w") as output:
        server = subprocess.Popen(
            [Path(colocated.python_with_vllm()).with_name("vllm"), "serve", model, *map(str, options)],
            stdout=output,
            stderr=output,
            env=variables,
            process_group=0,
        )
    try:
        client = Client(f"http://127.0.0.1:{port}/v1", 10)
        wait_for(lambda: server.poll() is not None or client.models(), seconds=400)
        assert server.poll() is None, log.read_text()
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        os.killpg(server.pid, 9)
        server.wait()


def served(url):
    return [model.id for model in Client(url, 10).models()]


def run(guess, out, learns=True, report=lambda _: None, **settings):
    return (train if learns else search)(guess, report, out=out, **settings)


def cut_syncing(monkeypatch):
    sync, names = VllmEngine.sync, {}
    monkeypatch.setattr(VllmEngine, "sync", lambda self: names.get(self) or names.setdefault(self, sync(self)))


def ask_release(words, variables):
    command = [sys.executable, ROOT / "tests/vllm_release.py", *words]
    answer = json.loads(subprocess.check_output(command, env=variables).splitlines()[-1])
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert extras["vllm"] == [f"vllm=={answer['version']}"]
    assert {name for name in variables if name.startswith("VLLM_")} <= set(answer["variables"])
    return answer


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_the_release_reads_our_options_as_we_mean_them(tiny, device):
    config = Config(model=str(tiny), device=device, dtype="bfloat16", lora_rank=24)
    ours = colocated.arguments(config, 32, adapted=True, gpu_share=0.4) | {"uds": "socket"}
    read = ask_release(colocated.flags(dict(ours)), colocated.environment(device))["options"]
    read["model"] = read["model_tag"]
    assert {name: read[name.replace("-", "_")] for name in ours} == ours


def test_the_release_takes_the_manuals_command(tiny):
    setting, options = manuals_command()
    answer = ask_release([tiny, *options], os.environ | setting)
    assert answer["options"]["logprobs_mode"] == "processed_logprobs"
    assert "/v1/load_lora_adapter" in answer["api"]["paths"]


def test_the_release_has_every_route_and_field_that_a_run_uses(tiny, guess, monkeypatch):
    """vLLM ignores a field that it does not know, so a renamed one would change the samples in silence."""
    requests, send = [], httpx2.Client.send
    monkeypatch.setattr(httpx2.Client, "send", lambda *a, **k: requests.append(a[1]) or send(*a, **k))
    run(guess, "run", model=str(tiny), generator="vllm", **LARGE_UPDATES | {"steps": 2})
    api = ask_release([tiny, "--enable-lora"], colocated.environment("cpu"))["api"]
    schemas = api["components"]["schemas"]
    assert len({request.url.path for request in requests}) == 6
    for request in requests:
        route = api["paths"][request.url.path][request.method.lower()]
        assert set(request.url.params) <= {parameter["name"] for parameter in route.get("parameters", [])}
        if fields := json.loads(request.content or "{}"):
            schema = route["requestBody"]["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
            assert fields.keys() <= schemas[schema]["properties"].keys()


def test_a_server_samples_the_policy_and_holds_one_adapter_at_a_time(url, guess):
    seen = []
    summary = run(guess, "run", report=lambda _: seen.append(served(url)[1:]), vllm_server=url, **LARGE_UPDATES)
    assert summary["best_score"] > 0.1 and max(figures["gap"] for figures in training("run")) < 1e-3
    assert list(map(len, seen)) == [0] + [1] * 6 and len({names[0] for names in seen[1:]}) == 6
    assert len(served(url)) == 1 and not list(Path("run").glob("served*"))


def test_with_syncing_cut_the_server_run_stops_and_can_be_continued(url, guess, monkeypatch):
    with monkeypatch.context() as patch:
        cut_syncing(patch)
        with pytest.raises(MachineError, match="stale weights"):
            run(guess, "run", vllm_server=url, **LARGE_UPDATES)
    assert run(guess, "run")["step"] == 6 and training("run")[-1]["gap"] < 1e-3


def test_the_colocated_vllm_samples_the_policy_sleeps_and_shows_when_syncing_is_cut(tiny, guess, monkeypatch):
    asleep, rest = [], colocated.Colocated.rest

    def resting(self):
        rest(self)
        asleep.append(self.client.ask("/is_sleeping", None, dict)["is_sleeping"])
        if len(asleep) == 4:
            cut_syncing(monkeypatch)

    monkeypatch.setattr(colocated.Colocated, "rest", resting)
    with pytest.raises(MachineError, match="stale weights"):
        run(guess, "run", model=str(tiny), generator="vllm", **LARGE_UPDATES | {"steps": 20})
    with Run.open(Path("run")) as opened:
        gaps = [
            gap for (gap,) in opened.db.sql.execute("SELECT training ->> 'gap' FROM steps WHERE step BETWEEN 1 AND 5")
        ]
    assert len(gaps) == 5 and max(gaps) < 1e-3 and all(asleep)


def test_the_launcher_trains_in_bf16_and_no_vllm_outlives_a_kill(tiny, guess):
    options = [
        "--task",
        guess,
        "--model",
        tiny,
        "--generator",
        "vllm",
        "--dtype",
        "bfloat16",
        "--context",
        1024,
        "--no-tune",
    ]
    with started(BIN / "accelerate", "launch", ROOT / "scripts/train.py", *options, "--learning-rate", 3e-3) as process:
        lines = []
        for line in process.stdout:
            assert "Warning" not in line
            lines += [line] if line.startswith("step") else []
            if len(lines) == 5:
                break
        everyone = descendants(process)
        assert any("VLLM" in each.name().upper() for each in everyone)
        everyone[0].kill()
        assert all_gone(everyone)
    assert max(float(re.search(r"gap (\S+)", line)[1]) for line in lines) < 0.03 and len(lines) == 5


@pytest.mark.parametrize("edit", ["diff", "rewrite", "line"])
def test_every_edit_format_works_and_seeds_differ(url, guess, edit):
    settings = {"vllm_server": url, "edit": edit, "steps": 1, "tune": False, "temperature": 0.5}
    settings |= {} if edit == "line" else {"reply_tokens": 120}
    for seed in (0, 1):
        assert run(guess, f"run{seed}", learns=False, seed=seed, **settings)["statuses"]["ok"] > 5
    replies = [[row[3] for row in history(Path(f"run{seed}"))[1:]] for seed in (0, 1)]
    assert replies[0] != replies[1] and len(set(replies[0][:4])) > 1
    # Only a cut for several lines goes on past the first.
    assert edit != "line" or sum(reply.find("\n") == len(reply) - 1 for reply in replies[0]) >= 12
    metrics = httpx2.get(url.replace("/v1", "/metrics")).text
    assert float(re.search(r"^vllm:prefix_cache_hits_total\S* (\S+)", metrics, re.M)[1]) > 0


def test_thinking_is_cut_short_and_trained_on(url, guess, thinker):
    settings = {
        "edit": "diff",
        "reply_tokens": 200,
        "thinking_tokens": 15,
        "temperature": 0.5,
        "steps": 2,
        "tune": False,
    }
    assert run(guess, "run", vllm_server=url, model=str(thinker), **settings)["statuses"]["ok"] > 5
    assert all(row[3].startswith("<think>" + "hm " * 5 + END_OF_THOUGHT) for row in history(Path("run"))[1:])
    assert max(figures["gap"] for figures in training("run")) < 1e-3


def test_search_and_evaluate_give_the_checkpoint_to_vllm(url, guess, tiny):
    run(guess, "run", model=str(tiny), **LARGE_UPDATES | {"learning_rate": 3e-3})
    arms = as_json("evaluate", "run", "--task", guess, "--seeds", 1, "--steps", 1, "--vllm-server", url)["tasks"][
        "guess"
    ]
    base, checkpoint = (Path(arms[arm]["runs"][0]) for arm in ("base", "checkpoint"))
    assert "generator: vllm" in (checkpoint / "config.yaml").read_text() and history(base) != history(checkpoint)


def test_the_chat_endpoint(url, guess):
    command = ["search", "--task", guess, "--endpoint", url, "--steps", 1, "--temperature", 0.5]
    for edit in ("line", "rewrite"):
        assert as_json(*command, "--edit", edit, "--no-details", "--out", edit)["statuses"]["ok"] > 5
    assert "Check --model" in refusal(*command, "--model", "other")
    assert "Set --context" in refusal(*command, "--request", "max_tokens=5000")
    upslope(*command, "--request", "top_k=1", "--edit", "rewrite", "--no-details", "--out", "greedy")
    assert len({row[3] for row in history(Path("greedy"))[1:]}) == 1


def test_the_exported_models_are_served(url, guess, tiny):
    run(guess, "run", model=str(tiny), **LARGE_UPDATES | {"steps": 2})
    upslope("export", "run", "--out", "out", "--as", "adapter", "merged")

    def logprobs(address, model):
        body = {"model": model, "prompt": "x = 0.25", "max_tokens": 0, "echo": True, "logprobs": 0}
        return httpx2.post(f"{address}/completions", json=body, timeout=60).json()["choices"][0]["logprobs"][
            "token_logprobs"
        ][1:]

    httpx2.post(f"{url}/load_lora_adapter", json={"lora_name": "ours", "lora_path": str(Path("out/adapter").resolve())})
    adapted, base = logprobs(url, "ours"), logprobs(url, str(tiny))
    httpx2.post(f"{url}/unload_lora_adapter", json={"lora_name": "ours"})
    with serving(Path("out/merged").resolve(), Path("log")) as second:
        assert logprobs(second, served(second)[0]) == pytest.approx(adapted, abs=0.01) != base

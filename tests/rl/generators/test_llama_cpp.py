"""`search --endpoint` against llama.cpp's real server."""

import os
import shutil
import subprocess
from pathlib import Path

import httpx2
import pytest
from helpers import as_json, free_port, history, refusal, wait_for
from models import as_gguf

pytestmark = pytest.mark.vllm
KEY = "a-key-for-this-test"


@pytest.fixture(scope="module")
def url(tiny, tmp_path_factory):
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not on the PATH")
    folder, port = tmp_path_factory.mktemp("llama"), free_port()
    command = [
        "llama-server",
        "-m",
        as_gguf(tiny, folder / "tiny.gguf"),
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--jinja",
    ]
    command += ["--api-key", KEY, "--ctx-size", 4096, "--parallel", 4, "--threads", 1]

    def ready():
        assert server.poll() is None, (folder / "log").read_text()
        try:
            return httpx2.get(f"http://127.0.0.1:{port}/health").is_success
        except httpx2.ConnectError:
            return False

    with (folder / "log").open("w") as log, subprocess.Popen(list(map(str, command)), stdout=log, stderr=log) as server:
        try:
            wait_for(ready)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


@pytest.mark.parametrize("edit", ["diff", "rewrite", "line"])
def test_every_edit_format(url, guess, edit):
    options = ["--steps", 1, "--temperature", 0.5, "--edit", edit, "--out", "run"]
    summary = as_json("search", "--task", guess, "--endpoint", url, *options, env=os.environ | {"OPENAI_API_KEY": KEY})
    assert summary["statuses"].get("ok", 0) > 5, history(Path("run"))


def test_a_bad_key_and_a_short_context_each_get_one_message(url, guess):
    assert "Check OPENAI_API_KEY" in refusal(
        "search", "--task", guess, "--endpoint", url, env=os.environ | {"OPENAI_API_KEY": "x"}
    )
    said = refusal("search", "--task", "cache", "--endpoint", url, env=os.environ | {"OPENAI_API_KEY": KEY})
    assert "Set --context" in said and said.count("\n") == 1

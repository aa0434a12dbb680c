"""A real Ray cluster of two nodes on this machine."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import BIN, GUESS_VERIFIER, chat_server, free_port, history, make_task, refusal, started, upslope, wait_for

from upslope.rl.runs.run import Run

pytestmark = pytest.mark.vllm
VERIFIER = "import os, time\n" + GUESS_VERIFIER.replace(
    "    return verify", "    time.sleep(0.3)\n    return verify"
).replace('"gap": 1 - x', '"node": os.environ.get("NODE"), "folder": os.getcwd(), "note": open("note.txt").read()')


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Keeps Ray on the loopback address.
    monkeypatch.setenv("HOME", str(tmp_path))  # Without this file, Ray asks the clouds' metadata services where it is.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("max_workers: 0")
    from ray.cluster_utils import Cluster

    cluster, options = Cluster(), {"num_cpus": 2, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
    for name, extra in (("head", {"include_dashboard": False}), ("other", {})):
        monkeypatch.setenv("NODE", name)
        cluster.add_node(**options | extra)
    monkeypatch.delenv("NODE")
    yield cluster
    cluster.shutdown()


def metrics(folder):
    if not Path(folder, "run.db").exists():
        return []
    with Run.open(Path(folder)) as run:
        return [run.db.details(attempt.id).metrics for attempt in run.db.top("t", 999) if attempt.origin == "reply"]


def test_a_lost_nodes_work_is_redone_and_nothing_is_charged(cluster, server, tmp_path):
    task = make_task(tmp_path / "t", verifier=VERIFIER)
    (task / "note.txt").write_text("shipped")
    command = ["search", "--task", task, "--endpoint", server.url, "--steps", 2, "--json", "--out"]
    upslope(*command, "alone")
    with started(BIN / "upslope", *command, "run", "--ray", cluster.address) as process:
        wait_for(lambda: process.poll() is not None or any(each["node"] == "other" for each in metrics("run")))
        done = len(metrics("run"))
        shutil.move(task / "note.txt", tmp_path)  # The nodes have their own copies.
        cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
        output = process.stdout.read()
        assert process.wait() == 0, output
    assert json.loads(output.splitlines()[-1])["attempts"] == 64 and done < len(metrics("run"))
    assert history(Path("run")) == history(Path("alone"))
    assert {(each["node"], each["note"]) for each in metrics("run")} == {("head", "shipped"), ("other", "shipped")}
    assert str(task) not in {each["folder"] for each in metrics("run")}

    shutil.move(tmp_path / "note.txt", task)
    with chat_server(lambda body: f"```\nopen({str(tmp_path / 'escaped')!r}, 'w')\n```") as escaping:
        upslope(
            "search",
            "--task",
            task,
            "--endpoint",
            escaping.url,
            "--edit",
            "rewrite",
            "--steps",
            1,
            "--ray",
            cluster.address,
        )
    assert "error" in {row[5] for row in history(Path("runs/t-search"))} and not (tmp_path / "escaped").exists()


def test_a_cluster_that_is_not_there_gets_one_message(guess, server):
    assert "Cannot reach a Ray cluster" in refusal(
        "search", "--task", guess, "--endpoint", server.url, "--ray", f"127.0.0.1:{free_port()}"
    )

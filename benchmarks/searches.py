"""Scoring and searching against OpenEvolve, on the same programs and the same server, which answers at once."""

import itertools
import json
import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from common import HERE, OURS, PEERS, in_turn, output_of, ratio, result_of

from upslope.envs.loading import load_tasks
from upslope.envs.machine import usable_cores
from upslope.envs.verify.pool import VerifierPool

EVALUATOR = Path(os.environ.get("OPENEVOLVE_EVALUATOR") or HERE / "peer_evaluator.py").resolve()
PEER_ENVIRONMENT = os.environ | {"OPENAI_API_KEY": "none", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# One program with both tools' entry points. An edit puts a new `return` above the others.
SEED = """import numpy as np


def pack(n):
    # radius
    return rows(n, 0.01)


def rows(n, radius):
    return np.array([[(i % 6 + 0.5) / 6, (i // 6 + 0.5) / 6, radius] for i in range(n)])


def run_packing():
    circles = pack(26)
    return circles[:, :2], circles[:, 2], circles[:, 2].sum()
"""
EDIT = "<<<<<<< SEARCH\n    # radius\n=======\n    # radius\n    return rows(n, {!r})\n>>>>>>> REPLACE"


class Server(ThreadingHTTPServer):
    request_queue_size = 128
    arrivals: list[float]
    url: str


@contextmanager
def instant_server(start: int = 0, delay: float = 0.0, edit: str = EDIT) -> Iterator[Server]:
    """Every reply is a valid edit that gives a new program with a new score."""
    numbers = itertools.count(start)

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            server.arrivals.append(time.perf_counter())
            time.sleep(delay)
            message = {"role": "assistant", "content": edit.format(0.01 + next(numbers) * 0.618034 % 1 * 0.07)}
            body = json.dumps({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            pass

    with Server(("127.0.0.1", 0), Handler) as server:
        server.arrivals, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def score() -> float:
    """One candidate at a time, which imports numpy and scipy.optimize and does next to nothing."""
    source = "import scipy.optimize\n" + SEED
    Path("program.py").write_text(source)
    timing = f"""import runpy, time
evaluate, start = runpy.run_path({str(EVALUATOR)!r})["evaluate"], time.perf_counter()
assert all(evaluate("program.py")["combined_score"] > 0 for _ in range(8))
print((time.perf_counter() - start) / 8)"""
    with VerifierPool(load_tasks(["circle-packing"])[0], workers=1) as judge:
        judge.score(source)

        def ours() -> float:
            start = time.perf_counter()
            assert all(judge.score(source).score for _ in range(200))
            return (time.perf_counter() - start) / 200

        return ratio(
            "score", *in_turn(ours, lambda: result_of(PEERS / "python", "-c", timing, env=PEER_ENVIRONMENT)), "ms"
        )


def search() -> float:
    _prepare()
    return ratio(
        "search", *in_turn(lambda: _ours("fresh", 1, 20), lambda: _peer(100)), "ms", "Time for each candidate."
    )


def search_10k() -> float:
    """Our run is grown by searching. OpenEvolve's is given the same programs directly, as its `add` drops most."""
    _prepare()
    steps = -(-10_000 // 32)
    _ours("grown", 1, steps)
    filling = """import sqlite3
from openevolve.config import load_config
from openevolve.database import Program, ProgramDatabase
database = ProgramDatabase(load_config("peer.yaml").database)
rows = sqlite3.connect("grown/run.db").execute("SELECT source, score FROM attempts WHERE score LIMIT 10000")
for n, (source, score) in enumerate(rows):
    metrics = {"combined_score": score / 2.635}
    database.programs[str(n)] = Program(str(n), source, metrics=metrics, metadata={"island": n % 10})
    database.islands[n % 10].add(str(n))
database.save("stored", 1)
print(len(database.programs))"""
    assert result_of(PEERS / "python", "-c", filling) == 10_000
    totals = itertools.count(steps, 20)

    def ours() -> float:
        done = next(totals)
        return _ours("grown", done + 1, done + 20)

    return ratio(
        "search_10k", *in_turn(ours, lambda: _peer(16, "--checkpoint", "stored")), "ms", "Time for each candidate."
    )


def _prepare() -> None:
    Path("task").mkdir(exist_ok=True)
    Path("task/task.toml").write_text('extends = "circle-packing"')
    Path("task/seed.py").write_text(SEED)
    _configure_peer("http://127.0.0.1/unused")


def _configure_peer(url: str) -> None:
    """The address goes into the file: given models there, OpenEvolve ignores `--api-base` and calls OpenAI."""
    database = {"population_size": 10_000, "archive_size": 1000, "num_islands": 10}
    evaluator = {"parallel_evaluations": usable_cores(), "cascade_evaluation": False}  # A cascade runs each twice.
    model = {"api_base": url, "retries": 0, "models": [{"name": "instant", "api_base": url}]}
    settings = {"checkpoint_interval": 10**6, "log_level": "WARNING", "llm": model}
    Path("peer.yaml").write_text(json.dumps(settings | {"database": database, "evaluator": evaluator}))


def _ours(out: str, first: int, last: int) -> float:
    if first == 1:
        shutil.rmtree(out, ignore_errors=True)
    with instant_server(start=32 * first) as server:
        options = ["--model", "instant", "--sampler", "islands", "--steps", last, "--out", out, "--json"]
        summary = result_of(OURS / "upslope", "search", "--task", "task", "--endpoint", server.url, *options)
    assert summary["statuses"] == {"ok": 32 * last}
    return _steady(server.arrivals, 32)


def _peer(candidates: int, *options: str) -> float:
    with instant_server(start=10**6) as server:
        _configure_peer(server.url)
        options += ("--config", "peer.yaml", "--iterations", str(candidates), "--output", "peer")
        output_of(PEERS / "openevolve-run", "task/seed.py", EVALUATOR, *options, env=PEER_ENVIRONMENT)
    assert len(server.arrivals) == candidates
    assert json.loads(Path("peer/best/best_program_info.json").read_text())["metrics"]["combined_score"] > 0.11
    shutil.rmtree("peer")
    return _steady(server.arrivals, usable_cores())


def _steady(arrivals: list[float], at_once: int) -> float:
    """Seconds for each candidate as the server sees it, from the second round of requests on, so without start-up."""
    return (arrivals[-at_once] - arrivals[at_once]) / (len(arrivals) - 2 * at_once)

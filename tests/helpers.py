"""Real parts for tests: task folders, the command in its own process, and a chat server."""

import importlib
import json
import os
import random
import re
import shutil
import socket
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from upslope.envs.loading import load_tasks
from upslope.envs.program import Program
from upslope.envs.verify.pool import VerifierPool
from upslope.rl import options, registry
from upslope.rl.config import Config
from upslope.rl.edits.applying import child_source
from upslope.rl.prompts.prompter import QuestionWriter
from upslope.rl.runs.run import Run
from upslope.rl.types import Reply

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

GUESS_SEED = "def guess():\n    x = 0.1\n    return x\n"
GUESS_VERIFIER = """
def evaluate(program):
    return verify(program.guess())

def verify(x):
    assert isinstance(x, (int, float)) and 0 <= x <= 1, "a number in [0, 1] is needed"
    return {"score": x, "solution": x, "metrics": {"gap": 1 - x}}
"""


def make_task(folder, seed=GUESS_SEED, verifier=GUESS_VERIFIER, toml="", direction="max"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "task.toml").write_text(f'statement = "Guess."\ndirection = "{direction}"\n{textwrap.dedent(toml)}')
    (folder / "seed.py").write_text(textwrap.dedent(seed))
    (folder / "evaluate.py").write_text(textwrap.dedent(verifier))
    return folder


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def judge_of(name, params=None, data=(), **options):
    (task,) = load_tasks([str(name)], params or {}, list(map(str, data)))
    return VerifierPool(task, **{"workers": 1} | options)


def is_denied(outcome):
    """Landlock forbids a path. In a namespace it is not there, or is read-only."""
    return bool(re.search("PermissionError|FileNotFoundError|Read-only file system", outcome.feedback))


def reference(*parts):
    if not (root := os.environ.get("UPSLOPE_REFERENCE_DATA")):
        pytest.skip("UPSLOPE_REFERENCE_DATA is not set")
    return Path(root, *parts)


def need(command):
    if not shutil.which(command):
        pytest.skip(f"{command} is not installed")


def upslope(*args, status=0, **options):
    done = subprocess.run([BIN / "upslope", *map(str, args)], capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def as_json(*args, **options):
    return json.loads(upslope(*args, "--json", **options).stdout)


def refusal(*args, **options):
    """The one message with which the command turns its input down."""
    done = upslope(*args, status=2, **options)
    return done.stderr


@contextmanager
def started(*command, **options):
    """A process that does not outlive the block."""
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        process.stdout.close()


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def all_gone(processes, seconds=10):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    wait_for(lambda: not any(map(alive, processes)), seconds)
    return True


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def history(folder):
    """All that a run decided, without its timings."""
    with Run.open(folder) as run:
        columns = "id, parent, twin, reply, source, status, score, reward, advantage"
        return run.db.sql.execute(f"SELECT {columns} FROM attempts ORDER BY id").fetchall()


def guess_again(body):
    """A diff for the guessing task that depends on the request's seed alone."""
    line = "".join(re.findall(r"^    x = .*$", body["messages"][0]["content"], re.M)[:1])
    value = random.Random(body["seed"]).randrange(120) / 100
    return f"<<<<<<< SEARCH\n{line}\n=======\n    x = {value}\n>>>>>>> REPLACE"


@contextmanager
def chat_server(answer=guess_again, models=("served",)):
    """An OpenAI-compatible server. `answer` gives a reply's text, or a status and a body, or None to hang up."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            self.send(200, {"data": [{"id": name} for name in models]})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append(body | {"authorization": self.headers["Authorization"]})
            result = answer(body)
            if isinstance(result, str):
                choice = {"message": {"content": result}, "finish_reason": "stop"}
                result = 200, {"choices": [choice], "usage": {"completion_tokens": 10}}
            self.close_connection = result is None
            if result:
                self.send(*result)

        def send(self, status, body):
            content = json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, *_):
            """Tests kill the client."""

    with Server(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def task_module(task, name):
    """One of a built-in task's own modules."""
    folder = str(ROOT / "envs" / "tasks" / task)
    sys.path.insert(0, folder)
    try:
        return importlib.import_module(name)
    finally:
        sys.path.remove(folder)


def training(folder):
    """The figures of each update."""
    with Run.open(Path(folder)) as run:
        return [json.loads(row[0]) for row in run.db.sql.execute("SELECT training FROM steps WHERE step ORDER BY step")]


def weights(run):
    return (Path(as_json("status", run)["checkpoint"]) / "adapter_model.safetensors").read_bytes()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def plugin(kind, name, **settings):
    """A plug-in, built as a run would build it."""
    return registry.load(kind, name).build(options.offered(Config(**settings)))


def prompt_for(task, parent, edit, numbers, details=True, room=10**6):
    """The product's own prompt for an edit. `room` is in characters."""
    writer = QuestionWriter(plugin("prompt", "standard", details=details), characters, room)
    return writer.question(task, parent, edit, parent.program, numbers).prompt


def characters(prompt):
    return len(prompt.user + prompt.prefill)


def child_of(edit, parent, reply, truncated=False):
    return child_source(edit, Program(parent), Reply(reply, 0, truncated), random.Random(0))

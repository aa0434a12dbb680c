"""`search --endpoint` against scripted servers that fail in the ways that real ones do."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import pytest
from helpers import BIN, as_json, chat_server, guess_again, refusal, started, wait_for

from upslope.envs.errors import MachineError, UserError
from upslope.rl.generators.client import Client

KEY = "sk-a-key-that-must-not-leak"


def search(task, server, *more, **options):
    return as_json("search", "--task", task, "--endpoint", server.url, "--out", "run", *more, **options)


def completion(content, finish_reason="stop", usage=None, **message):
    choice = {"message": {"content": content} | message, "finish_reason": finish_reason}
    return 200, {"choices": [choice], "usage": usage}


@contextmanager
def scripted(answer=guess_again, socket=None):
    """Like `chat_server`, but `answer` may also give headers, and each request's path and headers are kept."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version, wbufsize = "HTTP/1.1", -1

        def do_GET(self):
            server.seen.append(SimpleNamespace(path=self.path, headers=self.headers))
            self.send(200, {"data": [{"id": "served"}]})

        def do_POST(self):
            server.seen.append(SimpleNamespace(path=self.path, headers=self.headers))
            server.requests.append(body := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            result = answer(body)
            self.close_connection = result is None
            if result is not None:
                self.send(*(completion(result) if isinstance(result, str) else result))

        def send(self, status, body, headers=None):
            content = json.dumps(body).encode()
            self.send_response(status)
            for name, value in ({"Retry-After": "0.01"} if headers is None else headers).items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    class Server(ThreadingUnixStreamServer if socket else ThreadingHTTPServer):
        request_queue_size, daemon_threads = 128, True

        def handle_error(self, *_):
            """Tests kill the client."""

    with Server(socket or ("127.0.0.1", 0), Handler) as server:
        server.requests, server.seen = [], []
        server.url = "http://vllm/v1" if socket else f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that the client means to wait between tries. It does not really wait."""
    waited = []
    monkeypatch.setattr(time, "sleep", waited.append)
    return waited


def test_the_key_is_sent_and_never_stored(guess):
    key = "sk-a-key-that-must-not-leak"
    environment = os.environ | {"OPENAI_API_KEY": key}
    with chat_server(lambda body: (401, {"error": f"Incorrect key {key}"})) as server:
        said = refusal("search", "--task", guess, "--endpoint", server.url, "--out", "run", env=environment)
    assert "Check OPENAI_API_KEY" in said and key not in said
    with chat_server() as server:
        search(
            guess,
            server,
            "--steps",
            1,
            "--model",
            "other",
            "--request",
            "effort=high",
            "max_tokens=null",
            env=environment,
        )
    request = server.requests[0]
    assert (request["authorization"], request["effort"], "max_tokens" in request) == (f"Bearer {key}", "high", False)
    assert not any(key.encode() in file.read_bytes() for file in Path("run").rglob("*") if file.is_file())


def test_a_servers_failures_are_retried_and_never_charged(guess):
    troubles = [(429, {}), (500, {}), None, (200, {"choices": []}), (200, "not a completion")]
    with chat_server(lambda body: troubles.pop() if troubles else guess_again(body)) as server:
        assert "no_edit" not in search(guess, server, "--steps", 1)["statuses"]
    with scripted(lambda body: (503, {"error": "overloaded"})) as server:
        assert "overloaded" in search(guess, server, "--steps", 2, status=3)["error"]
    with chat_server() as server:
        assert search(guess, server, "--steps", 2)["attempts"] == 64


def test_line_edits_ask_a_server_to_continue_the_parent(guess):
    with chat_server(lambda body: " 0.75\n") as server:
        assert search(guess, server, "--steps", 3, "--edit", "line")["best_score"] >= 0.75
    request = server.requests[0]
    assert (
        request["messages"][-1]["role"] == "assistant" and request["continue_final_message"] and "#" in request["stop"]
    )


def test_a_wrong_model_name_does_not_stick_to_the_run(guess):
    with chat_server(lambda body: guess_again(body) if body["model"] == "served" else (404, {})) as server:
        assert "Check --model" in search(guess, server, "--model", "typo", status=2)["error"]
        assert search(guess, server, "--steps", 1)["model"] == "served"


def test_requests_go_out_together(guess):
    together = threading.Barrier(8, timeout=30)
    with chat_server(lambda body: str(together.wait())) as server:
        assert search(guess, server, "--steps", 1, "--parents", 1)["attempts"] == len(server.requests) == 8


def test_a_server_that_hangs_stops_the_run_and_a_truncated_reply_is_named(guess):
    with chat_server(lambda body: time.sleep(5)) as server:
        assert "Timeout" in search(guess, server, "--steps", 1, "--request-seconds", 0.2, status=3)["error"]
    with chat_server(
        lambda body: (200, {"choices": [{"message": {"content": guess_again(body)}, "finish_reason": "length"}]})
    ) as server:
        summary = search(guess, server, "--steps", 1)
    assert (summary["statuses"], summary["truncated"]) == ({"no_edit": 32}, 32)


@pytest.mark.parametrize("key", [KEY, None])
def test_nothing_but_the_named_key_is_taken_from_the_environment(monkeypatch, server, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private\nAuthorization: Bearer private")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OTHER_KEY", key or "")
    with scripted(lambda body: "") as other:
        client = Client(other.url, 10, variable="OTHER_KEY")
        assert client.models() and client.ask("chat/completions", {}, dict)
    assert [each.headers["Authorization"] for each in other.seen] == [key and f"Bearer {key}"] * 2
    assert not server.requests and not any("private" in str(each.headers) for each in other.seen)


def test_a_private_socket_gets_no_key_and_has_routes_outside_v1(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with TemporaryDirectory() as folder, scripted(lambda body: "", socket=f"{folder}/socket") as server:
        client = Client(server.url, None, socket=f"{folder}/socket")
        client.ask("/sleep?level=1", {})
        client.ask("completions", {})
    assert [each.path for each in server.seen] == ["/sleep?level=1", "/v1/completions"]
    assert not any("Authorization" in each.headers for each in server.seen)


def test_a_redirect_is_not_followed(server):
    moved = 307, {}, {"Location": f"{server.url}/chat/completions"}
    with scripted(lambda body: moved) as first, pytest.raises(UserError, match="HTTP 307"):
        Client(first.url, 10).ask("chat/completions", {})
    assert not server.requests


@pytest.mark.parametrize("trouble", [None, (500, {}, {}), (200, "not an object", {})])
def test_a_failing_server_is_tried_for_half_a_minute(pauses, trouble):
    with scripted(lambda body: trouble) as server, pytest.raises(MachineError, match="keeps failing"):
        Client(server.url, 10).ask("chat/completions", {}, dict)
    assert len(server.requests) == 8 and 23 < sum(pauses) < 32


def test_retry_after_is_followed_up_to_two_minutes(pauses):
    troubles = [(503, {}, {"Retry-After": "300"}), (429, {}, {"Retry-After": "1.5"})]
    with scripted(lambda body: troubles.pop() if troubles else "") as server:
        Client(server.url, 10).ask("chat/completions", {})
    assert pauses == [1.5, 120]


def test_a_server_that_is_known_to_be_gone_is_not_tried_again(pauses):
    def gone():
        raise MachineError("vLLM ended")

    with scripted(lambda body: None) as server, pytest.raises(MachineError, match="vLLM ended"):
        client = Client(server.url, 10)
        client.check = gone
        client.ask("completions", {})
    assert not pauses


def test_ctrl_c_does_not_wait_for_a_server_that_hangs(guess):
    released = threading.Event()
    with (
        scripted(lambda body: released.wait(60) and None) as server,
        started(BIN / "upslope", "search", "--task", guess, "--endpoint", server.url) as process,
    ):
        wait_for(lambda: server.requests)
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 3
        released.set()


def test_openai_is_imported_only_to_use_a_server(guess, server):
    search(guess, server, "--steps", 1)
    commands = [[BIN / "upslope", *words] for words in (["status", "run"], ["search", "--help"])]
    for command in [*commands, ["-c", "import upslope.api, upslope.rl.generators.colocated"]]:
        done = subprocess.run([sys.executable, "-X", "importtime", *command], capture_output=True, check=True)
        assert b"upslope.rl" in done.stderr and b" openai\n" not in done.stderr

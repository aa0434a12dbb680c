"""`search --endpoint` against scripted servers that fail in the ways that real ones do."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from bisect import bisect_left
from contextlib import ExitStack, contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import pytest
from helpers import BIN, as_json, chat_server, guess_again, plugin, refusal, started, upslope, wait_for

from upslope.buffers.records import Key, Prompt
from upslope.envs.errors import MachineError, UserError
from upslope.rl.generators.client import Client
from upslope.rl.generators.completions import ALL_REASONING, FILTERED
from upslope.rl.generators.endpoint import OPTIONAL_FIELDS, TOO_LONG
from upslope.rl.generators.throttle import Throttle
from upslope.rl.runs.run import Run
from upslope.rl.types import Reply, Request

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
    date = formatdate(time.time() + 300, usegmt=True)
    troubles = [(503, {}, {"Retry-After": "300"}), (429, {}, {"Retry-After": date}), (429, {}, {"Retry-After": "1.5"})]
    troubles.insert(0, (429, {}, {"retry-after-ms": "300000"}))
    with scripted(lambda body: troubles.pop() if troubles else "") as server:
        Client(server.url, 10).ask("chat/completions", {})
    assert pauses == [1.5, 120, 120, 120]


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


# The chat's settings


def test_the_system_message_and_the_templates_variables_are_sent(guess, server):
    search(guess, server, "--steps", 1, "--system", "Be brief.", "--no-thinking", "--chat-template-kwargs", "mood=calm")
    assert len(server.requests) == 32
    for request in server.requests:
        assert request["messages"][0] == {"role": "system", "content": "Be brief."}
        assert request["chat_template_kwargs"] == {"enable_thinking": False, "mood": "calm"}


def endpoint(server, **settings):
    return plugin("generator", "endpoint", endpoint=server.url, model="served", **settings).instance


def replies(generator, *prompts, step=1, **options):
    requests = {Key(step).id + n: Request(Prompt(text), n, **options) for n, text in enumerate(prompts)}
    found = {id: reply for batch in generator.generate(requests) for id, reply in batch.items()}
    return [found[id] for id in requests]


def reply_to(*answers, prompt="Hello", **settings):
    """The reply that comes of a server's answers to one request. The server must be asked for all of them."""
    left = list(answers)
    with scripted(lambda body: left.pop(0)) as server:
        (reply,) = replies(endpoint(server, **settings), prompt)
    assert not left
    return reply


def error(status, message, **fields):
    return status, {"error": {"message": message} | fields}


def test_variables_are_sent_only_if_there_are_any_and_join_those_of_request():
    with scripted(lambda body: "") as server:
        replies(endpoint(server), "Hello")
        replies(endpoint(server, thinking=False, request={"chat_template_kwargs": {"a": 1}}), "Hello")
    assert server.requests[0].keys() == {"model", "messages", "max_tokens", "temperature", "seed"}
    assert server.requests[1]["chat_template_kwargs"] == {"enable_thinking": False, "a": 1}


# What a reply can look like


def test_the_text_parts_are_the_reply():
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    parts = [thought, {"type": "reasoning", "text": "Hm."}, {"type": "text", "text": "one "}, "two "]
    assert reply_to(completion([*parts, {"type": "output_text", "text": "three"}])) == Reply("one two three", 3)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((200, {"choices": [{"message": None}]}), "content filter"),
        ((200, {"choices": [{"finish_reason": "content_filter"}]}), "content filter"),
        (completion("Half of a", "content_filter"), "content filter"),
        (error(400, "The response was filtered.", code="content_filter", param="prompt"), "content filter"),
        (error(403, "Your input was flagged.", code=403), "content filter"),
        (completion(None, refusal="I cannot help."), "declined to answer: I cannot help"),
        (completion("", "length", reasoning_content="Hm."), "^Truncated: .* reasoning.*--reply-tokens.*--no-thinking"),
        (completion(None, "length"), "all of its tokens on reasoning"),
        (completion("<think>Hm.", "length"), "all of its tokens on reasoning"),
        (completion([{"type": "thinking", "thinking": "Hm."}], "length"), "all of its tokens on reasoning"),
        (completion("", reasoning="Hm."), "while it was reasoning"),
        (completion("", usage={"completion_tokens_details": {"reasoning_tokens": 9}}), "while it was reasoning"),
        (completion(""), "^$"),
        (completion("x = 1", reasoning="Hm."), "^$"),
    ],
)
def test_a_reply_without_an_answer_is_one_failed_attempt_that_names_its_cause(answer, cause):
    assert re.search(cause, reply_to(answer).failure)


def test_a_run_goes_on_after_failed_replies_and_stores_their_causes(guess):
    troubles = [(200, {"choices": [{"message": None}]}), completion("", "length", {"completion_tokens": 4096})]
    with scripted(lambda body: troubles.pop() if troubles else guess_again(body)) as server:
        summary = search(guess, server, "--steps", 1)
    assert (summary["attempts"], summary["statuses"]["no_edit"], summary["truncated"]) == (32, 2, 1)
    assert {FILTERED, ALL_REASONING} <= {feedback for _, feedback in feedbacks()}


def feedbacks():
    with Run.open(Path("run")) as run:
        return [(Key.of(id).step, text) for id, text in run.db.sql.execute("SELECT id, feedback FROM attempts")]


@pytest.mark.parametrize(
    "trouble",
    [
        error(200, "Upstream is down.", code=502),
        error(200, "Provider returned error", code=400),
        error(200, "Slow down.", code=429),
        (200, completion("")[1] | {"error": "Upstream is down."}),
        (200, {"choices": [{"message": {"content": "Half"}, "error": {"code": 502}}]}),
        completion("Half", "error"),
        (200, {"choices": [{"text": "This is not a chat completion."}]}),
        error(500, "Context size has been exceeded."),
    ],
)
def test_an_upstream_error_is_retried_whatever_its_status(trouble):
    assert reply_to(trouble, "Fine.").text == "Fine."


# Long prompts


@pytest.mark.parametrize(
    ("refusal", "context"),
    [
        (error(400, "Too much.", code="context_length_exceeded"), None),
        (error(400, "This model's maximum context length is 2048 tokens. Lower 'max_tokens'."), 2048),
        (error(400, "request (5000 tokens) exceeds the available context size (2048 tokens)"), 2048),
        (error(400, "prompt is too long: 5000 tokens > 2048 maximum"), 2048),
        (error(400, "The input token count (5000) exceeds the maximum number of tokens allowed (2048)."), 2048),
        (error(429, "Request too large for m on tokens per min (TPM): Limit 2048, Requested 5000."), 2048),
        (error(200, "This endpoint's maximum context length is 2048 tokens.", code=400), 2048),
        ((413, "Payload Too Large"), None),
    ],
)
def test_a_refused_length_fails_the_attempt_and_is_too_long_from_then_on(refusal, context):
    with scripted(lambda body: refusal if len(body["messages"][0]["content"]) > 6000 else "Fine.") as server:
        generator = endpoint(server, reply_tokens=500)
        long, short = replies(generator, "x" * 20_000, "x" * 100)
    assert "too long" in long.failure and short.text == "Fine."
    room = bisect_left(range(20_000), True, key=lambda n: generator.size(Prompt("x" * n)) > 32768 - 500)
    assert 4000 < room < 6000 if context else 9000 < room < 10_001


def test_a_run_goes_on_with_shorter_prompts_after_one_long_parent(guess):
    def answer(body):
        if len(body["messages"][0]["content"]) > 3000:
            return error(400, "Too much.", code="context_length_exceeded")
        padding = "    # A remark.\n" * 200 if "It scores 0.1;" in body["messages"][0]["content"] else ""
        return guess_again(body).replace("=======\n", f"=======\n{padding}")

    with scripted(answer) as server:
        assert search(guess, server, "--steps", 3, "--samples", 2)["step"] == 3
    assert {step for step, feedback in feedbacks() if feedback == TOO_LONG} == {2}
    assert any("remark" in request["messages"][0]["content"] for request in server.requests[-8:])


def test_a_run_stops_if_its_first_prompts_are_too_long(guess):
    with scripted(lambda body: error(400, "Too much.", code="context_length_exceeded")) as server:
        assert "Set --context" in search(guess, server, "--steps", 3, status=2)["error"]
        assert as_json("status", "run")["attempts"] == 0

        # A continued run may have drawn only long parents, so it has one step to shorten its prompts.
        generator = endpoint(server)
        assert replies(generator, "Hello", step=7)[0].failure == TOO_LONG
        with pytest.raises(UserError, match="Set --context"):
            replies(generator, "Hi", step=8)


def test_a_prompt_that_was_cut_in_silence_stops_the_run():
    code = "    total = total + weights[index] * 2\n" * 400  # A real tokenizer makes about 4,400 tokens of this.
    with pytest.raises(UserError, match=r"read only 1,024 tokens.*OLLAMA_CONTEXT_LENGTH"):
        reply_to(completion("Fine.", usage={"prompt_tokens": 1024}), prompt=code)
    cached = {"prompt_tokens": 5, "prompt_tokens_details": {"cached_tokens": 4400}}
    for usage in ({"prompt_tokens": 2400}, {"prompt_tokens": 0}, {"prompt_tokens": 1}, cached):
        assert reply_to(completion("Fine.", usage=usage), prompt=code).text == "Fine."
    assert reply_to(completion("Fine.", usage={"prompt_tokens": 400}), prompt=("x" + " " * 80) * 200).text == "Fine."
    with scripted(lambda body: completion("Fine.", usage={"prompt_tokens": 4096})) as server:
        replies(generator := endpoint(server), code)
        with pytest.raises(UserError, match="cuts prompts"):
            replies(generator, code + code[:6000])


# Rate limits


@pytest.fixture
def clock(monkeypatch):
    """The client's time, which passes only when it pauses."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("upslope.rl.generators.client.time", clock)
    monkeypatch.setattr(time, "sleep", lambda seconds: setattr(clock, "now", clock.now + seconds))
    return clock


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "2.5"}, {"retry-after-ms": "2500"}, {"Retry-After": "200"}])
def test_a_rate_limit_is_waited_out(clock, capsys, headers):
    limited = *error(429, "You exceeded your current quota. Please retry in 20s."), headers
    with scripted(lambda body: limited if clock.now < 200 else "Fine.") as server:
        assert replies(endpoint(server), "Hello")[0].text == "Fine."
    assert 200 <= clock.now <= 240 and capsys.readouterr().err.count("limiting our rate") == 1


@pytest.mark.parametrize(("seconds", "waited"), [("60", 900), ("86400", 0)])
def test_a_rate_limit_without_end_stops_the_run(clock, seconds, waited):
    with pytest.raises(MachineError, match="more than 15 minutes"):
        reply_to(*[(429, {}, {"Retry-After": seconds})] * 16)
    assert clock.now == waited


def test_a_rate_limit_lowers_the_number_of_requests_at_a_time():
    room = threading.Semaphore(2)

    def two_at_a_time(body):
        if not room.acquire(blocking=False):
            return 429, {}, {"Retry-After": "0.002"}
        time.sleep(0.03)
        room.release()
        return "Fine."

    with scripted(two_at_a_time) as server:
        assert {reply.text for reply in replies(endpoint(server), *["Hello"] * 48)} == {"Fine."}
    assert len(server.requests) < 48 * 2.5  # With 16 at a time throughout, several hundred are refused.


def test_the_limit_halves_once_for_requests_that_were_refused_together_and_grows_back():
    throttle = Throttle()
    with ExitStack() as stack:
        began = [stack.enter_context(throttle.place()) or throttle.wait_for_turn() for _ in range(8)]
        assert [throttle.slow_down(each) for each in began] == [1] + [0] * 7 and throttle.limit == 4
    for _ in range(16):
        throttle.speed_up()
    assert throttle.limit == 8


@pytest.mark.parametrize(
    "answer",
    [
        error(429, "You exceeded your current quota.", code="insufficient_quota"),
        error(402, "Pay up."),
        error(400, "Your credit balance is too low."),
        error(200, "Pay up.", code=402),
    ],
)
def test_an_exhausted_quota_stops_the_run_at_once(answer):
    with pytest.raises(MachineError, match="used up"):
        reply_to(answer, "Fine.")


# URLs


@pytest.mark.parametrize(
    ("ending", "query"),
    [("/", ""), ("/chat/completions", ""), ("/chat/completions/?api-version=2025-04-01-preview", "?api-version=2025")],
)
def test_a_url_may_end_in_the_route_and_have_a_query(monkeypatch, ending, query):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with scripted(lambda body: "") as server:
        server.url += ending
        assert Client(server.url, 10).models() and replies(endpoint(server), "Hello")
    query += "-04-01-preview" if query else ""
    assert [each.path for each in server.seen] == [f"/v1/models{query}", f"/v1/chat/completions{query}"]
    assert server.seen[1].headers["api-key"] == (KEY if query else None)


@pytest.mark.parametrize(
    "form",
    ["me:hush@{}", "{}?api-version=1&api_key=hush", "{}?code=hush", "{}?a=sk-hush-hush", "{}?a=hush" + "1" * 28]
    + ["{}/hush-hush-hush"],
)
def test_a_url_with_a_secret_is_refused_and_not_shown(monkeypatch, server, form):
    monkeypatch.setenv("OPENAI_API_KEY", "hush-hush-hush")
    with pytest.raises(UserError, match="OPENAI_API_KEY") as caught:
        Client("http://" + form.format(server.url.removeprefix("http://")), 10)
    assert "hush" not in str(caught.value)


def test_a_continued_run_does_not_store_a_url_with_a_secret(guess, server):
    server.url += "/chat/completions?api-version=1"
    search(guess, server, "--steps", 1)
    assert "must not hold a key" in refusal("search", "--out", "run", "--endpoint", f"{server.url}&key={KEY}")
    assert not any(KEY.encode() in file.read_bytes() for file in Path("run").rglob("*") if file.is_file())


# Refused fields


def refusing(*names, style="openai"):
    def answer(body):
        for name in (name for name in names if name in body):
            return {
                "openai": error(400, f"Unsupported parameter: '{name}'.", param=name),
                "google": (400, [{"error": {"message": f'Unknown name "{name}": Cannot find field.'}}]),
                "pydantic": (422, {"detail": [{"input": str(body), "loc": ["body", name], "msg": "Not permitted"}]}),
            }[style]
        return "1 + 2\n3"

    return answer


def test_a_stop_text_is_matched_whole_where_the_server_refuses_it():
    with scripted(refusing("stop")) as server:
        assert [reply.text for reply in replies(endpoint(server), "a", stop=("+ 3", "2\n"))] == ["1 + "]


@pytest.mark.parametrize("style", ["openai", "google", "pydantic"])
@pytest.mark.parametrize("name", OPTIONAL_FIELDS)
def test_a_refused_field_is_learnt_once(capsys, name, style):
    with scripted(refusing(name, style=style)) as server:
        generator = endpoint(server, concurrency=1, temperature=0.5, thinking=False, reply_tokens=99)
        texts = {reply.text for step in (1, 2) for reply in replies(generator, "a", "b", step=step, stop="\n]")}
    assert [name in request for request in server.requests] == [True] + [False] * 4
    assert server.requests[0].keys() - server.requests[-1].keys() == {name}
    assert server.requests[-1].get("max_completion_tokens") == (99 if name == "max_tokens" else None)
    assert name != "stop" or texts == {"1 + 2"}
    assert capsys.readouterr().err.count(f"refuses the field `{name}`") == (
        name in ("temperature", "chat_template_kwargs")
    )


def test_a_strict_server_needs_no_flags(guess):
    def answer(body):
        result = refusing("seed", "max_tokens", "temperature")(body)
        return guess_again(body | {"seed": len(server.requests)}) if isinstance(result, str) else result

    with scripted(answer) as server:
        done = upslope("search", "--task", guess, "--endpoint", server.url, "--steps", 2, "--out", "run")
    assert not done.stderr and "no_edit" not in as_json("status", "run")["statuses"]
    assert all("max_completion_tokens" in request for request in server.requests[-32:])


def test_a_field_of_the_users_is_never_dropped():
    with scripted(refusing("seed")) as server, pytest.raises(UserError, match="NAME=null"):
        replies(endpoint(server, request={"seed": 1}), "Hello")
    assert len(server.requests) == 1


def test_too_large_a_reply_limit_is_not_taken_for_a_refused_field():
    with pytest.raises(UserError, match="Lower --reply-tokens"):
        reply_to(error(400, "max_tokens is too large: 4096. This model supports at most 2048.", param="max_tokens"))

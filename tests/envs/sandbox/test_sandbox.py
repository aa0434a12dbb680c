"""A misbehaving candidate gets the right status, has no effect, and does not disturb the next one."""

import os
import socket
import textwrap
import time
from pathlib import Path

import psutil
import pytest
from helpers import GUESS_SEED, all_gone, is_denied, judge_of, make_task

import upslope.envs
from upslope.envs.machine import usable_cores

LIMITS = "[limits]\nseconds = 2\nmemory_mb = 256\nfiles_mb = 4\nanswer_mb = 1"
ECHO = "def evaluate(program):\n    return {'score': 0, 'solution': program.guess()}\n"


def program(body):
    return "import os, sys, time\nimport numpy as np\ndef guess():\n" + textwrap.indent(textwrap.dedent(body), "    ")


@pytest.fixture(scope="module", params=["confined", "limits"])
def either(request, tmp_path_factory):
    with judge_of(make_task(tmp_path_factory.mktemp("task"), toml=LIMITS), sandbox=request.param) as judge:
        yield judge


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", "a-secret-of-the-trainer")
        with judge_of(make_task(tmp_path_factory.mktemp("task"), verifier=ECHO, toml=LIMITS)) as judge:
            assert judge.score(GUESS_SEED).solution == 0.1
            yield judge


MISBEHAVIOUR = {
    "loops": ("while True: pass", "timeout", "2 seconds"),
    "sleeps and ignores signals": ("import signal; signal.signal(15, signal.SIG_IGN); time.sleep(99)", "timeout", ""),
    "raises": ("1 / 0", "error", "ZeroDivisionError"),
    "calls sys.exit": ("sys.exit(0)", "error", "SystemExit"),
    "exits at once": ("os._exit(0)", "error", "status 0"),
    "crashes": ("import ctypes; ctypes.string_at(0)", "error", "signal 11"),
    "recurses": ("return guess()", "error", "RecursionError"),
    "eats memory at once": ("x = np.ones(1 << 27); time.sleep(1)", "memory", ""),
    "eats memory slowly": ("x = []\nwhile True: x.append(bytearray(b'x') * 10**6)", "memory", ""),
    "eats memory in children": ("os.fork(); os.fork(); x = np.ones(15 << 20); time.sleep(9)", "memory", ""),
    "floods for ever": ("while True: print('x' * 10**5)", "timeout", "xxx"),
    "floods and answers": ("print('x' * 10**7); print('y' * 10**7, file=sys.stderr); return 0.5", "ok", ""),
    "starts many processes": ("for _ in range(6): os.fork()\ntime.sleep(9)", "error", "processes"),
    "fills its folder": ("for n in range(99): open(str(n), 'w').write('x' * 10**6)\nreturn 0.5", "error", "4 MB"),
    "reads its input": ("return float(input())", "error", "EOFError"),
    "returns NaN": ("return float('nan')", "invalid", "[0, 1]"),
    "returns a huge array": ("return np.zeros(10**7)", "invalid", "larger than 1 MB"),
    "returns an object": ("return object()", "invalid", "plain data"),
    "writes to the channel": ("os.write(3, bytes(7) + b'\\x03abc'); time.sleep(9)", "invalid", "not an answer"),
}


@pytest.mark.parametrize("name", MISBEHAVIOUR)
def test_misbehaviour_gets_its_status_and_leaves_the_next_alone(either, name):
    body, status, feedback = MISBEHAVIOUR[name]
    outcome = either.score(program(body))
    assert (outcome.status, outcome.score is not None) == (status, status == "ok"), outcome
    assert feedback in outcome.feedback and len(outcome.feedback) < 4000
    assert either.score(GUESS_SEED).score == 0.1


def test_children_die_with_the_candidate_even_in_a_session_of_their_own(either):
    body = "if (pid := os.fork()) == 0:\n    os.setsid()\n    time.sleep(99)\ntime.sleep(0.2)\nraise Exception(pid)"
    child = int(either.score(program(body)).feedback.split()[-1])
    assert not psutil.pid_exists(child) or all_gone([psutil.Process(child)])


def test_nothing_is_left_for_the_next_candidate(echo):
    echo.score(program("open('note', 'w').write('x'); np.pi = 3; os.mkdir('locked', 0); return 0"))
    assert echo.score(program("return [os.listdir(), np.pi > 3]")).solution == [[], True]


@pytest.mark.parametrize(
    "action",
    [
        "open(path, 'w').write('changed')",
        "open(path + '.new', 'w')",
        "os.remove(path)",
        "os.rename(path, 'mine')",
        "os.truncate(path, 0)",
        "os.symlink(path, 'link'); open('link', 'w')",
        "os.link(path, 'link'); open('link', 'w')",
        "import subprocess; subprocess.run([sys.executable, '-c', f'open({path!r}, \"w\")'], check=True)",
    ],
)
def test_files_outside_cannot_be_changed(echo, tmp_path, action):
    (file := tmp_path / "precious").write_text("kept")
    mode = file.stat().st_mode
    assert echo.score(program(f"path = {str(file)!r}\n{action}")).status == "error"
    assert (list(tmp_path.iterdir()), file.read_text(), file.stat().st_mode) == ([file], "kept", mode)


def test_modes_and_times_cannot_be_changed_but_files_can_be_copied(echo, tmp_path):
    (file := tmp_path / "precious").write_text("kept")
    before = file.stat()
    body = f"""
        import json, pathlib, shutil
        os.chmod({str(file)!r}, 0), os.utime({str(file)!r}, (1, 1)), os.chown({str(file)!r}, 1, 1)
        shutil.copytree(os.path.dirname(json.__file__), "copy")
        shutil.copy2("copy/decoder.py", "again.py"), shutil.move("again.py", "copy"), pathlib.Path("new").touch()
        return [sorted(os.listdir()), open("copy/again.py").read() == open(json.decoder.__file__).read()]
    """
    assert echo.score(program(body)).solution == [["copy", "new"], True] and file.stat() == before


def test_the_task_the_run_upslope_and_other_processes_cannot_be_read(echo, tmp_path):
    (tmp_path / "run.db").write_text("the run")
    built_in = Path(upslope.envs.__file__).with_name("tasks") / "circle-packing" / "evaluate.py"
    for path in (echo.task.verifier, tmp_path / "run.db", built_in, f"/proc/{os.getpid()}/environ"):
        assert Path(path).read_bytes()
        assert is_denied(echo.score(program(f"return open({str(path)!r}).read()")))
    assert is_denied(echo.score(program(f"return os.listdir({str(Path.home())!r})")))


def test_the_environment_is_empty(echo):
    body = "import ctypes\nreturn [dict(os.environ), ctypes.CDLL(None).getenv(b'OPENAI_API_KEY')]"
    assert echo.score(program(body)).solution == [{}, 0]


@pytest.mark.parametrize("kind", ["tcp", "udp", "unix"])
def test_no_connection_reaches_our_own_server(echo, tmp_path, kind):
    family = socket.AF_UNIX if kind == "unix" else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM if kind == "udp" else socket.SOCK_STREAM) as server:
        server.bind(str(tmp_path / "s") if kind == "unix" else ("127.0.0.1", 0))
        if kind != "udp":
            server.listen()
        server.setblocking(False)
        connect = f"s = socket.socket({int(family)}, {int(server.type)}); s.connect({server.getsockname()!r})"
        assert is_denied(echo.score(program(f"import socket\n{connect}\ns.send(b'hello')")))
        with pytest.raises(BlockingIOError):
            server.recv(9) if kind == "udp" else server.accept()


def test_the_forkserver_cannot_be_signalled(echo):
    assert is_denied(echo.score(program("os.kill(os.getppid(), 9)")))


def test_ordinary_scientific_code_works(echo):
    body = """
        import tempfile, threading, scipy.spatial, scipy.stats
        from scipy.optimize import minimize
        thread = threading.Thread(target=print); thread.start(); thread.join()
        with tempfile.TemporaryFile() as file: np.save(file, np.eye(2))
        return round(minimize(lambda x: (x[0] - 2) ** 2, [0], method='SLSQP').x[0], 3)
    """
    assert echo.score(program(body)).solution == 2


def test_randomness_repeats_even_from_unseeded_generators(echo):
    draws = "random.random(), random.Random().random(), np.random.rand(), np.random.default_rng().random(), hash('a')"
    source = program(f"import random\nreturn [{draws}]")
    with judge_of(echo.task.folders[0]) as other:
        assert echo.score(source).solution == echo.score(source).solution == other.score(source).solution != None  # noqa: E711


def test_a_failure_stands_even_if_the_verifier_catches_it(tmp_path):
    verifier = (
        "def evaluate(program):\n    try:\n        program.guess()\n    except BaseException:\n        return 1\n"
    )
    with judge_of(make_task(tmp_path / "t", verifier=verifier)) as judge:
        assert judge.score(program("1 / 0")).status == "error"


def test_the_time_limit_covers_all_calls_together(tmp_path):
    verifier = "def evaluate(program):\n    return sum(program.guess() for _ in range(99))\n"
    with judge_of(make_task(tmp_path / "t", verifier=verifier, toml="[limits]\nseconds = 0.5")) as judge:
        start = time.monotonic()
        assert judge.score(program("time.sleep(0.2); return 1")).status == "timeout"
        assert time.monotonic() - start < 15


def test_a_killed_worker_is_replaced_and_nothing_is_charged(guess):
    with judge_of(guess) as judge:
        judge.score(GUESS_SEED)
        worker = psutil.Process(judge.workers[0].running[0].pid)
        for victim in (worker.children()[0], worker):
            victim.kill() if victim.is_running() else None
            assert judge.score(GUESS_SEED).score == 0.1


def test_workers_default_to_the_cores_that_may_be_used(guess):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert usable_cores() == len(judge_of(guess, workers=None).workers) == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize("choice", ["", "multiprocessing.set_start_method('fork')"])
def test_programs_and_verifiers_can_start_processes_that_share_their_state(tmp_path, choice):
    in_a_child = f"""
import multiprocessing
{choice}
def in_a_child(work):
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=lambda: theirs.send(work())).start()
    return ours.recv()
"""
    verifier = in_a_child + "def evaluate(program):\n    x = program.guess()\n    return in_a_child(lambda: x + 1)"
    with judge_of(make_task(tmp_path / "task", verifier=verifier)) as judge:
        outcome = judge.score(in_a_child + "def guess(): return in_a_child(lambda: 0.5)")
    assert outcome.score == 1.5, outcome.feedback

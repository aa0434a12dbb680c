"""The `upslope` command: finds a subcommand, runs it, and turns what happens into output and an exit status."""

import argparse
import errno
import importlib
import json
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import NoReturn

from upslope.envs.errors import MachineError, UserError, suggest
from upslope.terminal import Answer, say

COMMANDS = {
    "train": "search a task, and train the model on its own attempts",
    "search": "search a task with a frozen model or an endpoint",
    "ideate": "start from many different ideas, as MetaMuse does",
    "distill": "train an adapter on the improving edits of any runs",
    "status": "show where a run stands",
    "show": "show one attempt, by default the best",
    "hint": "give a live or stopped run some advice",
    "add": "add a program of your own to a run",
    "score": "run and score one program",
    "verify": "score a bare solution",
    "evaluate": "compare a checkpoint with its base model",
    "study": "compare arms, such as trained and frozen, over tasks and seeds",
    "export": "write a run's best program, result and solution",
    "report": "write a run, an evaluation or a study as one HTML page",
    "tasks": "list the built-in tasks",
    "new": "write a task folder for your own problem",
    "check": "find a task's faults before training on it",
    "doctor": "check that this machine can train, and print a report",
}
CONTINUABLE = ("train", "search", "evaluate", "study", "ideate", "distill")
WRONG_PATH = (errno.EACCES, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.EROFS)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def main(argv: Sequence[str], stop_signals: Sequence[signal.Signals]) -> NoReturn:
    """The caller has blocked the signals that stop a command. They are let through once they can be handled."""
    for number in stop_signals:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # `nohup` is respected.
            signal.signal(number, _interrupt)
    as_json, afterwards = "--json" in argv, signal.SIG_DFL
    again = " Run the same command to continue." if argv and argv[0] in CONTINUABLE else ""
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, stop_signals)
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            answer = _dispatch(argv)
    except UserError as error:
        answer = _failure(2, str(error))
    except MachineError as error:
        answer = _failure(3, f"Stopped: {error}.{again}")
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
        answer = (
            _failure(2, f"Cannot use {cause}.")
            if error.errno in WRONG_PATH
            else _failure(3, f"Stopped: {cause}.{again}")
        )
    except KeyboardInterrupt:
        answer, afterwards = _failure(3, f"Interrupted.{again}"), signal.SIG_IGN
    finally:
        for number in stop_signals:  # Only the answer is left to print.
            signal.signal(number, afterwards if signal.getsignal(number) is _interrupt else signal.SIG_IGN)
    if answer.status > 1:
        say(answer.text, sys.stderr)
    if as_json or answer.status <= 1:
        say(json.dumps(answer.data) if as_json else answer.text)
    sys.exit(answer.status)


def _dispatch(argv: Sequence[str]) -> Answer:
    if not argv or argv[0] in ("-h", "--help", "help"):
        lines = "".join(f"\n  {name:10}{text}" for name, text in COMMANDS.items())
        return Answer({"commands": COMMANDS}, f"usage: upslope COMMAND [--help]\n{lines}")
    if argv[0] == "--version":
        from importlib.metadata import version

        return Answer({"version": version("upslope")}, f"upslope {version('upslope')}")
    if argv[0] not in COMMANDS:
        raise UserError(f"There is no command '{argv[0]}'. {suggest(argv[0], COMMANDS)}")
    command = importlib.import_module(f"upslope.{argv[0]}")
    parser = Parser(f"upslope {argv[0]}", description=command.__doc__, allow_abbrev=False)
    command.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object, and nothing else")
    for word in argv[1:]:  # This comes before parsing, which would report a misspelt option as a missing one.
        if word.startswith("--") and (flag := word.partition("=")[0]) not in parser._option_string_actions:
            advice = suggest(flag, parser._option_string_actions) or f"See `{parser.prog} --help`."
            raise UserError(f"There is no option {flag}. {advice}")
    return command.run(parser.parse_intermixed_args(argv[1:]))


def _failure(status: int, message: str) -> Answer:
    return Answer({"error": message}, message, status)


def _interrupt(*_: object) -> None:
    """A launcher follows Ctrl-C with SIGTERM. The second signal must not cut the clearing up short."""
    error = sys.exception()
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    if not error:
        raise KeyboardInterrupt

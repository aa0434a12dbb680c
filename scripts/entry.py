"""Where a command's process begins. It imports next to nothing, so that Ctrl-C is handled from the first moment."""

import os
import signal
import sys

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main(*command: str) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # They wait until `cli` is ready for them.
    from upslope import cli

    if command == ("train",) and "ACCELERATE_DYNAMO_BACKEND" in os.environ:  # The launcher always sets it.
        _under_launcher()
    cli.main([*command, *sys.argv[1:]], STOP_SIGNALS)


def _under_launcher() -> None:
    """Undo two things about `accelerate launch`: it allows one thread, and its death would go unnoticed."""
    import psutil

    from upslope.envs.watchdog import end_with

    launcher = psutil.Process(os.getppid())
    if "OMP_NUM_THREADS" not in launcher.environ():
        os.environ.pop("OMP_NUM_THREADS", None)
    end_with(launcher.pid, signal.SIGTERM)

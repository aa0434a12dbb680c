"""Where a command's process begins. It imports next to nothing, so that Ctrl-C is handled from the first moment."""

import os
import signal
import sys

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main(*command: str) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # The signals wait until `cli` is ready to handle them.
    from upslope import cli

    if command == ("train",) and "ACCELERATE_DYNAMO_BACKEND" in os.environ:  # `accelerate launch` always sets this.
        _under_launcher()
    cli.main([*command, *sys.argv[1:]], STOP_SIGNALS)


def _under_launcher() -> None:
    """Undo two effects of `accelerate launch`: it limits us to one thread, and we would go on if it were killed."""
    import psutil

    from upslope.envs.watchdog import end_with

    launcher = psutil.Process(os.getppid())
    if "OMP_NUM_THREADS" not in launcher.environ():
        os.environ.pop("OMP_NUM_THREADS", None)
    end_with(launcher.pid, signal.SIGTERM)

"""Ends a process when the one that started it has gone."""

import os
import signal
import threading
import time


def end_with(parent: int, how: signal.Signals) -> None:
    """Send this process the signal `how` as soon as `parent` is no longer its parent."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os.kill(os.getpid(), how)

    threading.Thread(target=watch, daemon=True).start()

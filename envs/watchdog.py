"""A process that must not outlive the one that started it."""

import os
import signal
import threading
import time


def end_with(parent: int, how: signal.Signals) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os.kill(os.getpid(), how)

    threading.Thread(target=watch, daemon=True).start()

"""Progress bars for long work. They appear only in a terminal, and vanish when the work is done."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

FORMAT = "{desc:<9}{percentage:3.0f}% |{bar}| {remaining} left"
COUNTING = "{desc:<9}{percentage:3.0f}% |{bar}| {n_fmt} of {total_fmt}, {remaining} left"
DELAY_SECONDS = 0.5


def is_shown() -> bool:
    return sys.stderr.isatty() and not os.environ.get("TQDM_DISABLE") and os.environ.get("RANK", "0") == "0"


@contextmanager
def bar(name: str, total: int | None = None, done: float = 0) -> Iterator[Callable[[float], object]]:
    """Yield a function that is told how much is done: a count out of `total`, or without that a share."""
    if not is_shown():
        yield lambda _: None
        return
    from tqdm import tqdm

    look = {"bar_format": COUNTING if total else FORMAT, "leave": False, "dynamic_ncols": True, "miniters": 0}
    with tqdm(desc=name, total=total or 1, initial=done, delay=DELAY_SECONDS, smoothing=0, **look) as shown:
        yield lambda done: shown.update(min(done, shown.total) - shown.n)


def each_of[Item](name: str, items: Sequence[Item]) -> Iterator[Item]:
    with bar(name, len(items)) as show:
        for done, item in enumerate(items, 1):
            yield item
            show(done)

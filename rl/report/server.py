"""Serves a report that stays current, and pages for browsing its attempts. Nothing here writes to the run."""

import os
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from upslope.envs.errors import MachineError, UserError
from upslope.rl.analysis import comparison
from upslope.rl.report import browsing, page
from upslope.rl.runs.run import DATABASE, Run, is_running

BUSY_SHARE = 0.1  # Of the time, at most, for making the report again. The run needs the cores.
HOSTS = ("127.0.0.1", "localhost")


class Server(ThreadingHTTPServer):
    def __init__(self, folder: Path, port: int) -> None:
        self.folder, self.lock = folder, threading.Lock()
        self.state, self.due, self.version, self.html = self._state(), 0.0, 0, b""
        self._render()
        try:
            super().__init__((HOSTS[0], port), Handler)
        except OSError as error:
            raise UserError(f"Cannot use port {port}: {error.strerror}.") from None
        self.url = f"http://{HOSTS[0]}:{self.server_port}/"

    def runs(self) -> dict[str, Path]:
        """The runs that may be browsed, by the name that links use."""
        if not (self.folder / comparison.MANIFEST).exists():
            return {"": self.folder}
        return {run: self.folder / run for each in comparison.each_in(self.folder) for run in each.runs}

    def refresh(self) -> None:
        """Whoever asks while it is being made gets the one before."""
        if time.monotonic() > self.due and self.lock.acquire(blocking=False):
            try:
                if (state := self._state()) != self.state:
                    self._render()
                    self.state = state
            finally:
                self.lock.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A browser that leaves in the middle of a page is no error."""
        with suppress(ConnectionError):
            raise

    def _render(self) -> None:
        start = time.monotonic()
        self.html, self.version = page.render(self.folder, version=self.version + 1), self.version + 1
        self.due = start + (time.monotonic() - start) / BUSY_SHARE

    def _state(self) -> list[Any]:
        state: list[Any] = []
        for folder in filter(Path.is_dir, self.runs().values()):
            for path in (folder / DATABASE, folder / f"{DATABASE}-wal"):
                with suppress(FileNotFoundError):
                    state += [(found := path.stat()).st_mtime_ns, found.st_size]
            state.append(is_running(folder))
        return state


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        # A page elsewhere could give its own name our address, and a cluster's other users share this machine.
        if urlsplit(f"//{self.headers['Host']}").hostname not in HOSTS or not _is_own(self.client_address[1]):
            return self._send(HTTPStatus.FORBIDDEN, b"This report is only for the user who serves it.", "text/plain")
        address = urlsplit(self.path)
        try:
            self._send(HTTPStatus.OK, self._page(address.path, dict(parse_qsl(address.query))), "text/html")
        except (UserError, MachineError) as error:
            self._send(HTTPStatus.NOT_FOUND, str(error).encode(errors="replace"), "text/plain")

    def log_message(self, *_: Any) -> None:
        pass

    def _page(self, path: str, query: dict[str, str]) -> bytes:
        if path in ("/", "/version"):
            self.server.refresh()
            return self.server.html if path == "/" else str(self.server.version).encode()
        view = {"/attempts": browsing.attempts, "/attempt": browsing.attempt}.get(path)
        if not view or not (folder := self.server.runs().get(query.get("run", ""))):
            raise UserError("There is no such page.")
        with Run.open(folder) as run:
            return page.filled(f"{path[1:]}.html", view(run, query), self.server.version)

    def _send(self, status: HTTPStatus, content: bytes, kind: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-cache")
        self.end_headers()
        self.wfile.write(content)


def _is_own(port: int) -> bool:
    """Whether the local socket with this port is our own user's. Only Linux tells."""
    tables = [path.read_text() for path in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if path.exists()]
    rows = (line.split() for table in tables for line in table.splitlines()[1:])
    established = [row for row in rows if row[1].endswith(f":{port:04X}") and row[3] == "01"]
    return all(int(row[7]) in (os.getuid(), 0) for row in established) and bool(established or not tables)

"""Write a run, an evaluation or a study as one HTML page that works offline. It may still be going on."""

import argparse
from contextlib import suppress
from pathlib import Path

from upslope import api
from upslope.envs.errors import UserError
from upslope.terminal import Answer, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the folder of a run, an evaluation or a study")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--out", metavar="FILE.html", help="the file to write (default: RUN/report.html)")
    where.add_argument("--watch", action="store_true", help="serve it, keep it current, and browse every attempt")
    parser.add_argument("--port", metavar="N", type=int, default=0, help="the port for --watch (default: a free one)")


def run(args: argparse.Namespace) -> Answer:
    if args.port and not (args.watch and 0 < args.port < 1 << 16):
        raise UserError("--port needs --watch, and a number between 1 and 65,535.")
    if not args.watch:
        path = api.report(args.run, args.out)
        return Answer({"out": str(path), "bytes": path.stat().st_size}, f"Wrote {path}.")
    from upslope.rl.report.server import Server

    with Server(Path(args.run).expanduser(), args.port) as server, suppress(KeyboardInterrupt):
        say(f"The report is at {server.url} until you press Ctrl-C.")
        server.serve_forever()
    return Answer({"url": server.url}, "Stopped.")

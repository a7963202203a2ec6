"""Serve A1111's and OpenAI's HTTP routes. The options are for what a client leaves open."""

import os
from argparse import ArgumentParser, Namespace
from contextlib import closing

from calotype import Engine, Request
from calotype.cli.options import add_request_options, given_options
from calotype.cli.terminal import Notices, show, tell
from calotype.request import OPTIONS, parse
from calotype.server import DEFAULT_PORT, LOOPBACK, EngineQueue, Server


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "calotype serve [--host H] [--port N] [--key K] [--model NAME] [options]"
    parser.add_argument("--host", metavar="H", default=LOOPBACK, help="another address needs a key")
    parser.add_argument(
        "--port",
        metavar="N",
        type=parse.whole,
        default=DEFAULT_PORT,
        help=f"default: {DEFAULT_PORT}; 0 takes any that is free",
    )
    parser.add_argument(
        "--key",
        metavar="K",
        default=os.environ.get("CALOTYPE_KEY"),
        help="what clients must send; CALOTYPE_KEY keeps it out of the list of processes",
    )
    groups = ("model", "picture", "machine")
    add_request_options(
        parser, {n for n, each in OPTIONS.items() if each.group in groups} - {"count"}
    )


def run(args: Namespace) -> int:
    usual, notices = Request(**given_options(args)), Notices()
    with Engine() as engine:
        for notice in engine.describe(usual).notices:
            notices.tell(notice)
    where = {"host": args.host, "port": args.port, "key": args.key}
    with closing(EngineQueue()) as queue, Server(queue, lambda: usual, **where) as server:
        show(server.url)
        tell(f"Serving until Ctrl+C. The routes are described at {server.url}/docs")
        server.wait()
    return 0

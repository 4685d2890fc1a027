"""The `spanloom` command. Each subcommand is a module with `add_arguments(parser)` and `run(arguments)`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from spanloom.diagnostics import printable
from spanloom.version import __version__

_COMMANDS = {
    "show": "find and draw the turns in a trace file",
    "stats": "count turns, errors, time and cost, and compare them",
    "export": "write turns as test cases, CSV or OTLP",
    "replay": "put exported cases to the application again, and compare",
    "doctor": "check what is traced, with which settings, and where it goes",
    "convert": "translate a trace file into another convention",
    "content": "read or erase what the content store holds",
}


NOTHING_FOUND = 1  # an exit status


class CommandError(Exception):
    """Ends the command with this message and exit status 2."""


def say(text: str) -> None:
    """Tell the user something that is no part of the command's output."""
    print(printable(text), file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="spanloom")
    parser.add_argument("--version", action="version", version=f"spanloom {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            import_module(f"spanloom.cli.{name}").add_arguments(command)
    arguments = parser.parse_args(words)
    arguments.owns_process = argv is None  # It ends with the command.
    try:
        status: int = import_module(f"spanloom.cli.{arguments.command}").run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has had enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (CommandError, OSError) as error:
        say(f"spanloom {arguments.command}: {error}")
        return 2
    except KeyboardInterrupt:
        return 130
    return status

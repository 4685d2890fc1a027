"""Runs the frameworks named in FRAMEWORKS, with no tracing code. The second time, the tool fails."""

import logging
import os

from tests.stack.self_tracing import frameworks, script


def lookup(city: str) -> str:
    """Finds the MARKER-description."""
    return "MARKER-result"


for name in os.environ["FRAMEWORKS"].split():
    for tool in (lookup, script.failing()):
        try:
            print(getattr(frameworks, name)(os.environ["OPENAI_BASE_URL"], tool).run_sync())
        except (LookupError, ValueError):
            logging.exception("The agent failed")

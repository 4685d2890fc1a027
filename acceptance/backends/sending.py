"""Runs applications under zero-code launch, exporting straight to a backend."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from examples.scripted_server import scripted_server
from tests.support.reference import EXAMPLES, LAUNCHER
from tests.support.servers import environment_for

CONVENTIONS = ("genai", "openinference", "both")
REFERENCE_TURN = EXAMPLES / "langchain_agent.py"
REVIEWED_TURN = Path(__file__).with_name("reviewed_turn.py")
CACHED_TURN = Path(__file__).with_name("cached_turn.py")


class Usage(NamedTuple):
    input: int
    output: int


def send(script, url, convention, **variables):
    """Returns the tokens that the model server billed."""
    with scripted_server(pause=0.005) as model:
        environment = environment_for(model.base_url, url) | {
            "OPENAI_API_BASE": model.base_url,
            "LANGSMITH_TRACING": "false",
            "PYTHONPATH": str(EXAMPLES.parent),
            "OTEL_PYTHON_SPANLOOM_CONVENTION": convention,
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
        }
        command = [LAUNCHER, sys.executable, script]
        process = subprocess.run(
            command, env=environment | variables, capture_output=True, text=True, timeout=300
        )
    # The exporter logs a refused request.
    assert (process.returncode, process.stderr) == (0, ""), process.stderr
    return Usage(model.input_tokens, model.output_tokens)

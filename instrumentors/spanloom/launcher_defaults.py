"""Imported only by `opentelemetry-instrument`, before it starts the application.

The distro sends metrics and logs to a local collector by default. Someone who writes traces to a file has
none, and would get retries, errors and a slow exit. Flags are applied after this, so they still win.
"""

import argparse
import os


def _switch_off_other_signals() -> None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--traces_exporter", nargs="?", default=os.environ.get("OTEL_TRACES_EXPORTER"))
    parser.add_argument(
        "--exporter_otlp_endpoint", nargs="?", default=os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    )
    flags, _ = parser.parse_known_args()
    if (flags.traces_exporter or "").strip() != "spanloom" or flags.exporter_otlp_endpoint:
        return
    for signal in ("METRICS", "LOGS"):
        if f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT" not in os.environ:
            os.environ.setdefault(f"OTEL_{signal}_EXPORTER", "none")


_switch_off_other_signals()

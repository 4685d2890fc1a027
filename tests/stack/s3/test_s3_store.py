"""The content store through s3fs, against moto. A filter in front of the server plays the bucket policy."""

import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import boto3
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

STORE = "s3://traces/content"
DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"
PROGRAM = """
import atexit, sys, spanloom
from opentelemetry.sdk.trace import TracerProvider
atexit.register(lambda: turn(1))
spanloom.instrument(tracer_provider=TracerProvider())

def turn(steps):
    with spanloom.turn("assistant", user="dana", input="MARKER " * 20):
        for _ in range(steps):
            with spanloom.step("step", input="MARKER " * 20):
                pass

turn(int(sys.argv[1]))
"""


@pytest.fixture
def s3(tmp_path):
    moto, state = DomainDispatcherApplication(create_backend_app), SimpleNamespace(deny=(), listings=0)

    def policy(environ, respond):
        method, query = environ["REQUEST_METHOD"], environ["QUERY_STRING"]
        state.listings += "list-type" in query
        if method not in state.deny:
            return moto(environ, respond)
        # S3 answers a bulk delete with 200, and lists its refusals in the body.
        is_bulk = method == "POST"
        respond("200 OK" if is_bulk else "403 Forbidden", [("Content-Type", "application/xml")])
        return [b"<DeleteResult>%b</DeleteResult>" % DENIED if is_bulk else DENIED]

    server = make_server("127.0.0.1", 0, policy, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    # A host name, so that the client has to resolve it while the program is ending.
    url = f"http://localhost:{server.port}"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "OTEL_PYTHON_SPANLOOM_CONTENT_STORE": STORE,
        "no_proxy": "localhost,127.0.0.1",
    }
    client = boto3.client(
        "s3", "us-east-1", endpoint_url=url, aws_access_key_id="d", aws_secret_access_key="d"
    )
    bucket = {"Bucket": "traces"}
    client.create_bucket(**bucket)

    def keys(prefix="content/v1/"):
        pages = client.get_paginator("list_objects_v2").paginate(**bucket, Prefix=prefix)
        return [item["Key"] for page in pages for item in page.get("Contents", ())]

    def run(*words):
        done = subprocess.run(
            [sys.executable, *words], env=environment, capture_output=True, text=True, timeout=200
        )
        return done.returncode, done.stdout, done.stderr

    state.run, state.entries = run, lambda: [key for key in keys() if key.endswith(".json")]
    yield state
    state.deny = ()
    for key in keys(""):
        client.delete_object(**bucket, Key=key)
    server.shutdown()


@pytest.mark.parametrize("deny", [(), ("GET", "HEAD", "POST", "DELETE")], ids=["all rights", "write only"])
def test_all_that_is_queued_at_exit_arrives_and_can_be_read(s3, deny):
    steps = int(os.environ.get("SPANLOOM_TEST_S3_SPANS", 300))
    s3.deny = deny
    assert s3.run("-c", PROGRAM, str(steps)) == (0, "", "")
    assert s3.listings == 0
    s3.deny = ()
    entries = s3.entries()
    assert len(entries) == steps + 3
    status, output, _ = s3.run("-m", "spanloom", "content", "get", entries[-1])
    assert status == 0 and "MARKER " * 20 in output


def test_purge_reports_only_what_is_gone(s3):
    s3.run("-c", PROGRAM, "1")
    purge = ("-m", "spanloom", "content", "purge", "--user", "dana")
    s3.deny = ("POST", "DELETE")
    status, output, errors = s3.run(*purge)
    assert (status, output, len(s3.entries())) == (1, "", 4) and "4 file(s) could not be erased" in errors
    s3.deny = ()
    assert s3.run(*purge) == (0, "Erased 2 trace(s), with 4 span(s).\n", "")
    assert not s3.entries()

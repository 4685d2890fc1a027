"""Development tasks. `python3 dev.py` lists them."""

import sys
from importlib import import_module
from pathlib import Path

import nox

# The sessions that need real servers, other versions or much time.
sys.path.insert(0, str(Path(__file__).parent))
for path in sorted(Path(__file__).with_name("acceptance").glob("sessions_*.py")):
    import_module(f"acceptance.{path.stem}")

STACK_GROUPS = sorted(path.name for path in Path(__file__).parent.glob("tests/stack/[a-z]*") if path.is_dir())

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"
nox.options.sessions = ["lint", "types", "tests"]


def install(session: nox.Session, *requirements: str) -> None:
    files = [word for name in requirements for word in ("-r", f"requirements/{name}.txt")]
    session.install("-e", ".", *files)


@nox.session
def demo(session: nox.Session) -> None:
    """Run an example under zero-code launch and draw its trace."""
    install(session, "libraries" if session.posargs else "demo")
    session.run("python", "examples/run.py", *session.posargs)


@nox.session
def traffic(session: nox.Session) -> None:
    """Write the demo traffic that docs/incident.md walks through, and install what that page uses."""
    install(session, "demo", "pytest")
    session.run("python", "examples/demo_traffic.py", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Check style and the layers."""
    install(session, "checks")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports")


@nox.session
def types(session: nox.Session) -> None:
    """Check the source with strict mypy."""
    install(session, "checks", "libraries", "pytest")
    session.run("mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests."""
    install(session, "libraries", "pytest")
    session.run("pytest", *session.posargs or ["-q", "-n", "auto", "--dist", "loadfile"])


@nox.session(venv_backend="none")
def stack(session: nox.Session) -> None:
    """Test the libraries that are heavy or conflict, in groups. Arguments name the groups."""
    for group in session.posargs or STACK_GROUPS:
        session.notify(f"stack_group({group})", posargs=[])


@nox.session
@nox.parametrize("group", STACK_GROUPS, ids=STACK_GROUPS)
def stack_group(session: nox.Session, group: str) -> None:
    """Test one folder of tests/stack, in an environment of its own."""
    install(session, group, "pytest")
    session.run("pytest", "-q", f"tests/stack/{group}")


@nox.session
def plugin(session: nox.Session) -> None:
    """Install the example of a third party's integration, and run its own tests."""
    install(session, "pytest")
    session.install("--no-deps", "-e", "examples/plugin")
    session.run("pytest", "-q", "examples/plugin/tests")


@nox.session
def bench(session: nox.Session) -> None:
    """Measure added CPU beside the three peer suites."""
    install(session, "runner")
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session
def bench_translate(session: nox.Session) -> None:
    """Measure translation beside OpenInference's converter, and the memory of `spanloom convert`."""
    install(session, "runner")
    session.install("openinference-instrumentation==0.1.86")
    session.run("python", "-m", "benchmarks.translation", *session.posargs)


@nox.session
def peers(session: nox.Session) -> None:
    """Run the three peer suites, and check that their spans survive translation there and back."""
    install(session, "runner")
    session.run("python", "-m", "benchmarks.translation_peers", *session.posargs)


@nox.session
def presidio(session: nox.Session) -> None:
    """Test the Presidio extra with a real language model, which micromamba fetches from conda-forge."""
    install(session, "pytest")
    session.install("presidio-analyzer==2.2.366", "spacy==3.8.21")
    model = session.cache_dir.resolve() / "spacy-model"
    if not model.exists():
        options = ["-q", "-y", "-p", str(model), "-c", "conda-forge", "--no-deps"]
        session.run("micromamba", "create", *options, "spacy-model-en_core_web_sm=3.8.0", external=True)
    environment = {"SPANLOOM_REQUIRE_PRESIDIO": "1", "PYTHONPATH": str(model)}
    session.run("pytest", "-q", "tests/privacy/test_presidio.py", env=environment)


@nox.session(venv_backend="venv")
def cross_encoder(session: nox.Session) -> None:
    """Test rerankers with a real cross-encoder. It installs PyTorch and downloads the model."""
    session.install("torch==2.13.0")
    install(session, "demo", "pytest")
    session.install("sentence-transformers==6.3.0", "llama-index-core==0.14.26", "langchain-community==0.4.2")
    session.run("pytest", "-q", "tests/integrations/test_cross_encoder.py")

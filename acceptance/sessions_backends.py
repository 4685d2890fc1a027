"""Nox sessions that run Spanloom against real servers. See acceptance/README.md."""

import shutil
import subprocess
from glob import glob
from pathlib import Path

import nox

_ISOLATED = ("unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")


def isolation(session: nox.Session) -> tuple[str, ...]:
    """The words that give a command a network of its own, with only loopback in it."""
    if shutil.which("unshare") and subprocess.run([*_ISOLATED, "true"], capture_output=True).returncode == 0:
        return _ISOLATED
    session.warn("There is no network namespace to be had here, so the server shares this machine's network.")
    return ()


def install_apart(session: nox.Session, *requirements: str) -> Path:
    """A server's pins conflict with ours, so it gets its own environment. Returns its programs' folder."""
    home = session.cache_dir.resolve() / session.name
    session.install("-r", "requirements/runner.txt")
    session.run("uv", "venv", "--quiet", "--allow-existing", "--python", f"{session.bin}/python", str(home))
    session.run("uv", "pip", "install", "--quiet", "--python", str(home), *requirements)
    return home / "bin"


def check(session: nox.Session, tests: str, programs: Path, **variables: str) -> None:
    session.install("-e", ".", "-r", "requirements/demo.txt", "-r", "requirements/pytest.txt")
    pytest = (f"{session.bin}/pytest", *sorted(glob(tests)), *(session.posargs or ["-q"]))
    environment = {"SERVER_PROGRAMS": str(programs), "no_proxy": "127.0.0.1", **variables}
    session.run(*isolation(session), *pytest, env=environment, external=True)


@nox.session
def phoenix(session: nox.Session) -> None:
    """Send turns to a real Phoenix server in each convention, and check what it understands."""
    # This release fails to import on SDK 1.46.
    programs = install_apart(session, "arize-phoenix==20.26.1", "opentelemetry-sdk<1.46")
    check(session, "acceptance/backends/test_phoenix*.py", programs)


@nox.session
def mlflow(session: nox.Session) -> None:
    """Send turns to a real MLflow server in each convention, and check what it understands."""
    check(session, "acceptance/backends/test_mlflow.py", install_apart(session, "mlflow==3.19.0"))


@nox.session
def llama_cpp(session: nox.Session) -> None:
    """Compare our token counts with a llama.cpp server's. It needs micromamba, and downloads a model."""
    cache = session.cache_dir.resolve()
    server, model = cache / "llama-server", cache / "smol.gguf"
    if not (server / "bin" / "llama-server").exists():
        options = ["-q", "-y", "-p", str(server), "-c", "conda-forge"]
        session.run("micromamba", "create", *options, "llama.cpp=9222=cpu*", external=True)
    if not model.exists():
        tools = ("gguf==0.19.0", "huggingface-hub==2.9.0", "ml-dtypes==0.7.0", "safetensors==0.8.0")
        python = install_apart(session, *tools) / "python"
        convert = (python, "acceptance/model_server/convert.py", model)
        session.run(*convert, env={"HF_HUB_DISABLE_TELEMETRY": "1"}, external=True)
    session.install("anthropic==2.25.0")
    check(session, "acceptance/model_server", server / "bin", MODEL_FILE=str(model))

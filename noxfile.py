# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "nox>=2025.2.9",
#   "click>=8.2",
#   "jinja2>=3.1",
#   "nvidia-ml-py>=12",
#   "packaging>=24",
#   "platformdirs>=4",
#   "psutil>=6",
#   "py-rattler>=0.30",
#   "pydantic>=2.11",
#   "pygal>=3.1",
#   "pytest-benchmark>=5.1",
#   "pyyaml>=6",
#   "rich>=14",
#   "uv>=0.14",
# ]
# ///
"""`nox -s sweep` measures; `nox -l` lists the rest. Arguments after `--` go to `maxbatch sweep`."""

import contextlib
import os
import sys
import time
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent / "harness"))

from maxbatch import cli
from maxbatch.cli.sweep import environment_names

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"


def maxbatch(session: nox.Session, *arguments: str) -> None:
    """Runs in nox's own process, since `session.run` would turn every exit code into 1."""
    with contextlib.chdir(session.invoked_from):
        if code := cli.run(arguments):
            sys.exit(code)


@nox.session(python=False, default=False)
def sweep(session: nox.Session) -> None:
    """Measure every environment, compare them and write the report."""
    maxbatch(session, "sweep", *session.posargs)


def add_environment_session(name: str) -> None:
    def measure(session: nox.Session) -> None:
        maxbatch(session, "sweep", f"--env={name}", *session.posargs)

    measure.__doc__ = f"Find the brackets of {name} alone."
    nox.session(name=f"env-{name}", python=False, default=False)(measure)


# Sessions are listed before nox hands out `posargs`, and after it has left the user's folder.
for environment in environment_names(
    sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else [],
    Path(os.environ.get("PWD", ".")),
):
    add_environment_session(environment)


def install(session: nox.Session, group: str) -> None:
    session.install("--compile-bytecode", "--editable", ".", "--group", group)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff, mypy and import-linter."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests, on real TensorFlow."""
    install(session, "tests")
    session.run("pytest", *(session.posargs or ["--numprocesses=3"]))


@nox.session(default=False)
def cases(session: nox.Session) -> None:
    """Reproduce the upstream cases on a CPU and check what they show. Takes over an hour."""
    install(session, "tests")
    folder = os.environ.get("MAXBATCH_CASES", f"results/cases-{time.strftime('%Y%m%d-%H%M%S')}")
    session.log(f"The runs go to {folder}. To resume them, set MAXBATCH_CASES to it.")
    arguments = ["tests/long/test_cases.py", "-v", "-rP", *session.posargs]
    session.run("pytest", *arguments, env={"MAXBATCH_CASES": folder})


@nox.session(default=False)
def releases(session: nox.Session) -> None:
    """Build every TensorFlow minor from 1.11 on, and run one trial in each."""
    install(session, "tests")
    session.run("pytest", "tests/long/test_releases.py", "-v", "-rP", *session.posargs)

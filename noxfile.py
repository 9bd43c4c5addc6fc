# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "nox>=2025.2.9",
#   "click>=8.2",
#   "detect-secrets>=1.5",
#   "jinja2>=3.1",
#   "nvidia-ml-py>=12",
#   "packaging>=24",
#   "pip>=24",
#   "platformdirs>=4",
#   "poetry-core>=2",
#   "psutil>=6",
#   "py-rattler>=0.30",
#   "pydantic>=2.11",
#   "pytest-benchmark>=5.1",
#   "pyyaml>=6",
#   "rich>=14",
#   "unearth>=0.19",
#   "uv>=0.14",
# ]
# ///
"""`nox -s sweep` measures; `nox -l` lists the rest. Arguments after `--` go to `maxbatch sweep`."""

import contextlib
import logging
import os
import shutil
import sys
import time
import tomllib
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent / "harness"))

from maxbatch import cli
from maxbatch.cli.options import default_matrix
from maxbatch.cli.sweep import environment_names
from maxbatch.results.format import json_schema

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"

NOXFILE = Path(__file__).absolute()
IN_PARALLEL = "--numprocesses=3", "--dist=worksteal"


def maxbatch(session: nox.Session, *arguments: str) -> None:
    """Runs in nox's own process, since `session.run` would turn every exit code into 1."""
    logging.disable()  # nox prints every library's log, and an index's address can hold a login
    with contextlib.chdir(session.invoked_from):
        code = cli.run(arguments, NOXFILE)
    logging.disable(logging.NOTSET)
    if code:
        sys.exit(code)


@nox.session(python=False, default=False)
def sweep(session: nox.Session) -> None:
    """Measure every environment, compare them and write the report."""
    maxbatch(session, "sweep", *session.posargs)


@nox.session(python=False, default=False)
def investigate(session: nox.Session) -> None:
    """Find a finding's cause, try the nightly and the remedies, and write one report."""
    maxbatch(session, "investigate", *session.posargs)


@nox.session(python=False, default=False)
def bisect(session: nox.Session) -> None:
    """Find the package, release, nightly or commit that changed a result."""
    maxbatch(session, "bisect", *session.posargs)


@nox.session(python=False, default=False)
def recover(session: nox.Session) -> None:
    """Try ways to get a batch back, and rank those that work."""
    maxbatch(session, "recover", *session.posargs)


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
    # Where PYTHONDONTWRITEBYTECODE is set, each command that a test runs would compile it all anew.
    session.run("python", "-m", "compileall", "-q", "harness")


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
    if not session.posargs:  # the long tests must at least load
        session.run("pytest", "--collect-only", "-qq", "tests/long")
    session.run("pytest", *(session.posargs or [*IN_PARALLEL, "-m", "not slow"]))


@nox.session(default=False)
def slow(session: nox.Session) -> None:
    """Run the tests that `tests` leaves out for their time."""
    install(session, "tests")
    session.run("pytest", *IN_PARALLEL, "-m", "slow", *session.posargs)


@nox.session(default=False)
def cases(session: nox.Session) -> None:
    """Reproduce the upstream cases on a CPU and check what they show. Takes over an hour."""
    install(session, "tests")
    folder = os.environ.get("MAXBATCH_CASES", f"results/cases-{time.strftime('%Y%m%d-%H%M%S')}")
    session.log(f"The runs go to {folder}. To resume them, set MAXBATCH_CASES to it.")
    arguments = [
        "tests/long/test_cases.py",
        "tests/long/test_bisections.py",
        "-v",
        "-rP",
        *session.posargs,
    ]
    session.run("pytest", *arguments, env={"MAXBATCH_CASES": folder})


@nox.session(default=False)
def releases(session: nox.Session) -> None:
    """Build every TensorFlow minor from 1.11 on, and run one trial in each."""
    install(session, "tests")
    session.run("pytest", "tests/long/test_releases.py", "-v", "-rP", *session.posargs)


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Time maxbatch against doubling and bisecting, and count its false alarms. Takes 90 min."""
    install(session, "tests")
    options = ["-v", "-rP", "--benchmark-columns=median,min,max,rounds", "--benchmark-autosave"]
    options.append("-Wignore:Not saving anything")  # in a part that -k chose, nothing may be timed
    session.run("pytest", "tests/long/test_bench.py", *options, *session.posargs)


@nox.session(default=False)
def profiles(session: nox.Session) -> None:
    """Find known causes of growth in TensorFlow, PyTorch and JAX, and profile a deep model."""
    install(session, "tests")
    session.run("pytest", "tests/long/test_profiles.py", "-v", "-rP", *session.posargs)


@nox.session(default=False)
def scripts(session: nox.Session) -> None:
    """Measure scripts in every framework and kind of loop, and build real dependency files."""
    install(session, "tests")
    session.run("pytest", "tests/long/test_real_scripts.py", "-v", *session.posargs)


@nox.session(default=False)
def remedies(session: nox.Session) -> None:
    """Try the catalogue of remedies on TensorFlow, PyTorch and the simulated driver."""
    install(session, "tests")
    session.run("pytest", "tests/long/test_remedies.py", "-v", "-rP", *session.posargs)


@nox.session(default=False)
def tutorial(session: nox.Session) -> None:
    """Run the tutorial's commands as printed, from a package installed outside the checkout."""
    install(session, "tests")
    session.run("pytest", "tests/long/test_tutorial.py", "-v", "-rP", *session.posargs)


@nox.session(default=False)
def workflow(session: nox.Session) -> None:
    """Lint the workflows, and run the action's and the nightly's commands on a CPU."""
    install(session, "tests")
    session.run("pytest", "tests/long/test_workflow.py", "-v", *session.posargs)


@nox.session(python=False, default=False)
def schema(session: nox.Session) -> None:
    """Write docs/results.schema.json from the format's own definition."""
    Path("docs/results.schema.json").write_text(json_schema())


@nox.session(default=False)
def cuda(session: nox.Session) -> None:
    """Build real GPU environments one at a time, and check their libraries. Needs no GPU."""
    install(session, "tests")
    session.run("pytest", "tests/long/test_cuda.py", "-v", "-rP", *session.posargs)


@nox.session(default=False)
def simulated(session: nox.Session) -> None:
    """Run the default GPU sweep, and the rest of the GPU path, on the simulated driver."""
    install(session, "tests")
    session.run("pytest", "tests/long/test_simulated_runs.py", "-v", "-rP", *session.posargs)


@nox.session(default=False)
def gpu_check(session: nox.Session) -> None:
    """Prove the budget and sweep the reference models on this machine's GPU."""
    if os.environ.get("MAXBATCH_DEVICE") != "cpu" and default_matrix().stem == "cpu":
        session.error("There is no GPU. 'maxbatch doctor' says why.")
    python = os.environ.get("MAXBATCH_PYTHON") or shutil.which("python3") or sys.executable
    install(session, "tests")
    session.run(
        "pytest", "tests/gpu", "-v", "-rPs", *session.posargs, env={"MAXBATCH_PYTHON": python}
    )


@nox.session(default=False, venv_backend="venv")
def gpu_kit(session: nox.Session) -> None:
    """Fetch the wheels that tests/gpu/offline needs, for the Python given. Default: 3.12."""
    needed = tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]
    # Left out: what only installs need, and what a machine with a framework already has.
    needed = [
        each for each in needed if not each.startswith(("uv", "py-rattler", "unearth", "poetry"))
    ]
    shutil.rmtree("dist/gpu-kit", ignore_errors=True)
    fetch = ["pip", "download", "--quiet", "--only-binary=:all:", "--dest=dist/gpu-kit"]
    fetch += [f"--python-version={session.posargs[0] if session.posargs else '3.12'}"]
    fetch += [f"--platform=manylinux_2_{glibc}_x86_64" for glibc in (28, 27, 17, 12)]
    session.run(*fetch, *needed, "hypothesis", "absl-py", "namex", "optree")
    session.run(*fetch, "--no-deps", "keras==3.15.0", "h5py")

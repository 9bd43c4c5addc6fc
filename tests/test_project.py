"""The ways in: nox, a wheel and a git URL."""

import os
import shutil
import subprocess
import sys
import tomllib

import nox.project
import pytest

from support import HERE, NOX, PAGES, ROOT

MAXBATCH = (sys.executable, "-m", "maxbatch")


@pytest.fixture
def work(work):
    work.write("m.py", PAGES)
    work.write(
        "m.yaml",
        f"""
        device: cpu
        memory: 64MiB
        environments:
          e: {{{HERE}, env: {{MIB_PER_SAMPLE: [6, 12]}}}}
        models:
          m: {{use: m.py}}
        """,
    )
    return work


def test_the_noxfile_declares_the_packages_dependencies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    script = nox.project.load_toml(ROOT / "noxfile.py")
    assert script["dependencies"][1:] == project["dependencies"]


def test_nox_has_a_session_per_environment_and_sweep_reuses_them(work):
    assert "env-tf2.15" in work.run("-l", program=NOX)
    assert "env-e[MIB_PER_SAMPLE=12]" in work.run("-l", "--", "m.yaml", program=NOX)
    work.run("-s", "env-e[MIB_PER_SAMPLE=12]", "--", "m.yaml", "--out", "out", program=NOX)
    (alone,) = work.results()["cells"]
    work.run("-s", "sweep", "--", "m.yaml", "--out", "out", program=NOX)
    assert work.results().verdicts() == {alone["id"]: "regression"}
    assert work.results().cell(alone["id"])["trials"][: len(alone["trials"])] == alone["trials"]


def test_nox_keeps_the_exit_code(work):
    assert "no such matrix" in work.run("-s", "sweep", "--", "absent.yaml", program=NOX, code=2)


@pytest.mark.parametrize("words", [["sweep"], ["-s", "sweep", "--"]], ids=["maxbatch", "nox"])
def test_an_unexpected_error_is_never_taken_for_a_regression(work, words):
    work.write("site/sitecustomize.py", "import yaml\nyaml.CBaseLoader.__init__ = None")
    options = {"program": NOX} if "-s" in words else {}
    said = work.run(*words, "m.yaml", code=4, PYTHONPATH=str(work.folder / "site"), **options)
    assert "an unexpected error" in said
    assert "TypeError" in said


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ([*MAXBATCH, "check", "m.yaml"], 4),
        ([*MAXBATCH, "sweep", "m.yaml"], 4),
        ([*MAXBATCH, "sweep", "absent.yaml"], 2),
        ([*MAXBATCH, "sweep", "--absent"], 2),
        ([*NOX, "-s", "sweep", "--", "m.yaml"], 4),
    ],
)
def test_a_closed_pipe_is_never_taken_for_a_regression(work, command, code):
    reader, writer = os.pipe()
    os.close(reader)
    # With a buffer, Python's own failure to empty it on the way out would make every code 120.
    variables = work.variables | {"PYTHONUNBUFFERED": "1"}
    with os.fdopen(writer) as pipe:
        ended = subprocess.call(command, cwd=work.folder, env=variables, stdout=pipe, stderr=pipe)
    assert ended == code


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_check_shows_no_secret_and_loads_no_engine(work, options):
    work.write("m.py", "def build(batch, password, data): ...")
    work.write(
        "m.yaml",
        """
        pass_env: [PASSED]
        environments:
          e:
            env: {API_TOKEN: hush1, DATA: "https://me:hush2@host/data", PLAIN: visible}
            packages: {lib: "git+https://me:hush3@host/lib.git@main"}
        models:
          m: {use: m.py, params: {password: hush4, data: "s3://host/data?signed=hush5"}}
        """,
    )
    said = work.run("check", "m.yaml", *options, PASSED="hush6", PYTHONPROFILEIMPORTTIME="1")
    assert all(word in said for word in ("visible", "PASSED", "maxbatch.matrix"))
    assert "hush" not in said
    assert "maxbatch.engine" not in said


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installed_copy_does_the_same_job(work, tmp_path, source):
    def call(*command):
        subprocess.run(command, cwd=copy, check=True)

    copy, venv = tmp_path / "copy", tmp_path / "venv"
    shutil.copytree(ROOT, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "results.json"))
    if source == "wheel":
        call("uv", "build", "-q")  # by way of the sdist
        (package,) = copy.glob("dist/*.whl")
        package = package.rename(tmp_path / package.name)
    else:
        call("git", "init", "-q")
        call("git", "add", ".")
        call("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-qm.")
        package = f"git+{copy.as_uri()}"
    call("uv", "venv", "-q", "--no-project", "-p", sys.executable, venv)
    call("uv", "pip", "install", "-q", "-p", venv, package)
    shutil.rmtree(copy)
    program = [venv / "bin/maxbatch"]
    assert "pixelshuffler in tf2.22" in work.run("check", "cpu", program=program)
    assert set(work.sweep(program=program).verdicts().values()) == {"regression"}
    assert "<svg" in work.report()

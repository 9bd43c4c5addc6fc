"""Real installs of tiny wheels, by uv, from an index that the test serves."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.install import check_pins, take_inventory
from maxbatch.environments.tensorflow import distribution, era
from support import HERE, wait_for
from tiny_index import make_wheel

MODEL = """
import lib

def build(batch):
    return lambda: b"x" * (batch * lib.MIB * 2**20)
"""


@pytest.fixture
def index(index, work):
    index.publish("dep", "1.0.0", "2020-01-01")
    index.publish("lib", "1.10.0", "2020-02-01", "MIB = 6", ["dep"])
    index.publish("dep", "1.1.0", "2020-02-05")
    index.publish("dep", "1.2.0", "2020-03-01")
    index.publish("lib", "1.10.1", "2020-04-01", "MIB = 6", ["dep"])
    index.publish("lib", "2.0.0", "2021-01-01", "MIB = 12", ["dep"])
    index.publish("dep", "2.0.0", "2022-01-01")
    work.write("m.py", MODEL)
    return index


def matrix(work, *environments, limit=1):
    entries = "".join(f"  {entry}\n" for entry in environments)
    models = f"models:\n  m: {{use: m.py, limit: {limit}}}"
    work.write("m.yaml", f"device: cpu\nmemory: 64MiB\nenvironments:\n{entries}{models}")


def built(work):
    return sorted(Path(work.variables["MAXBATCH_CACHE"]).glob("environments/*"))


def test_dependencies_are_those_of_the_releases_day(work, index):
    matrix(
        work,
        "exact: {packages: {lib: 1.10.0}}",
        "patch: {packages: {lib: 1.10}}",
        "written: {packages: [lib==1.10.0]}",
        "dated: {packages: {lib: 1.10}, as_of: 2020-02-02}",
        "today: {packages: {lib: 1.10.0}, as_of: today}",
        "latest: {packages: {lib: latest}}",
        "list: {packages: {lib: [1.10.0, 2.0.0]}}",
    )
    environments = work.sweep()["environments"]
    assert {name: tuple(record["packages"].values()) for name, record in environments.items()} == {
        "exact": ("1.1.0", "1.10.0"),
        "patch": ("1.2.0", "1.10.1"),
        "written": ("1.1.0", "1.10.0"),
        "dated": ("1.0.0", "1.10.0"),
        "today": ("2.0.0", "1.10.0"),
        "latest": ("2.0.0", "2.0.0"),
        "list[lib=1.10.0]": ("1.2.0", "1.10.0"),
        "list[lib=2.0.0]": ("1.2.0", "2.0.0"),
    }
    assert environments["exact"]["lock"] == "dep==1.1.0\nlib==1.10.0\n"
    assert len(built(work)) == 7  # `exact` and `written` hold the same
    assert all(list(folder.rglob("lib.*.pyc")) for folder in built(work))


def test_one_that_will_not_install_is_reported_and_the_others_go_on(work, index):
    matrix(work, "a: {packages: {lib: [1.10.0, 9.9.9, 2.0.0]}}", limit=99)
    results = work.sweep(code=3)
    assert results.verdicts() == {
        "m@a[lib=9.9.9]": "not_comparable",
        "m@a[lib=2.0.0]": "regression",
    }
    assert results.cell("m@a[lib=9.9.9]")["status"] == "unavailable"
    assert "no version of lib==9.9.9" in work.output
    assert "uv could not resolve its packages" in work.report()


def test_a_private_index_without_dates_in_pips_settings(work, index):
    index.publish("inhouse", "1.0.0", None)
    index.publish("lib", "1.5.0", "2020-02-01", "MIB = 6", ["dep", "inhouse"])
    index.login = "robot:opensesame"
    url = work.variables.pop("UV_DEFAULT_INDEX").replace("://", f"://{index.login}@")
    work.variables["PIP_CONFIG_FILE"] = str(work.write("pip.conf", f"[global]\nindex-url = {url}"))
    matrix(work, "a: {packages: {lib: 1.5.0}}", "b: {packages: {lib: 1.5.0, absent: 1.0.0}}")
    packages = work.sweep(code=3)["environments"]["a"]["packages"]
    assert packages == {"dep": "1.1.0", "inhouse": "1.0.0", "lib": "1.5.0"}
    assert "opensesame" not in json.dumps(work.results()) + work.report() + work.output


def test_a_cached_environment_needs_no_index_and_a_lost_one_keeps_its_trials(work, index):
    matrix(work, "a: {packages: {lib: 1.10.0}}")
    work.run("env", "build", "m.yaml")
    index.down = True
    trials = work.sweep().cell("m@a")["trials"]
    work.run("env", "prune", "--all")
    assert work.sweep(code=3).cell("m@a")["status"] == "unavailable"
    index.down = False
    assert work.sweep().cell("m@a")["trials"] == trials


def test_a_half_finished_install_is_built_again(work, index):
    matrix(work, "a: {packages: {lib: 1.10.0}}")
    work.run("env", "build", "m.yaml")
    (folder,) = built(work)
    (folder / "maxbatch.json").unlink()
    shutil.rmtree(folder / "lib")
    assert "incomplete" in work.run("env", "list")
    assert work.sweep().cell("m@a")["status"] == "at_limit"


def lose_package(folder):
    for path in folder.glob("lib/*/site-packages/lib-*"):
        shutil.rmtree(path)
    lose_file(folder)


def lose_file(folder):
    next(folder.rglob("lib.py")).unlink()


def empty_file(folder):
    """In place, which also empties any copy in uv's cache that it is linked to."""
    next(folder.rglob("lib.py")).write_text("")


def lose_python(folder):
    (folder / "bin/python").unlink()


@pytest.mark.parametrize(
    "entry", ["{packages: {lib: 1.10.0}}", pytest.param("{project: app}", marks=pytest.mark.slow)]
)
def test_a_damaged_environment_is_built_again_at_once(work, index, entry):
    work.variables["UV_LINK_MODE"] = "hardlink"
    project = '[project]\nname = "app"\nversion = "1"\ndependencies = ["lib==1.10.0"]'
    app = work.write("app/pyproject.toml", project).parent
    subprocess.run(["uv", "lock", "-q"], cwd=app, env=work.variables, check=True)
    matrix(work, f"a: {entry}")
    work.run("env", "build", "m.yaml")
    (folder,) = built(work)
    for damage in (lose_package, lose_file, lose_python, empty_file):
        damage(folder)
        work.run("env", "build", "m.yaml")
        check = [folder / "bin/python", "-Bc", "import lib; print(lib.MIB)"]
        assert subprocess.check_output(check) == b"6\n", damage.__name__


def test_lost_bytecode_and_added_files_are_no_damage(work, index):
    matrix(work, "a: {packages: {lib: 1.10.0}}")
    work.run("env", "build", "m.yaml")
    (folder,) = built(work)
    next(folder.rglob("lib.*.pyc")).unlink()
    (folder / "added").touch()
    work.run("env", "build", "m.yaml")
    assert (folder / "added").exists()


@pytest.mark.slow
def test_a_damaged_manifest_or_resolution_counts_as_none(work, index):
    matrix(work, "a: {packages: {lib: 1.10.0}}")
    work.run("env", "build", "m.yaml")
    (folder,) = built(work)
    (resolution,) = folder.parent.parent.glob("resolutions/*.json")
    manifest, stored = folder / "maxbatch.json", resolution.read_bytes()
    mistyped = json.dumps(json.loads(manifest.read_bytes()) | {"packages": [1]}).encode()
    contents = [b"", b"\xff{", b"[]", b"{}", mistyped, stored.replace(b"1.10.0", b"9.10.0")]
    for content in contents:
        manifest.write_bytes(content)
        resolution.write_bytes(content)
        work.run("env", "build", "m.yaml")
        assert json.loads(manifest.read_bytes())["packages"]["lib"] == "1.10.0"
        assert resolution.read_bytes() == stored
    for number, content in enumerate(contents):
        (folder.parent / str(number)).mkdir()
        (folder.parent / str(number) / manifest.name).write_bytes(content)
    (folder.parent / "odd" / manifest.name).mkdir(parents=True)
    assert work.run("env", "list").count("incomplete") == 7
    assert "Removed 7 environments, kept 1" in work.run("env", "prune")
    assert built(work) == [folder]


def ask(work, code):
    """In a new process, since pip's settings are read once in each."""
    start = "from pathlib import Path\nfrom maxbatch.environments.listing import list_releases\n"
    return work.run("-c", start + code, program=[sys.executable]).splitlines()


LIST = "print(*list_releases('lib', Path.cwd()))"


def test_pips_files_and_variables_rank_as_they_do_in_pip(work, index):
    del work.variables["UV_DEFAULT_INDEX"]
    empty = work.folder.as_uri()
    # The file that wins is the first by name, and 'pip config list' would show it first.
    work.write("z/pip/pip.conf", f"[global]\nindex-url = {empty}")
    first = work.write("a.conf", f"[global]\nindex-url = {index.url}\nextra-index-url =")
    work.variables |= {"XDG_CONFIG_DIRS": str(work.folder / "z"), "PIP_CONFIG_FILE": str(first)}
    assert ask(work, LIST) == ["1.10.0 1.10.1 2.0.0"]
    work.variables["PIP_INDEX_URL"] = empty
    assert ask(work, LIST) == [""]
    first.write_text("not a configuration")
    matrix(work, "a: {packages: {lib: 1.10.0}}")
    assert "pip cannot read its settings" in work.run("env", "build", "m.yaml", code=2)
    work.run("check", "m.yaml")
    matrix(work, f"a: {{{HERE}}}")
    work.run("env", "build", "m.yaml")


@pytest.mark.parametrize("where", ["variable", "file"])
def test_releases_come_from_a_named_index_with_its_login(work, index, where):
    index.login = "robot:open sesame"
    work.variables |= {
        "UV_DEFAULT_INDEX": work.folder.as_uri(),
        "UV_INDEX_IN_HOUSE_USERNAME": "robot",
        "UV_INDEX_IN_HOUSE_PASSWORD": "open sesame",
    }
    if where == "file":
        work.write("uv.toml", f'[[index]]\nname = "in-house"\nurl = "{index.url}"')
    else:
        work.variables["UV_INDEX"] = f"in-house={index.url}"
    assert ask(work, LIST) == ["1.10.0 1.10.1 2.0.0"]


def test_releases_come_from_a_folder_of_wheels(work, index):
    name, content = make_wheel("lib", "3.0.0")
    work.write("../uv.toml", 'no-index = true\nfind-links = ["my wheels"]')
    work.write(f"../my wheels/{name}", "").write_bytes(content)
    assert ask(work, LIST) == ["3.0.0"]


@pytest.mark.parametrize(
    ("call", "summary"),
    [
        ("list_releases('lib', Path.cwd())", "The index did not list lib."),
        (
            "compile_as_of(None, folder=Path.cwd(), requirements=['lib'])",
            "uv could not resolve its packages.",
        ),
    ],
)
def test_a_summary_leaves_the_index_and_its_words_to_the_detail(work, index, call, summary):
    index.down = True
    code = f"from maxbatch.environments.uv import compile_as_of\ntry: {call}\n"
    lines = ask(work, code + "except Exception as e: print(e.summary, repr(e.detail), sep='\\n')")
    assert lines[0] == summary
    assert "503" in lines[1]


@pytest.mark.parametrize("script", ["", "#!/bin/sh\necho $0", "#!/bin/sh\necho $0 >&2; exit 1"])
def test_a_summary_leaves_an_interpreters_path_to_the_detail(work, script):
    python = work.write("python", script)
    python.chmod(0o755)
    with pytest.raises(UnavailableError) as raised:
        take_inventory(python)
    assert raised.value.summary == "Its interpreter does not answer as Python 3.6 or later would."
    assert str(python) in raised.value.detail


def test_two_sweeps_share_one_build_and_pruning_spares_it(work, index):
    wait = "import os, time\nopen(f'{os.getpid()}.in', 'w')\n"
    wait += "while os.path.exists('hold'): time.sleep(0.05)"
    work.write("m.py", wait + MODEL)
    hold = work.write("hold", "")
    matrix(work, "a: {packages: {lib: 1.10.0}}")
    sweeps = [work.start("sweep", "m.yaml", "--out", out) for out in ("one", "two")]
    try:
        wait_for(lambda: len(list(work.folder.glob("*.in"))) == 2)
        assert "Removed 0 environments, kept 1" in work.run("env", "prune", "--all")
    finally:
        hold.unlink()
        outputs = [sweep.communicate()[0] for sweep in sweeps]
    assert [sweep.returncode for sweep in sweeps] == [0, 0], outputs
    assert "kept 1" in work.run("env", "prune")
    assert "Removed 1" in work.run("env", "prune", "--all")
    assert built(work) == []


def test_an_interpreter_is_untouched_and_an_upgrade_in_it_is_noticed(work, index):
    def install(version):
        subprocess.run(
            ["uv", "pip", "install", "-q", "-p", "mine", f"lib=={version}"],
            cwd=work.folder,
            env=work.variables,
            check=True,
        )

    def snapshot():
        return {file: file.lstat().st_mtime_ns for file in (work.folder / "mine").rglob("*")}

    subprocess.run(["uv", "venv", "-q", "mine"], cwd=work.folder, check=True)
    install("1.10.0")
    before = snapshot()
    matrix(work, "a: {interpreter: mine/bin/python}", limit=99)
    assert work.sweep().cell("m@a")["max"] == 10
    assert snapshot() == before
    install("2.0.0")
    assert work.sweep().cell("m@a")["max"] == 5


def test_tensorflow_is_never_installed_twice_over(work, index):
    for name in ("tensorflow", "tensorflow_cpu"):
        index.publish(name, "2.16.2", "2024-06-28")
    index.publish("tensorflow", "2.17.0", "2024-07-01")
    index.publish("addon", "1.0.0", "2024-06-01", requires=["tensorflow"])
    matrix(work, "a: {tensorflow: 2.16.2, packages: [addon]}")
    work.run("env", "build", "m.yaml")
    manifest = json.loads((built(work)[0] / "maxbatch.json").read_bytes())
    assert manifest["packages"] == {"addon": "1.0.0", "tensorflow": "2.16.2"}


def test_nightly_is_the_newest_build_for_this_platform(work, index):
    index.publish("tf_nightly", "2.23.0.dev20260101", "2026-01-01")
    index.publish(
        "tf_nightly", "2.23.0.dev20260102", "2026-01-02", tag="py3-none-macosx_12_0_arm64"
    )
    matrix(work, "a: {tensorflow: nightly}")
    work.run("env", "build", "m.yaml")
    assert "TensorFlow 2.23.0.dev20260101" in work.run("env", "list")


@pytest.mark.slow
def test_a_python_that_is_not_installed_comes_from_conda_forge(work):
    work.write(
        "m.py", "import sys\nassert sys.version_info[:2] == (3, 6)\nbuild = lambda batch: list"
    )
    matrix(work, "a: {python: 3.6}")
    results = work.sweep(PATH="/nowhere", PYENV_ROOT="/nowhere", UV_PYTHON_INSTALL_DIR="/nowhere")
    assert results["environments"]["a"]["python"].startswith("3.6.")
    assert (
        (built(work)[0] / "bin/python").resolve().is_relative_to(work.variables["MAXBATCH_CACHE"])
    )


def test_an_install_that_differs_from_its_lock_is_refused():
    with pytest.raises(UnavailableError, match=r"lib==1\.0\.0 was locked, but 1\.0\.1"):
        check_pins(["lib==1.0.0"], {"lib": "1.0.1"})


@pytest.mark.parametrize(
    ("version", "python", "gpu"),
    [
        ("1.11.0", "3.6", "tensorflow-gpu"),
        ("2.0", "3.6", "tensorflow-gpu"),
        ("2.10", "3.8", "tensorflow"),
        ("2.15.1", "3.11", "tensorflow[and-cuda]"),
        ("nightly", "3.11", "tf-nightly[and-cuda]"),
    ],
)
def test_each_release_gets_its_python_and_package(version, python, gpu):
    assert (era(version)["python"], distribution(version, "gpu")) == (python, gpu)

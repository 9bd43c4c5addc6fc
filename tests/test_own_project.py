"""Requirements files, locked projects, and packages from a folder, a wheel or a git ref."""

import json
import subprocess

import pytest

from support import ROOT
from tiny_index import make_wheel

# A build back end of a few lines, so that building needs no index.
BACKEND = """
import pathlib
from tiny_index import make_wheel

def build_wheel(folder, *_, **__):
    name, content = make_wheel("lib", "1.0.0", pathlib.Path("lib.py").read_text())
    pathlib.Path(folder, name).write_bytes(content)
    return name
"""


SIZES = "import lib\npages = lambda n: b'x' * (n * lib.MIB * 2**20)"


def matrix(work, environments):
    work.write(
        "app/model.py", "from parts.sizes import pages\nbuild = lambda batch: lambda: pages(batch)"
    )
    work.write("app/parts/sizes.py", SIZES)
    models = "models: {m: {use: app/model.py}}"
    work.write("m.yaml", f"device: cpu\nmemory: 64MiB\nenvironments: {environments}\n{models}")


def maxima(work):
    return [cell["max"] for cell in work.sweep()["cells"]]


def source_tree(work, mib):
    work.write("src/lib.py", f"MIB = {mib}")
    work.write("src/backend.py", BACKEND)
    work.write("src/tiny_index.py", (ROOT / "tests/tiny_index.py").read_text())
    build = 'requires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    work.write(
        "src/pyproject.toml", f'[project]\nname = "lib"\nversion = "1.0.0"\n[build-system]\n{build}'
    )


@pytest.mark.slow
def test_a_project_of_several_files_under_two_requirements_files(work, index):
    index.publish("lib", "1.0.0", None, "MIB = 6")
    index.publish("lib", "2.0.0", None, "MIB = 12")
    work.write("old.txt", "-r base.txt")
    work.write("base.txt", "lib==1.0.0  # pinned")
    (work.folder / "new.txt").write_text("lib>=2\n", encoding="utf-16", newline="\r\n")
    matrix(work, "{old: {requirements: old.txt}, new: {requirements: new.txt}}")
    assert maxima(work) == [10, 5]
    assert work.results().verdicts() == {"m@new": "regression"}
    work.write("app/parts/sizes.py", SIZES.replace("n * ", "n * 3 * "))
    assert maxima(work) == [3, 1]
    work.write("base.txt", "lib==2.0.0")
    assert maxima(work) == [1, 1]


def test_a_project_gets_its_lock_and_not_the_newest(work, index):
    index.publish("lib", "1.0.0", "2020-01-01", "MIB = 6")
    work.write(
        "app/pyproject.toml", '[project]\nname = "app"\nversion = "1"\ndependencies = ["lib"]'
    )
    subprocess.run(["uv", "lock", "-q"], cwd=work.folder / "app", env=work.variables, check=True)
    index.publish("lib", "2.0.0", "2020-01-02", "MIB = 12")
    matrix(work, "{a: {project: app}}")
    assert maxima(work) == [10]
    assert not (work.folder / "app/.venv").exists()


@pytest.mark.slow
def test_a_folder_and_a_wheel_are_known_by_content(work, index):
    for mib, largest in ((6, 10), (12, 5)):
        source_tree(work, mib)
        name, content = make_wheel("lib", "1.0.0", f"MIB = {mib}")
        (work.folder / name).write_bytes(content)
        matrix(
            work, f"{{folder: {{packages: {{lib: ./src}}}}, wheel: {{packages: {{lib: {name}}}}}}}"
        )
        assert maxima(work) == [largest, largest]
    before = work.results()
    assert work.sweep()["cells"] == before["cells"]
    assert work.folder.parent.name not in json.dumps(before)


def test_a_branch_is_compared_with_main_and_known_by_its_commit(work, index):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return subprocess.check_output(
            ["git", *identity, *words], cwd=work.folder / "src", text=True
        )

    source_tree(work, 6)
    git("init", "-qb", "main")
    git("add", ".")
    git("commit", "-qm", "first")
    git("checkout", "-qb", "change")
    url = f"git+{(work.folder / 'src').as_uri()}"
    matrix(work, f"{{lib: {{packages: {{lib: ['{url}@main', '{url}@change']}}}}}}")
    for mib, largest in ((12, 5), (18, 3)):
        source_tree(work, mib)
        git("commit", "-qam", "more")
        assert maxima(work) == [10, largest]
        lock = work.results()["environments"]["lib[lib=src@change]"]["lock"]
        assert git("rev-parse", "HEAD").strip() in lock

"""Dependency files as people have them, and environments for PyTorch and JAX, on a tiny index."""

import json
import sys

import pytest

from maxbatch.errors import UserError
from maxbatch.matrix.load import load_matrix
from support import PAGES, python_of

# Prints what each environment of m.yaml comes to, in one process.
DESCRIBE = """
import json
from datetime import UTC, datetime
from pathlib import Path
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.ensure import ensure_environment
from maxbatch.matrix.load import load_matrix
matrix, found = load_matrix(Path("m.yaml")), {}
for name, spec in matrix.environments.items():
    try:
        with ensure_environment(matrix, spec, "cpu", datetime.now(UTC)) as e:
            found[name] = e.inventory.packages, " ".join(e.notes), e.framework, e.inventory.python
    except UnavailableError as error:
        found[name] = None, error.summary, None, None
print(json.dumps(found))
"""
MINOR = "{}.{}".format(*sys.version_info)


def describe(work, **environments):
    entries = "".join(f"\n  {name}: {{{entry}}}" for name, entry in environments.items())
    work.write("m.yaml", f"environments:{entries}\nmodels: {{fpn: }}")
    return json.loads(work.run("-c", DESCRIBE, program=[sys.executable]))


@pytest.fixture
def releases(index):
    for name in ("keras", "numpy", "pywinpty", "gcc"):
        index.publish(name, "1.0", "2024-01-01")
        index.publish(name, "2.0", "2025-01-01")
    index.publish("windows_only", "1.0", "2025-06-01", tag="py3-none-win_amd64")
    return index


POETRY = f'[tool.poetry.dependencies]\npython = "~{MINOR}"\nkeras = "1.0"\nnumpy = "*"\n'
# Each pins keras 1.0, and so gets the numpy of that day. It says these words.
FILES = {
    "pins.txt": ("keras==1.0 \\\n --hash=sha256:00  # old\n-r 2024/rest.txt", "as of 2024-01-08"),
    "windows.txt": (
        "keras==1.0\nnumpy\nwindows-only==1.0\npywinpty==2.0",
        "pywinpty, windows-only",
    ),
    "conda-freeze.txt": (
        "numpy @ file:///C:/ci/numpy_16/work\nconda==23.1.0\nkeras==1.0\nonly-conda==1",
        "not here: numpy",
    ),
    "conda-list.txt": (
        f"# Name\nkeras 1.0 h1_0\nnumpy-base 1.7 py39_0\ngcc 2.0 h2_0\npython {MINOR}.1 h_0",
        "lacks their versions: numpy==1.7",
    ),
    "export.txt": ("keras=1.0=pypi_0\nnumpy=1.0=py39_0\nlibfoo=1=h_0", "Python packages: libfoo"),
    "environment.yml": (
        "dependencies:\n- conda-forge::numpy>=1\n- gcc\n- cudnn=8.1\n- pip:\n  - keras==1.0",
        "no part here: cudnn 8.1",
    ),
    "Pipfile": (
        '[packages]\nkeras = {version = "==1.0"}\nnumpy = "*"\n[dev-packages]\ngcc = "*"',
        "development: gcc",
    ),
    "poetry/pyproject.toml": (f'{POETRY}[tool.poetry.group.dev.dependencies]\ngcc = "*"', "gcc"),
    "plain/pyproject.toml": (
        '[project]\nname = "p"\nversion = "1"\ndependencies = ["keras==1.0", "numpy"]',
        "as of 2024-01-08",
    ),
    "tagged.txt": ("keras==1.0+local\nnumpy", "build tags, which no index has: keras==1.0+local"),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_each_kind_gives_the_same_packages_and_says_what_it_changed(work, releases, encoding):
    work.write("2024/rest.txt", "numpy")
    files = {k: v for k, v in FILES.items() if encoding == "utf-8" or "plain" not in k}
    for name, (text, _) in files.items():
        newline = "\n" if encoding == "utf-8" else "\r\n"
        work.write(name, "").write_text(text, encoding=encoding, newline=newline)
    found = describe(work, **{name: f"requirements: {name}" for name in files})
    for name, (packages, notes, *_) in found.items():
        assert packages == {"keras": "1.0", "numpy": "1.0"}, (name, notes)
        assert files[name][1] in notes, name


def test_a_lock_the_matrix_and_a_later_need_each_outrank_the_date(work, releases):
    work.write("p/pyproject.toml", POETRY)
    work.write("p/poetry.lock", '[[package]]\nname = "numpy"\nversion = "2.0"')
    work.write("a.txt", "keras==1.0\nnumpy"), work.write("b.txt", "keras==1.0\nnumpy>1")
    found = describe(
        work,
        locked="requirements: p",
        today="requirements: a.txt, as_of: today",
        later="requirements: b.txt",
        replaced="requirements: a.txt, keras: 2.0",
    )
    assert {each[0]["numpy"] for each in found.values()} == {"2.0"}
    assert "as of today" in found["later"][1]
    assert (found["replaced"][0]["keras"], "not the file: keras" in found["replaced"][1]) == (
        "2.0",
        True,
    )


def test_nothing_that_bears_on_memory_or_may_be_private_is_guessed(work, releases):
    texts = {
        "unversioned": "keras @ file:///croot/keras_1/work",
        "absent": "keras 1.7 py39_0",
        "private": "numpy @ file:///home/me/numpy",
        "typo": "numpy==1.7",
        "loop": "-r loop",
    }
    for name, text in texts.items():
        work.write(name, text)
    found = describe(work, **{name: f"requirements: {name}" for name in texts})
    assert [each[0] for each in found.values()] == [None] * len(texts)
    assert "conda's keras with no version" in found["unversioned"][1]
    assert "includes itself" in found["loop"][1]


def test_a_pin_gets_a_python_that_it_has_a_wheel_for(work, index):
    index.publish("old", "1.0", "2018-01-01", tag="cp36-none-any")
    work.write("r.txt", "old==1.0")
    assert describe(work, e="requirements: r.txt")["e"][3].startswith("3.6.")


def test_pytorch_and_jax_come_without_keras_and_for_the_device(work, releases):
    for version in ("2.0.0", "2.0.0+cpu", "2.0.0+cu126", "2.1.0"):
        releases.publish("torch", version, "2024-02-01")
    for name in ("jax", "jaxlib", "scipy"):
        releases.publish(name, "0.5.0", "2024-02-01")
    work.write("r.txt", "torch==2.0.0")
    found = describe(
        work,
        cpu="torch: 2.0",
        only="torch: 2.1.0",
        jax="jax: 0.5",
        file="requirements: r.txt",
        refused="requirements: r.txt, precision: mixed_float16",
    )
    assert found["cpu"][0] == {"torch": "2.0.0+cpu", "numpy": "1.0"}
    assert found["only"][0]["torch"] == "2.1.0"
    assert [each[2] for each in found.values()] == ["torch", "torch", "jax", "torch", None]
    assert "cpu build" in found["file"][1]
    assert "keras" not in found["jax"][0]
    assert "set through Keras" in found["refused"][1]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("environments: {e: {torch: 2.9, xla: on}}", "cannot be set on torch"),
        ("environments: {e: {jax: 0.5, precision: mixed_float16}}", "set through Keras"),
        ("environments: {e: {allocator: cuda_malloc_async}}", "without TensorFlow"),
        ("device: cpu\nenvironments: {e: {tensorflow: 2.15, autotune: off}}", "on a CPU"),
        (
            "environments: {e: {tensorflow: 2.15, xla: on}}\nmodels: {m: {command: ['{batch}']}}",
            "command",
        ),
    ],
)
def test_a_switch_that_can_have_no_effect_is_refused(work, text, said):
    with pytest.raises(UserError, match=said):
        load_matrix(work.write("m.yaml", text + "\nmodels: {fpn: }" * ("models" not in text)))


def test_a_gpu_never_gets_pytorchs_build_for_a_cpu(work, machine, releases):
    for version in ("2.0.0", "2.0.0+cpu"):
        releases.publish("torch", version, "2024-02-01")
    machine.add_card("A100")
    python = python_of(work, "{e: {torch: 2.0.0}}")
    assert [each.name for each in python.parent.parent.glob("lib/*/*/torch-*")] == [
        "torch-2.0.0.dist-info"
    ]


@pytest.mark.slow
def test_a_local_version_that_no_index_has_does_not_stop_a_bisection(work, index):
    for version, mib in (("1.0", 6), ("2.0", 6), ("3.0", 12)):
        index.publish("lib", version, "2024-01-01", f"MIB = {mib}")
    index.publish("big", "2.13.0+cpu", "2024-01-01")
    work.run("venv", "-q", "-p", sys.executable, "own", program=["uv"])
    work.run("pip", "install", "-q", "-p", "own", "big==2.13.0+cpu", "lib==1.0", program=["uv"])
    index.listings.pop("big")
    for version in ("2.13.0", "2.14.0"):
        index.publish("big", version, "2024-01-01")
    work.write("m.py", "import big, lib\n" + PAGES.replace("4))", "lib.MIB))"))
    environments = "environments: {e: {interpreter: own/bin/python}}"
    work.write(
        "m.yaml", f"device: cpu\nmemory: 64MiB\n{environments}\nmodels: {{m: {{use: m.py}}}}"
    )
    ends = "--env", "e", "--package", "lib", "--from", "1.0", "--to", "3.0"
    work.run("bisect", "m.yaml", "--model", "m", *ends, "--out", "out")
    (found,) = work.results()["culprits"]
    assert ([c["before"] for c in found["changes"]], found["skipped"]) == (["2.0"], [])
    assert work.results()["environments"]["lib 3.0"]["packages"]["big"] == "2.13.0"

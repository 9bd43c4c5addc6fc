import json

import pytest

from maxbatch import paths
from maxbatch.errors import UserError
from maxbatch.matrix.load import load_matrix
from support import HERE, MIB, PAGES

ENVIRONMENTS = "environments:\n  a: {tensorflow: 2.15.1}\n"
MODELS = "models:\n  m: {use: fpn}\n"


def load(work, text):
    return load_matrix(work.write("m.yaml", text))


def test_lists_expand_to_named_cells_and_versions_stay_text(work):
    work.write("dossier é/my model.py", PAGES)
    work.write(
        "m.yaml",
        f"""
        baseline: lib
        environments:
          old: {{tensorflow: 2.10, python: 3.10}}
          lib: {{tensorflow: 1.14.0, packages: {{segmentation_models: [0.2.1, 1.0.0]}}}}
          mine: {{{HERE}}}
        models:
          fpn: {{params: {{backbone: [resnet34, resnet50]}}}}
          own: {{use: ./dossier é/my model.py}}
        exclude:
          - {{environment: lib, model: fpn}}
          - {{environment: mine, model: "fpn[backbone=resnet34]"}}
        """,
    )
    checked = json.loads(work.run("check", "m.yaml", "--json"))
    old = checked["environments"]["old"]
    assert (old["tensorflow"], old["python"]) == ("2.10", "3.10")
    assert checked["baseline"] == "lib[segmentation_models=0.2.1]"
    assert checked["environments"][checked["baseline"]]["python"] == "3.6"
    assert [(cell["model"], cell["environment"]) for cell in checked["cells"]] == [
        ("fpn[backbone=resnet34]", "old"),
        ("fpn[backbone=resnet50]", "old"),
        ("fpn[backbone=resnet50]", "mine"),
        *(("own", name) for name in checked["environments"]),
    ]


@pytest.mark.parametrize("file", sorted(paths.MATRICES.rglob("*.yaml")), ids=lambda file: file.name)
def test_every_shipped_matrix_is_valid(file):
    assert load_matrix(file).cells


@pytest.mark.parametrize(
    "memory", ["512MiB", "512MB", "512 MiB", "0.5GiB", ".5 gb", "512M", "512\xa0MiB"]
)
def test_sizes_as_people_type_them(work, memory):
    assert (
        load(work, f"memory: {memory}\n{ENVIRONMENTS}{MODELS}").models["m"].memory.size == 512 * MIB
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_people_save_them(work, encoding, newline):
    text = f"---\n# café\n{ENVIRONMENTS}{MODELS}"
    clean = load(work, text)
    clean.path.write_text(text, encoding=encoding, newline=newline)
    assert load_matrix(clean.path) == clean


def test_parameters_get_their_types_and_variables_stay_text(work):
    work.write("any.py", "def build(batch, **params): ...")
    matrix = load(
        work,
        """
        environments:
          a: &a {env: {ON: true, LEVEL: 01}, tensorflow: 2.15}
          b: {<<: *a, tensorflow: 2.20}
        models:
          m: {use: any.py, params: {n: 010, rate: 1e-3, s: "3", on: no, hw: [[228, 304]], z: null}}
        """,
    )
    expected = {"n": 10, "rate": 0.001, "s": "3", "on": False, "hw": [228, 304], "z": None}
    assert matrix.models["m"].params == expected
    assert matrix.environments["b"].variables == {"ON": "true", "LEVEL": "01"}
    assert matrix.environments["b"].pin("tensorflow").version == "2.20"


def test_passed_variables_join_each_environment_and_its_own_win(work, monkeypatch):
    monkeypatch.setenv("DATA", "outer")
    monkeypatch.delenv("UNSET", raising=False)
    text = "pass_env: [DATA, UNSET]\nenvironments: {a: , b: {env: {DATA: own}}}\n"
    environments = load(work, text + MODELS).environments.values()
    assert [spec.variables for spec in environments] == [{"DATA": "outer"}, {"DATA": "own"}]


def test_a_tag_keeps_text_and_a_later_anchor_takes_over_its_name(work):
    work.write("any.py", "def build(batch, **params): ...")
    params = "{a: !!str 1, b: &n 2, c: &n 3, d: *n}"
    matrix = load(work, f"{ENVIRONMENTS}models:\n  m: {{use: any.py, params: {params}}}\n---\n")
    assert matrix.models["m"].params == {"a": "1", "b": 2, "c": 3, "d": 3}


def test_a_default_tells_a_parameters_type_whatever_the_quotes(work):
    work.write("typed.py", "def build(batch, size=1, freeze=True, *, tag='a'): ...")
    models = """models:
      m: {use: typed.py, params: {batch: "2", size: "96", freeze: "false", tag: 2.10}}
      c: {command: [run, "{batch}", "{rate}"], params: {rate: 1e-3}}
    """
    loaded = load(work, ENVIRONMENTS + models).models
    assert loaded["m"].params == {"batch": 2, "size": 96, "freeze": False, "tag": "2.10"}
    assert loaded["c"].params == {"rate": "1e-3"}


def test_compare_pairs_each_value_with_the_first(work):
    models = "models:\n  fpn: {params: {decoder: [old, new], size: [64, 96]}, compare: decoder}"
    assert list(load(work, ENVIRONMENTS + models).pairs()) == [
        (f"fpn[decoder=old,size={size}]@a", f"fpn[decoder=new,size={size}]@a") for size in (64, 96)
    ]


def test_names_show_neither_paths_nor_secrets(work):
    variables = "{DATA: [/home/ann/small, /home/ann/large], API_TOKEN: [hunter22, hunter23]}"
    matrix = load(work, f"environments:\n  a: {{env: {variables}}}\n{MODELS}")
    assert next(iter(matrix.environments)) == "a[DATA=small,API_TOKEN=#1]"


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (f"enviroments:\n  a: {{}}\n{MODELS}", 1, "Did you mean 'environments'"),
        (f"{MODELS}environments:\n  a:\n    tensorflwo: 2.15", 5, "Did you mean 'tensorflow'"),
        (f"{ENVIRONMENTS}  a: {{}}\n{MODELS}", 3, "'a' repeats line 2"),
        (f"{ENVIRONMENTS}models:\n  m: {{use: pixelshufler}}", 4, "Did you mean 'pixelshuffler'"),
        (
            f"{ENVIRONMENTS}models:\n  fpn:\n    params:\n      backbon: x",
            6,
            "Did you mean 'backbone'",
        ),
        (f"{ENVIRONMENTS}models:\n  m: {{use: ./mien.py}}", 4, "Did you mean 'mine.py'"),
        (f"{ENVIRONMENTS}models:\n  m: {{use: ./empty.py}}", 4, "has no function 'build'"),
        (f"{ENVIRONMENTS}models:\n  m: {{use: ./mine.py}}", 4, "needs 'depth'"),
        (f"{ENVIRONMENTS}models:\n  fpn: {{search: sise}}", 4, "Did you mean 'size'"),
        (f"{ENVIRONMENTS}models:\n  fpn: {{compare: decoder}}", 4, "several values"),
        (f"{ENVIRONMENTS}models:\n  m: {{command: [a.out, {{batch}}]}}", 4, "needs quotes"),
        (f"{ENVIRONMENTS}models:\n  m: {{command: [a.out]}}", 4, 'Put "{batch}"'),
        (f"{ENVIRONMENTS}{MODELS}baseline: aa", 5, "Did you mean 'a'"),
        (f"{ENVIRONMENTS}{MODELS}exclude:\n- model: mm", 6, "Did you mean 'm'"),
        (f"{ENVIRONMENTS}{MODELS}exclude:\n- modle: m", 6, "Did you mean 'model'"),
        (f"{ENVIRONMENTS}{MODELS}device: cuda", 5, "auto, cpu, gpu"),
        (f"{ENVIRONMENTS}{MODELS}memory: 512", 5, "such as 512MiB"),
        (f"{ENVIRONMENTS}{MODELS}memory: 1,5GiB", 5, "such as 512MiB"),
        (f"{ENVIRONMENTS}{MODELS}threshold: 5", 5, "such as 5%"),
        (f"{ENVIRONMENTS}{MODELS}as_of: 01/02/2024", 5, "such as 2024-03-15"),
        (f"{MODELS}environments:\n  a: {{tensorflow: }}", 4, "has no value"),
        (f"{MODELS}environments:\n  a: {{tensorflow: lastest}}", 4, "Did you mean 'latest'"),
        (f"{MODELS}environments:\n  a: {{python: 2.7}}", 4, "from 3.6 on"),
        (f"{MODELS}environments:\n  a: {{requirements: r.txt}}", 4, "does not exist"),
        (f"{MODELS}environments:\n  a: {{{HERE}, keras: 3.0.0}}", 4, "cannot apply"),
        (f"{MODELS}environments:\n  a: {{packages: [--index-url x]}}", 4, "not a requirement"),
        (f"{MODELS}environments:\n\ta: {{}}", 4, "not tabs"),
        (f"{ENVIRONMENTS}{MODELS}---\ndevice: cpu", 5, "second document"),
        (f"{ENVIRONMENTS}models: &m {{m: *m}}", 3, "no finished &anchor"),
        (f"{ENVIRONMENTS}models: *m", 3, "no finished &anchor"),
        (f"{ENVIRONMENTS}{MODELS}[a]: b", 5, "plain text"),
        (f"{ENVIRONMENTS}models:\n  <<: text", 4, "takes a mapping"),
        ("environments:\n  a: &a {keras: 3.0.0}\nmodels:\n  m: *a", 4, "keras"),
        (ENVIRONMENTS, 1, "'models' is missing"),
        ("", 1, "a matrix is a mapping"),
    ],
)
def test_a_mistake_names_its_file_line_and_remedy(work, text, line, words):
    work.write("mine.py", "def build(batch, depth): ...")
    work.write("empty.py", "")
    with pytest.raises(UserError) as raised:
        load(work, text)
    assert f"m.yaml:{line}: " in str(raised.value)
    assert words in str(raised.value)


def test_a_mistake_exits_2_with_one_line_and_installs_nothing(work):
    work.write("m.yaml", f"{ENVIRONMENTS}{MODELS}baseline: b")
    assert len(work.run("sweep", "m.yaml", code=2).splitlines()) == 1
    assert sorted(work.folder.parent.rglob("*")) == [work.folder, work.folder / "m.yaml"]


TEN = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]"
BOMB = "".join(f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 9)}]\n" for n in range(1, 12))
CHAIN = "".join(f"k{n}: &k{n} [*k{n - 1}]\n" for n in range(1, 99))
PRODUCT = "environments:\n  a:\n    env:\n" + "".join(f"      V{n}: {TEN}\n" for n in range(30))
PAST_A_LIMIT = [
    pytest.param("#" * 2 * MIB, "larger than 1 MiB", id="size"),
    pytest.param("k0: &k0 x\n" + BOMB, "50,000 values", id="aliases"),
    pytest.param("a: " + "[" * 500_000, "nest", id="depth"),
    pytest.param("a: [" + "0," * 500_000 + "]", "50,000 values", id="values"),
    pytest.param("k0: &k0 x\n" + CHAIN, "nest", id="depth by aliases"),
    pytest.param(PRODUCT + MODELS, "limit is 10,000", id="cells"),
]


@pytest.mark.parametrize(("text", "words"), PAST_A_LIMIT)
def test_past_a_limit_a_matrix_is_refused(work, text, words):
    """`nox -s bench` holds how quickly."""
    with pytest.raises(UserError, match=words):
        load(work, text)

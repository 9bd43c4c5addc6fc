"""Public files hold only what maxbatch measured or recognises, and are enough to go on from."""

import base64
import gzip
import hashlib
import json
import re
import shutil
import socket
import stat
import subprocess
import typing
from datetime import UTC, datetime
from pathlib import Path

import pydantic
import pytest

from maxbatch import paths
from maxbatch.matrix.load import load_matrix
from maxbatch.publish.export import Exporter
from maxbatch.publish.rebuild import spec_from_record
from maxbatch.publish.scan import find_secret, line_with_secret, safe_to_show
from maxbatch.results import format as records
from maxbatch.results.digest import digest
from maxbatch.results.format import Change, Culprit, Earlier, Environment, Run, Trial
from maxbatch.results.store import load
from maxbatch.secrecy import looks_secret
from support import HERE, PAGES, ROOT, make_cell

# Every private sample holds this, so that one search finds any of them.
MARK = "Qv7"
SECRET = f"{MARK}walnut4"
RANDOM = base64.b32encode(hashlib.sha256(b"a sample").digest()).decode().title()
TOP = "device: cpu\nmemory: 24MiB\n"
PAIR = f"environments: {{e: {{{HERE}, env: {{MIB_PER_SAMPLE: [5, 11]}}}}}}\n"


def public_text(*folders):
    """Of every public file, with the data that the page carries."""
    texts = []
    for folder in folders:
        files = [f for f in folder.rglob("*") if f.is_file() and ".private" not in f.parts]
        assert any(file.name == "results.json" for file in files)
        texts += [f"{file.relative_to(folder)}\n{file.read_text()}" for file in files]
    return re.sub(r'data:([^;"]+);base64,([^"]+)"', unpack, "".join(texts))


def unpack(found):
    content = base64.b64decode(found[2])
    return (gzip.decompress(content) if "gzip" in found[1] else content).decode()


def assert_nothing_private(work, *folders):
    text = public_text(*(work.folder / name for name in folders or ["out"]))
    words = "|".join(map(re.escape, [MARK, work.folder.parent.name, "mon caf", "mon%20caf"]))
    found = [text[max(x.start() - 80, 0) : x.end() + 20] for x in re.finditer(words, text, re.I)]
    assert found == []
    return text


def matrix_of(work, text):
    work.write("m.py", "def build(batch, **params):\n    return list")
    return load_matrix(work.write("m.yaml", text))


def run_of(matrix):
    """A run of its cells, as the engine holds it before any trial."""
    cells = [
        make_cell(spec.environment.name, 1, 2, id=spec.id, model=spec.model.name).model_copy(
            update={"params": spec.model.params, "command": list(spec.model.command or ())}
        )
        for spec in matrix.cells
    ]
    return Run(
        **dict.fromkeys(["id", "maxbatch", "matrix", "matrix_id", "baseline"], "x"),
        started=datetime.now(UTC),
        threshold=0.1,
        machine={"processor": "p", "cores": 1, "memory_bytes": 1, "system": "s"},
        environments={
            name: Environment(variables=spec.variables)
            for name, spec in matrix.environments.items()
        },
        cells=cells,
    )


def test_variables_parameters_and_all_that_a_model_says_stay_private(work):
    work.write("store.py", f"def read(**given):\n    raise OSError(given, '{MARK}imported')")
    work.write(
        "m.py",
        f"""
        import os, socket, store

        def build(batch, ending, **params):
            print(os.environ, params, os.getcwd(), "host:" + socket.gethostname())
            if batch > 1 and ending == "error":
                store.read(password="{MARK}line", **params)
            if batch > 1 and ending == "oom":
                raise MemoryError(f"{MARK}text {{params}}")
            if batch > 1:
                os._exit(1)
            return list
        """,
    )
    params = {
        "ending": ["error", "oom", "exit"],
        "api_key": 60417753,
        "folder": f"/home/{MARK}/data",
        "db": {"port": 5432, "host": f"{MARK}host", "auth": {"pin": 60417753}},
    }
    work.write(
        "m.yaml",
        f"""{TOP}pass_env: [HF_TOKEN, DATA_DIR, DOOR_PASSWORD]
environments: {{e: {{{HERE}, env: {{MODE: {MARK}mode, WORKERS: 3}}}}}}
models: {{m: {{use: m.py, limit: 2, params: {json.dumps(params)}}}}}
""",
    )
    results = work.sweep(USER=MARK, HF_TOKEN=SECRET, DATA_DIR=f"/{MARK}", DOOR_PASSWORD="60417753")
    text = assert_nothing_private(work)
    assert "60417753" not in text
    assert f"host:{socket.gethostname()}" not in text
    assert SECRET not in work.output
    for value in ("60417753", 60417753, SECRET, f"{MARK}mode"):
        hashes = [hashlib.new(kind, str(value).encode()) for kind in ("md5", "sha1", "sha256")]
        assert not any(x[:8] in text for x in [digest(value), *(h.hexdigest() for h in hashes)])
    assert results["environments"]["e"]["variables"] == {
        **dict.fromkeys(["HF_TOKEN", "DATA_DIR", "DOOR_PASSWORD", "MODE"], "<private>"),
        "WORKERS": "3",
    }
    error, oom = (results.cell(f"m[ending={each}]@e") for each in ("error", "oom"))
    assert error["params"]["ending"] == "error"
    assert error["params"]["db"] == {"port": 5432, "host": "<private>", "auth": "<private>"}
    assert "OSError at store.py:2" in error["reason"]
    assert oom["first_oom"] == 2
    assert {t["message"] for t in oom["trials"] if t["size"] == 2} == {"MemoryError"}

    private = work.folder / "out/.private"
    assert stat.S_IMODE(private.stat().st_mode) == 0o700
    assert any(SECRET in log.read_text() for log in private.glob("logs/*"))
    subprocess.run(["git", "init", "-q"], cwd=work.folder, check=True)
    listed = subprocess.check_output(["git", "status", "-suall"], cwd=work.folder, text=True)
    assert "out/results.json" in listed
    assert ".private" not in listed


def test_commands_stay_private_through_shards_a_merge_and_a_history(work):
    work.write("train.py", f"import sys\nassert int(sys.argv[1]) < 2, (sys.argv, '{MARK}source')")
    train = 'python, -S, train.py, "{batch}"'
    work.write(
        "m.yaml",
        f"""{TOP}environments: {{e: {{{HERE}}}}}
models:
  option: {{command: [{train}, --api-key, {MARK}a, db.password={MARK}b]}}
  prefix: {{command: [env, HUB_TOKEN={MARK}c, {train}, "{{pin}}"], params: {{pin: {MARK}d}}}}
  shell: {{command: [sh, -c, "python -S train.py {{batch}} --password {MARK}e"]}}
""",
    )
    work.run("sweep", "m.yaml", "--shard", "1/2", "--out", "one")
    said = work.run("sweep", "m.yaml", "--shard", "2/2", "--out", "two", "--with-source")
    assert "the command of prefix looks like a secret" in " ".join(said.split())
    for shard in ("one", "two"):
        shutil.rmtree(work.folder / shard / ".private")
    work.run("report", "one", "two/report.html", "--out", "all", "--history", "nights")
    assert [cell["max"] for cell in work.results("all")["cells"]] == [1, 1, 1]
    assert_nothing_private(work, "one", "two", "all", "nights")
    assert not list(work.folder.glob("nights/**/.private"))


def test_no_digest_can_be_made_again_without_the_cache(work):
    """Two machines that sweep the same secret publish no digest in common, but of the names."""
    work.write("train.py", "")
    models = f'models: {{m: {{limit: 1, command: [python, -S, train.py, "{{batch}}", {SECRET}]}}}}'
    work.write("m.yaml", f"{TOP}environments: {{e: {{{HERE}, env: {{PIN: {MARK}}}}}}}\n{models}")
    found = []
    for name in ("one", "two"):
        work.run(
            "sweep", "m.yaml", "--out", name, MAXBATCH_CACHE=str(work.folder / f"{name}.cache")
        )
        found.append(set(re.findall(r"\b[0-9a-f]{12,}(?=\")", json.dumps(work.results(name)))))
    assert found[0] & found[1] == {work.results("one")["layout"]}


def test_what_an_index_says_stays_private(work, index):
    index.login = "ci:other"
    work.write("m.py", PAGES)
    url = index.url.replace("//", f"//ci:{SECRET}@")
    work.write(
        "m.yaml",
        f"""{TOP}models: {{m: {{use: m.py}}}}
environments:
  a: {{packages: {{lib: 1.0.0}}}}
  b: {{packages: {{lib: "{index.url}/lib-1.0.0-py3-none-any.whl?sig={SECRET}"}}}}
""",
    )
    results = work.sweep(code=3, UV_DEFAULT_INDEX=url)
    assert all(record["problem"] for record in results["environments"].values())
    assert str(index.server_port) + "/" not in assert_nothing_private(work)
    assert SECRET not in work.output
    assert not work.sweep("--with-source", code=3, UV_DEFAULT_INDEX=url)["with_source"]
    assert SECRET not in public_text(work.folder / "out")


def test_public_files_alone_are_enough_on_a_new_machine(work, index):
    """The baseline needs a private variable, and a package from an address with a login."""
    for name, version, mib in (("lib", "1.0.0", 5), ("lib", "2.0.0", 11), ("own", "1.0.0", 0)):
        index.publish(name, version, "2024-01-01", f"MIB = {mib}")
    wheel = "own-1.0.0-py3-none-any.whl"
    index.wheels[f"{wheel}?sig={MARK}query"] = index.wheels[wheel]
    own = f"http://ci:{SECRET}@127.0.0.1:{index.server_port}/files/{wheel}?sig={MARK}query"
    work.write(
        "m.py",
        f"""
        import os, lib, own
        assert os.environ["HUB_TOKEN"] == "{SECRET}"
        build = lambda batch: lambda: b"x" * (batch * lib.MIB << 20)
        """,
    )

    def move_on(version, cache):
        environments = f"environments: {{e: {{packages: {{lib: {version}, own: '{own}'}}}}}}"
        models = "models: {m: {use: m.py}}"
        work.write("m.yaml", f"{TOP}pass_env: [HUB_TOKEN]\n{environments}\n{models}")
        work.variables |= {"MAXBATCH_CACHE": str(work.folder.parent / cache), "HUB_TOKEN": SECRET}

    move_on("1.0.0", "first")
    work.run("sweep", "m.yaml", "--out", "old", "--history", "nights")
    shutil.rmtree(work.folder / "old/.private")
    for out, *how in (("night", "--history", "nights"), ("against", "--against", "old")):
        move_on("2.0.0", f"cache of {out}")
        work.run("sweep", "m.yaml", "--out", out, *how, "--fail-on-regression", code=1)
        ((baseline,),) = (part["cells"] for part in work.results(out)["earlier"].values())
        witnesses = [t["outcome"] for t in baseline["trials"] if t["purpose"] == "witness"]
        assert set(witnesses) == {"fit"}
    move_on("2.0.0", "last")
    work.run("bisect", "m.yaml", "--model", "m", "--from", "old:e", "--to", "e", "--out", "cause")
    (culprit,) = work.results("cause")["culprits"]
    assert [(c["name"], c["after"]) for c in culprit["changes"]] == [("lib", "2.0.0")]
    assert_nothing_private(work, "old", "night", "against", "nights", "cause")


def test_a_bisection_blames_a_variable_and_withholds_its_values(work):
    size = "batch * len(os.environ['MODE']) << 20"
    work.write("m.py", f"import os\nbuild = lambda batch: lambda: b'x' * ({size})")
    ends = {"a": f"{MARK}xx", "b": f"{MARK}xxxxxxxx"}
    rows = (f"{k}: {{{HERE}, env: {{MODE: {v}, NOTE: {MARK}{k}}}}}" for k, v in ends.items())
    work.write("m.yaml", f"{TOP}environments: {{{', '.join(rows)}}}\nmodels: {{m: {{use: m.py}}}}")
    work.run("bisect", "m.yaml", "--model", "m", "--from", "a", "--to", "b", "--out", "out")
    assert work.results()["culprits"][0]["changes"] == [
        {"kind": "variable", "name": "MODE", "before": "<private>", "after": "<private 2>"}
    ]
    assert_nothing_private(work)


@pytest.mark.parametrize("option", ["--against", "--history"])
def test_a_leak_in_a_baseline_of_0_2_goes_no_further(work, option):
    old = json.loads((ROOT / "tests/stored/format-1.json").read_text())
    for record in old["environments"].values():
        record["variables"] = {"DB": f"pg://ci:<secret>@{MARK}host/x", "secretKey": SECRET}
        record["lock"] = f"--index-url https://{MARK}host\nlib @ https://{MARK}host/lib.whl\n"
        record |= {"problem": f"uv said {SECRET}", "python": ""}
    for cell in old["cells"]:
        cell |= {"command": [SECRET], "params": {"data": f"~/{MARK}/x"}, "reason": SECRET}
        cell["settings"] = {"allocator": SECRET}
        for trial in cell["trials"]:
            trial["message"] = trial["log"] = f"MemoryError: {SECRET}"
    old["cells"], old["comparisons"] = old["cells"][:1], []
    cell = old["cells"][0]
    old["environments"] = {"e": old["environments"][cell["environment"]]}
    cell |= {"id": "m@e", "model": "m", "environment": "e"}
    work.write("nights/old/results.json", json.dumps(old))
    work.write("m.py", PAGES)
    work.write("m.yaml", f"{TOP}environments: {{e: {{{HERE}}}}}\nmodels: {{m: {{use: m.py}}}}")
    results = work.sweep(option, "nights/old" if option == "--against" else "nights")
    assert results["earlier"][old["id"]]["cells"][0]["max"] == cell["max"]
    shutil.rmtree(work.folder / "nights/old")
    assert_nothing_private(work, "out", *["nights"] * (option == "--history"))


def test_with_source_a_secret_is_named_by_its_line_and_nothing_is_published(work):
    work.write("m.yaml", f"{TOP}{PAIR}models: {{m: {{use: m.py}}}}")
    work.write("m.py", f"# {MARK} wrote this\nlabel_key = 'label'\n{PAGES}")
    (script,) = work.sweep("--with-source", USER="os", HOSTNAME="batch")["scripts"]
    assert script["confirmed"]
    assert (work.folder / "m.py").read_text() in (work.folder / "out" / script["name"]).read_text()
    work.write("m.py", f"# {MARK} wrote this\nAPI_KEY = '{SECRET}'\n{PAGES}")
    results = work.sweep("--with-source")
    assert "m.py:2" in work.output
    assert (results["scripts"], results["with_source"]) == ([], False)
    assert list(results.verdicts().values()) == ["regression"]
    assert_nothing_private(work)


@pytest.mark.parametrize(
    "source",
    [
        f'SERVICE_KEY = "{SECRET}"',
        f'os.environ["COMET_API_KEY"] = "{SECRET}"',
        f'passphrase: str = "{SECRET}"',
        f'x = os.getenv("PGPASSWORD", "{SECRET}")',
        f'x = os.getenv("HUB_TOKEN") or "{SECRET}"',
        f'x = {{"app_secret": "{SECRET}"}}',
        f'x = {{"signingKey": "{SECRET}"}}',
        f'x = {{"accessToken": "{SECRET}"}}',
        f'ACCESS_KEY = (\n    "{SECRET}"',
        f'API_KEYS = [\n    "{SECRET}",',
        f'API_KEYS = ["{SECRET}"]',
        f'password = "don\'t-{SECRET}"',
        'password = "walnuts"',
        'token = "walnutsandhazelnuts"',
        'x = """' + " ".join(["-----BEGIN", "RSA", "PRIVATE", "KEY-----"]),
        f'x = {{"X": "Bearer {SECRET}"}}',
        f'x = "dbname=shop password={SECRET}"',
        f'x = "Account=shop;AccountKey={SECRET}"',
        f'x = "mysql://ci:{SECRET}@db.test/shop"',
        f'x = "s3://ci:a/{SECRET}@bucket.test/shop"',
        f'x = "https://{SECRET}@git.test/shop"',
        f'x = "https://bucket.test/a?v=1&X-Amz-Signature={SECRET}"',
        f'os.system("login --api-key {SECRET}")',
        f"# export PGPASSWORD={SECRET}",
        f'get(url, auth=("ci", "{SECRET}"))',
        f'hub.login(key="{SECRET}")',
        f"x = '{'-'.join(['xoxb', '11', '22', SECRET])}'",
        *(f"login('{start}{RANDOM[:36]}')" for start in ("hf_", "ghp_", "AIza", "sk-", "glpat-")),
        f"wandb.login('{hashlib.sha1(RANDOM.encode()).hexdigest()}')",
        'x = "/home/zelda/data"',
        r'x = r"D:\Users\zelda\data"',
    ],
    ids=lambda source: re.sub(r"\W+", "-", source)[:16],
)
def test_each_style_of_secret_is_found_alone(work, source):
    matrix = matrix_of(work, f"{PAIR}models: {{m: {{use: m.py}}}}")
    work.write("m.py", f"import os\n{source}\n")
    assert find_secret(matrix, run_of(matrix)) == f"m.py:{2 + source.count(chr(10))}"


ORDINARY = """
pad_token, eos_token, unk_token = "[PAD]", "<|endoftext|>", "[unk1]"
label_key = "Class2"
tokenizer = AutoTokenizer.from_pretrained("bert-base-uncased", token=os.environ["HF_TOKEN"])
key = jax.random.PRNGKey(0)
rows = sorted(rows, key=lambda row: row["input_ids"])
out = attention(query=query, key=key, value=value, key_dim=64)
column = tf.feature_column.numeric_column(key="petal_width")
max_tokens, keypoints = 512, "coco_17"
COLOURS = ["#1f77b4", "#FF7F0E", "#2ca02c"]
URL = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/mnist.npz?download=true"
CUDA = "12.5.3.2"
layer = hub.KerasLayer(URL, signature="serving_default")
api_key = os.environ.get("WANDB_API_KEY")
sample_token = "Abc123xyz"  # pragma: allowlist secret
"""


@pytest.mark.parametrize(
    "file", [None, *sorted(paths.MODELS.glob("*.py"))], ids=lambda f: f and f.name
)
def test_ordinary_source_passes(file):
    assert line_with_secret(file.read_text() if file else ORDINARY, is_code=True) == 0


@pytest.mark.parametrize(
    ("model", "variables", "place"),
    [
        ("use: m.py, params: {pad_token: '<|end|>', label_key: labels, auth: false}", "", None),
        ("use: m.py, params: {token: abc}", "", "the parameter token of m"),
        ("use: m.py, params: {db: {port: 1, pass: 4711}}", "", "the parameter db of m"),
        (f"use: m.py, params: {{db: 'pg://a:{SECRET}@h'}}", "", "line 1 of the parameter db of m"),
        ("use: m.py", f"DB: 'pg://a:{SECRET}@h'", "line 1 of $DB of e"),
        ("use: m.py", "HUB_TOKEN: walnuts, COPY: walnuts", "line 1 of $COPY of e"),
        ("use: m.py", f"HUB_TOKEN: {SECRET}", None),
        (
            "command: [python, '{batch}', --token, '{t}'], params: {t: walnuts}",
            "",
            "line 1 of the command of m",
        ),
    ],
)
def test_values_are_scanned_too(work, model, variables, place):
    environments = f"environments: {{e: {{{HERE}, env: {{{variables}}}}}}}"
    matrix = matrix_of(work, f"{environments}\nmodels: {{m: {{{model}}}}}")
    assert find_secret(matrix, run_of(matrix)) == place


def test_a_log_is_scanned_for_the_values_of_secret_variables(work, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "walnuts")
    monkeypatch.setenv("PWD", "/srv/job")
    matrix = matrix_of(work, f"{PAIR}models: {{m: {{use: m.py}}}}")
    run, log = run_of(matrix), "in /srv/job\nrefused: walnuts"
    run.cells[0].trials = [Trial(size=3, purpose="search", outcome="error", seconds=1, log=log)]
    assert find_secret(matrix, run) == f"line 2 of the log of {run.cells[0].id} at 3"
    assert safe_to_show(log, matrix) == "in /srv/job\n[A line that may hold a secret.]"


def test_a_source_that_is_not_text_is_still_scanned(work):
    matrix = matrix_of(work, f"{PAIR}models: {{m: {{use: m.py}}}}")
    (work.folder / "m.py").write_bytes(b"# \xff\n" + f"token = '{SECRET}'".encode())
    assert find_secret(matrix, run_of(matrix)) == "m.py:2"


@pytest.mark.parametrize("with_source", [False, True])
@pytest.mark.parametrize("name", ["remark", "name", "text", "reason"])
@pytest.mark.parametrize("value", [SECRET, [SECRET], {"a": SECRET}, {SECRET: 1}, Path(SECRET)])
def test_a_new_text_field_is_withheld_until_it_is_named(name, value, with_source):
    added = {name: (typing.Any, None), "figure": (int, 0)}
    kind = pydantic.create_model("Trial", __base__=Trial, **added)
    trial = kind(size=1, purpose="search", outcome="fit", seconds=1, figure=7, **{name: value})
    public = Exporter(with_source=with_source).export(trial)
    assert (getattr(public, name), public.figure) == (None, 7)


def test_only_the_fields_that_are_meant_to_be_private_are_left_out():
    """A text field that is added to the format has to be named, here or in the export."""
    run = load(ROOT / "results/example")
    left_out = set()
    for kind in records.Record.__subclasses__():
        if kind.__module__ == records.__name__ and kind not in (Run, Earlier):
            texts = {
                name: "text"
                for name, field in kind.model_fields.items()
                if re.search(r"\bstr\b|Literal", str(field.annotation))
            }
            texts |= {
                name: {} for name in texts.keys() & {"variables", "cuda", "params", "settings"}
            }
            public = Exporter().export(kind.model_construct(**texts))
            left_out |= {f"{kind.__name__}.{x}" for x in texts.keys() - public.model_fields_set}
    left_out |= (
        Run.model_fields.keys()
        - Exporter(with_source=True).export(run.model_copy(update={"scripts": []})).model_fields_set
    )
    assert left_out == {
        *("Environment.log", "Environment.spec_hash", "Environment.cache_key"),
        *("Cell.args", "Cell.imports", "Cell.cache_key", "Trial.log", "Culprit.subject"),
    }


@pytest.mark.parametrize(
    ("given", "names", "shown"),
    [
        ("{x: [a, b]}", ["x=a", "x=b"], ["a", "b"]),
        ("{x: [{k: a}, {k: b}]}", ['x={"k":"a"}', 'x={"k":"b"}'], [{"k": "a"}, {"k": "b"}]),
        (f"{{x: [/{MARK}/a, /{MARK}/b]}}", ["x=a", "x=b"], ["<private>/a", "<private>/b"]),
        ("{x: [HERE/d/a, HERE/d/b]}", ["x=a", "x=b"], ["<matrix>/d/a", "<matrix>/d/b"]),
        (
            f"{{x: ['s3://{MARK}/a', 's3://{MARK}/b']}}",
            ["x=a", "x=b"],
            ["<private>", "<private 2>"],
        ),
        (f"{{token: [{MARK}a, 2]}}", ["token=#1", "token=#2"], ["<private>", "<private 2>"]),
        (f"{{x: [{{/{MARK}: 1}}, 2]}}", ["x=#1", "x=#2"], ["<private>", 2]),
        (f"{{x: [{{pass: {MARK}}}, 2]}}", ["x=#1", "x=#2"], [{"pass": "<private>"}, 2]),
    ],
)
def test_listed_values_are_public_as_far_as_they_name_the_cells(work, given, names, shown):
    models = f"models: {{m: {{use: m.py, params: {given.replace('HERE', str(work.folder))}}}}}"
    matrix = matrix_of(work, f"environments: {{e: {{{HERE}}}}}\n{models}")
    public = Exporter(matrix).export(run_of(matrix))
    assert [cell.model for cell in public.cells] == [f"m[{name}]" for name in names]
    assert [value for cell in public.cells for value in cell.params.values()] == shown
    # A history exports a baseline again, and has no matrix.
    part = Earlier(started=public.started, environments=public.environments, cells=public.cells)
    assert [c.params for c in Exporter().export(part).cells] == [c.params for c in public.cells]


def test_a_setting_is_public_only_if_it_is_recognised():
    known = {"XLA": "on", "workspace": "64 MiB", "allocator": "bfc", "precision": "mixed_float16"}
    assert Exporter().export(make_cell("e", 1, 2, settings=known)).settings == known
    taken = {"workspace": f"{MARK} MiB", "allocator": SECRET}
    public = Exporter().export(make_cell("e", 1, 2, settings=taken))
    assert public.settings == dict.fromkeys(taken, "<private>")


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("lib==1.0", "lib==1.0"),
        ("lib @ git+https://github.com/a/lib@abc", "lib @ git+https://github.com/a/lib@abc"),
        (f"lib @ git+https://{SECRET}@github.com/a/lib@abc", "lib @ <private>/lib@abc"),
        (f"lib @ https://github.com/a/lib.whl?token={SECRET}/x", "lib @ <private>/lib.whl"),
        (f"lib @ https://{MARK}.test/{MARK}/lib.whl", "lib @ <private>/lib.whl"),
        ("lib @ HERE/my%20src", "lib @ file://<matrix>/my%20src"),
        ("lib @ git+HERE/src@abc", "lib @ git+file://<matrix>/src@abc"),
    ],
)
def test_a_lock_is_published_without_private_addresses_and_restored(work, line, shown):
    line = line.replace("HERE", work.folder.as_uri())
    work.write("r.txt", line)
    environments = "environments: {e: {requirements: r.txt}}"
    matrix = matrix_of(work, f"{environments}\nmodels: {{m: {{use: m.py}}}}")
    record = Environment(python="3.11", lock=f"--index-url https://{SECRET}@x.test\n{line}\n")
    public = Exporter(matrix, with_source=True).export(record)
    assert public.lock == Exporter().export(public).lock == f"{shown}\n"
    assert spec_from_record("e", public, matrix, None).lock == (line,)


def test_a_relative_path_in_a_lock_is_kept_only_inside_the_matrix_folder(work):
    matrix = matrix_of(work, f"{PAIR}models: {{m: {{use: m.py}}}}")
    public = Exporter(matrix).export(Environment(lock=f"-e ./src\n../{MARK}/lib\n"))
    assert public.lock == "-e file://<matrix>/src\nfile://<private>/lib\n"


def test_a_culprits_subject_link_and_addresses_stay_private():
    ends = {"before": f"../{MARK}/lib", "after": f"https://ci:{SECRET}@x.test/lib.whl"}
    culprit = Culprit(
        changes=[Change(kind="package", name="lib", **ends)],
        moved=[Change(kind="cuda", name="cuda_home", before=None, after=f"/{MARK}/cuda")],
        direction="regression",
        commit="abc",
        subject=MARK,
        link=f"https://github.com/{MARK}/lib/commit/abc",
    )
    public = Exporter().export(culprit)
    assert MARK not in public.model_dump_json()
    assert (public.commit, public.moved[0].after) == ("abc", "<private>/cuda")
    assert Exporter(with_source=True).export(culprit).link == culprit.link


@pytest.mark.parametrize(
    "name", ["HF_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "apikey", "GH_PAT", "secretKey"]
)
def test_secret_names(name):
    assert looks_secret(name)


@pytest.mark.parametrize(
    "name", ["TOKENIZERS_PARALLELISM", "max_tokens", "PATH", "keypoints", "pad_token", "label_key"]
)
def test_plain_names(name):
    assert not looks_secret(name)

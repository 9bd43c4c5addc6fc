"""The issue text and the snippet, from runs that are put together here."""

import ast
import code
import re
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

import pytest

from maxbatch.frameworks import tf_keras
from maxbatch.profile.growth import LAYERS_OUTPUTS
from maxbatch.report import issue
from maxbatch.report.findings import Findings
from maxbatch.results import format as records
from maxbatch.results.format import Change, Culprit, Environment, Growth, Need, Nightly, Part
from maxbatch.scripts.assemble import ScriptSide
from maxbatch.scripts.inline import inline
from maxbatch.scripts.snippet import Case, write_snippet
from maxbatch.worker.keras_calls import KerasCalls
from maxbatch.worker.protocol import Request
from support import MIB, ROOT, make_cell

STACKS = {"tensorflow-cpu": ("2.15.1", "2.22.1"), "keras": ("2.15.0", "3.16.0")}
DIRECT_CALL = (ROOT / "models/direct_call.py").read_text()


def outputs(count):
    one = {"fixed_bytes": 0, "bytes_per_sample": 1, "kind": "conv2d", "role": "activations"}
    return [Part(**one, tensors=count, layers=count)]


def side(name, fixed, per_sample, **fields):
    line = {"fixed_bytes": fixed * MIB, "bytes_per_sample": per_sample * MIB}
    need = Need(**line, source="allocations", processes=[line])
    largest = int(need.edge(512 * MIB))
    trial = records.Trial(size=1, purpose="search", outcome="fit", seconds=1, peak_bytes=MIB)
    fields = {"budget_bytes": 512 * MIB, "need": need, "trials": [trial], **fields}
    return make_cell(name, largest, largest + 1, **fields)


def make_run(needs=((98, 1.83), (98, 22.3)), stacks=STACKS, step="Functional.__call__", **fields):
    """A loss in which the layers' outputs are held longer, unless `growth` says otherwise."""
    use = records.MemoryUse(size=1, at_peak=outputs(186), in_step=outputs(190), curves=[])
    settings = {"step": step} if step else {}
    old, new = (side(n, *needs[i], use=use, settings=settings) for i, n in enumerate("ab"))
    rise = round(new.need.at(new.max) - old.need.at(new.max))
    growth = {"name": LAYERS_OUTPUTS, "op": "", "role": "activations", "how": "held_longer"}
    growth |= {"before_bytes": 0, "after_bytes": rise, "layers": 9, "more_tensors": 9}
    comparison = records.Comparison(
        before={"run": "r", "cell": old.id},
        after={"run": "r", "cell": new.id},
        metric="max",
        verdict="regression",
        change=new.max / old.max - 1,
        witness=new.max + 1,
        need_change=rise / old.need.at(new.max),
        need_size=new.max,
        growth=[Growth(**growth | fields.pop("growth", {}))],
    )
    environments = {
        name: Environment(
            python="3.11.7",
            framework=next((each for each in ("torch", "jax") if each in stacks), "tensorflow"),
            packages={package: versions[i] for package, versions in stacks.items()},
        )
        for i, name in enumerate("ab")
    }
    return records.Run(
        **dict.fromkeys(["id", "maxbatch", "matrix", "matrix_id", "baseline"], "r"),
        started=datetime.now(UTC),
        threshold=0.05,
        machine={"processor": "p", "cores": 1, "memory_bytes": 1, "system": "Debian 12"},
        environments=environments,
        cells=[old, new],
        comparisons=[comparison],
        **fields,
    )


def blamed(name="keras", before="2.15.0", after="3.0.0", kind="package", **fields):
    change = Change(kind=kind, name=name, before=before, after=after)
    return [Culprit(changes=[change], direction="regression", model="m", **fields)]


def text_of(run):
    return issue.render(run, Findings(run))


def title_of(run):
    return text_of(run).splitlines()[0].removeprefix("# ").replace("\\", "")


def links(text):
    found = map(urlsplit, re.findall(r"\((https://github[^)]+)\)", text))
    return {link.path: parse_qs(link.query) for link in found}


NORM = {"name": "bn_3", "kind": "batch_normalization", "how": "new"}
UPGRADE = "from TensorFlow 2.15.1, Keras 2.15.0 to TensorFlow 2.22.1, Keras 3.16.0"
KEPT = "BatchNormalization keeps an extra activation"
HELD = "Calling a Functional model keeps every layer's output: 12x the memory per sample"


@pytest.mark.parametrize(
    ("fields", "title"),
    [
        ({}, f"{HELD} since Keras 3"),
        ({"growth": {"name": "conv2d", "kind": "conv2d"}}, f"{HELD} since Keras 3"),
        ({"culprits": []}, f"{HELD} {UPGRADE}"),
        ({"culprits": blamed(share=0.5)}, f"{HELD} {UPGRADE}"),
        (
            {"culprits": blamed(after="3.1.0", skipped=["3.0.0"])},
            f"{HELD} from Keras 2.15.0 to Keras 3.1.0",
        ),
        ({"culprits": blamed("X", None, "1", "variable")}, f"{HELD} with $X unset -> 1"),
        (
            {"step": ""},
            "A step keeps every layer's output: 12x the memory per sample since Keras 3",
        ),
        (
            {"needs": ((10, 11), (10, 12.65)), "step": "Model.fit", "growth": NORM},
            f"{KEPT} in Model.fit(): 15% more memory per sample since Keras 3",
        ),
        (
            {"needs": ((100, 10), (300, 10)), "step": "Model.fit", "growth": {"after_bytes": MIB}},
            "Model.fit() takes 65% more memory at batch 21 since Keras 3",
        ),
    ],
)
def test_a_title_claims_only_what_was_shown(fields, title):
    assert title_of(make_run(**{"culprits": blamed(), **fields})) == title


def test_a_title_has_a_form_for_each_kind_of_loss():
    run = make_run(culprits=blamed(after="3.12.1"), step="Model.predict")
    (old, new), (comparison,) = run.cells, run.comparisons
    new.use = new.use.model_copy(update={"at_peak": outputs(100)})
    assert title_of(run).startswith("Model.predict() keeps layers' outputs longer: 12x")
    new.need, comparison.need_change = old.need, 0
    fall = "runs out of memory sooner: the largest batch fell from 226 to 18"
    assert title_of(run) == f"Model.predict() {fall} since Keras 3.12.1"
    old.leak = records.Leak(size=4, verdict="none")
    new.leak = records.Leak(size=4, verdict="leak", bytes_per_step=4096)
    comparison.metric, comparison.growth = "leak", []
    assert title_of(run) == "Model.predict() leaks 4 KiB a step since Keras 3.12.1"
    new.leak = records.Leak(size=4, verdict="garbage", piled_bytes=34 * MIB)
    assert title_of(run) == "Model.predict() piles up 34 MiB of garbage since Keras 3.12.1"
    old.time, new.time = (records.Timing(size=4, median=each) for each in (1, 2.5))
    comparison.metric, comparison.change, comparison.reason = "time", 1.5, "Stored."
    assert title_of(run) == "Model.predict() takes 2.5x the time since Keras 3.12.1"


@pytest.mark.parametrize(
    ("name", "repository", "fields"),
    [
        ("keras-nightly", "keras-team/keras", []),
        ("tensorflow", "tensorflow/tensorflow", ["Current behavior?", "Standalone code"]),
        ("jaxlib", "jax-ml/jax", ["Description", "System info"]),
        ("torch", "pytorch/pytorch", ["Describe the bug", "Versions"]),
    ],
)
def test_the_form_is_that_of_the_culprits_tracker(name, repository, fields):
    run = make_run(culprits=blamed(name))
    text = text_of(run)
    found = links(text)
    assert list(found) == [f"/{repository}/issues", f"/{repository}/issues/new"]
    search, form = found.values()
    assert (search["q"], form["title"]) == (["is:issue memory functional call"], [title_of(run)])
    assert form.get("tfversion") == (["2.22.1"] if name == "tensorflow" else None)
    headings = re.findall(r"^### (.+)", text, re.M)
    assert [each[: len(start)] for each, start in zip(headings, fields, strict=True)] == fields
    assert "github.com" not in text.partition("## To paste")[2]
    assert not re.search(r"(?i)\b(witness|cell|bracket|meter)", text)


@pytest.mark.parametrize(
    ("culprits", "words"),
    [
        (blamed("commit", kind="code"), "in your own repository"),
        (blamed("X", kind="variable"), "a setting of yours"),
        (blamed("nvidia-cudnn-cu12"), "NVIDIA's"),
        (blamed("tf-keras"), "The cause is tf-keras"),
    ],
)
def test_another_cause_is_sent_to_no_framework(culprits, words):
    text = text_of(make_run(culprits=culprits))
    assert (words in text, links(text)) == (True, {})


def test_without_a_bisection_a_cause_is_named_only_where_nothing_else_changed():
    assert "not known yet. Give this run's folder to 'maxbatch investigate'" in text_of(make_run())
    assert "the bisection found no cause" in text_of(make_run(task="investigate 1"))
    run = make_run(stacks={"torch": ("2.8.0", "2.9.0")})
    assert "This is for PyTorch" in text_of(run)
    run.cells[1].model_hash = "edited"
    assert "is not known yet" in text_of(run)


@pytest.mark.parametrize(
    ("verdict", "words", "answer"),
    [("regression", "still has it", "Yes"), ("unchanged", "no longer has it", "No")],
)
def test_a_nightly_answers_whether_it_was_tried_or_swept(verdict, words, answer):
    run, build = make_run(culprits=blamed("tensorflow")), {"tf-nightly-cpu": "2.23.0.dev20261230"}
    assert "No nightly build was tried" in text_of(run)
    run.environments["c"] = Environment(packages=build)
    run.cells.append(side("c", 98, 2))
    later = {
        "after": records.CellReference(run="r", cell="m@c"),
        "verdict": records.Verdict(verdict),
    }
    run.comparisons.append(run.comparisons[0].model_copy(update=later | {"change": -0.1}))
    assert f"The nightly (tf-nightly-cpu 2.23.0.dev20261230) {words}." in text_of(run)
    assert f"TensorFlow Nightly? | {answer} |" in text_of(run)
    run.nightly = Nightly(packages={"keras-nightly": "3.17"}, has_fault=verdict == "regression")
    assert f"The newest nightly (keras-nightly 3.17) {words}." in text_of(run)


def test_the_largest_culprit_chooses_the_tracker_and_the_workarounds_are_given():
    run = make_run(culprits=blamed("tensorflow", share=0.2) + blamed(share=0.8))
    run.recovery = records.Recovery(cell="m@b", target=200)
    alike = {"how": "export A=1", "numbers": "same", "summary": "", "cell": "m@b"}
    run.remedies = [
        records.Remedy(name=name, max=size, recovers=size >= 200, **alike)
        for name, size in (("graph", 219), ("bf16", 30))
    ]
    text = text_of(run)
    assert "This is for Keras" in text
    assert ("graph (219)." in text, "\nexport A=1\n" in text, "bf16" in text) == (True, True, False)


def test_long_and_odd_names_stay_text_and_within_githubs_limits():
    odd = "<b>@me [a](b) 😀 | " * 200
    stacks = STACKS | {f"{i}{odd}": ("1", "2") for i in range(300)}
    run = make_run(stacks=stacks, culprits=blamed("tensorflow", after=odd), growth={"kind": odd})
    run.machine.system = odd
    text = text_of(run)
    assert len(text) < issue.MOST_CHARACTERS
    assert "Measured by maxbatch" in text
    assert 0 < max(map(len, re.findall(r"https://github\S+", text))) < 8000
    assert not re.search(r"(?<!\\)<b>|@me|(?<!\\)\[a\]", text)


def snippet_of(source, run=None, variables=({}, {}), requests=({}, {}), framework="tensorflow"):
    run = run or make_run()
    sides = {
        label: ScriptSide(
            run.environment_of(cell),
            Request(cell.device, framework, **request),
            {"KERAS_BACKEND": framework, "OMP_NUM_THREADS": "1", **given},
            None,
            [],
        )
        for label, cell, given, request in zip(
            ("before", "after"), run.cells, variables, requests, strict=True
        )
    }
    case = Case(run.comparisons[0], *run.cells, run.threshold)
    written = write_snippet(case, dict.fromkeys(sides, source), sides)
    return written and written.snippet


def test_a_short_model_becomes_about_ten_lines():
    legacy = {"params": {"size": 96}, "preludes": (tf_keras.PRELUDE,)}
    given = tf_keras.VARIABLES, {}
    snippet = snippet_of(DIRECT_CALL, variables=given, requests=(legacy, {"params": {"size": 96}}))
    assert snippet.text.splitlines() == [
        "import os",
        "os.environ['TF_CPU_ALLOCATOR_USE_BFC'] = 'true'",
        "import numpy as np",
        "from tensorflow import keras",
        "import tensorflow as tf",
        "",
        "batch = 16",
        "model = keras.applications.ResNet50V2(weights=None, input_shape=(96, 96, 3))",
        "images = np.random.RandomState(0).rand(batch, 96, 96, 3).astype('float32')",
        "for _ in range(3):",
        "    model(images)",
        "",
        "print('peak:', tf.config.experimental.get_memory_info('CPU:0')['peak'] // 2**20, 'MiB')",
    ]
    assert snippet.setup["before"].endswith("\nTF_USE_LEGACY_KERAS=1 before/bin/python snippet.py")


@pytest.mark.parametrize("framework", ["tensorflow", "torch", "jax"])
@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_every_kind_of_snippet_can_be_pasted_at_pythons_prompt(framework, device):
    run, switches = make_run(), {"switches": {"xla": "on", "precision": "mixed_float16"}}
    for cell in run.cells:
        cell.device = device
        cell.meter = "allocator" if device == "gpu" or framework == "tensorflow" else "process"
    source = (ROOT / "models/conv_classifier.py").read_text()
    text = snippet_of(source, run, requests=[switches] * 2, framework=framework).text
    assert "jit_compile=True" in text
    assert "set_global_policy('mixed_float16')" in text
    assert ("os.environ['KERAS_BACKEND']" in text) == (framework != "tensorflow")
    ast.parse(text, feature_version=(3, 6))
    prompt = code.InteractiveConsole()
    prompt.showsyntaxerror = lambda *_, **__: pytest.fail(text)
    prompt.runcode = lambda compiled: None
    assert not [prompt.push(line) for line in text.splitlines()][-1]


@pytest.mark.parametrize(
    "source",
    [
        "build = lambda batch: list",
        "def build(batch, **more): return list",
        "def build(batch):\n  if batch:\n    return list\n  return dict",
        "def f(): return max(1, 2)\ndef build(batch):\n  max = 3\n  return f",
        "x = []\ndef f(): return x\ndef build(batch):\n  x = 3\n  return lambda: (x, f())",
        "def build(batch): return lambda: open(__file__)",
        "import os\nos.environ['CUDA_VISIBLE_DEVICES'] = '1'\ndef build(batch): return list",
        (ROOT / "models/fpn.py").read_text(),
    ],
    ids=range(8),
)
def test_there_is_no_snippet_where_it_would_differ_or_be_long(source):
    assert snippet_of("def build(batch): return list")
    assert snippet_of(source) is None


@pytest.mark.parametrize(
    "source",
    [
        "def build(batch, n, kind='a'):\n  n += batch\n  return lambda: (n, kind)",
        "def build(batch, n):\n  f = lambda n: n * 2\n  return lambda: f(batch) + n",
        "def build(batch, *, n):\n  def f():\n    nonlocal n\n    n += 1\n    return n\n  return f",
        "A = []\nA.append(1)\ndef build(batch, n, s=[2]):\n  return lambda: s.append(n) or s + A",
        "import functools, re\ndef build(batch, n):\n  return functools.partial(pow, -n, batch)",
        "def build(batch, n):\n  if n != 3:\n    return list\n  return lambda: 0 if n == 1 else n",
    ],
)
def test_inlined_code_computes_what_build_does(source):
    params, original, names = {"batch": 2, "n": 3}, {}, {}
    exec(source, original)
    step, model = original["build"](**params), inline(source, params, "batch", {})
    exec("\n".join(map(ast.unparse, [*model.imports, *model.module, *model.body])), names)
    assert [repr(eval(ast.unparse(model.step), names)) for _ in "12"] == [
        repr(step()) for _ in "12"
    ]


def test_a_snippet_counts_only_where_it_shows_half_of_the_rise():
    run = make_run()
    case = Case(run.comparisons[0], *run.cells, 0.05)
    assert case.is_shown_by("peak: 130 MiB", "peak: 460 MiB")
    assert not case.is_shown_by("peak: 130 MiB", "peak: 200 MiB")
    assert not case.is_shown_by("peak: 130 MiB", "RESULT: out of memory: MemoryError")
    run.cells[1].max = 4000
    assert case.size == 64  # the most that stays under 2 GiB
    run.cells[1].need = run.cells[0].need
    assert case.size is None


def test_only_the_outermost_call_of_the_steps_is_named():
    class Model:
        def __call__(self):
            pass

        def fit(self):
            self()

    keras, calls = type("keras", (), {"Model": Model}), KerasCalls()
    calls.follow(keras)
    model = type("Functional", (Model,), {})()
    model.fit()
    calls.before_step()
    assert calls.settings() == {}
    model()
    assert calls.settings() == {"step": "Functional.__call__"}
    model.fit()
    assert calls.settings() == {"step": "Model.fit"}

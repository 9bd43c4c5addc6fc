"""The report, in a real browser."""

import json
import os
import shutil

import jsonschema
import pytest
from playwright.sync_api import sync_playwright

from maxbatch.results.format import json_schema
from maxbatch.results.store import load
from support import HERE, PAGES, ROOT

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_context(offline=True, viewport={"width": 380, "height": 800}).new_page()
        noise = []
        page.on("console", lambda message: noise.append(message.text))
        page.on("request", lambda r: r.is_navigation_request() or noise.append(r.url))
        yield page
        browser.close()
    assert noise == []


def test_the_page_tells_the_finding_and_keeps_text_as_text(work, page):
    work.write("m.py", PAGES)
    work.write("bad.py", f"def build(batch):\n    raise ValueError('</pre>{MARKUP}')")
    work.write(
        "m.yaml",
        f"""
        device: cpu
        memory: 64MiB
        environments:
          <b>old: {{{HERE}, env: {{MIB_PER_SAMPLE: 6}}}}
          "{MARKUP}": {{{HERE}, env: {{MIB_PER_SAMPLE: 12}}}}
        models:
          "{{{{ 7*7 }}}}": {{use: m.py}}
          bad: {{use: bad.py, limit: 1}}
        """,
    )
    work.sweep("--with-source", code=3)
    page.goto((work.folder / "out/report.html").as_uri())
    headline = f"The largest batch of {{{{ 7*7 }}}} fell from 10 in <b>old to 5 in {MARKUP}"
    assert page.inner_text("h1").startswith(headline)
    assert page.locator("img, script, b").count() == 0
    assert "Measured on a CPU" in page.inner_text("header")
    assert "regression -50%" in page.inner_text(".grid")
    assert "ValueError at bad.py:2" in page.inner_text(".grid")
    assert f"ValueError: </pre>{MARKUP}" in page.text_content("main")
    bars = [bar.bounding_box()["width"] for bar in page.locator("svg .bar rect").all()]
    assert len(bars) == 2
    assert max(bars) / min(bars) == pytest.approx(2, rel=0.05)
    assert page.locator("svg .budget path").count() == 1
    trials = sum(len(cell["trials"]) for cell in work.results()["cells"])
    assert page.locator(".trials tbody tr").count() == trials
    assert "$MIB_PER_SAMPLE" in page.inner_text(".differences")
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("format-1.json", "The largest batch of direct_call fell"),
        ("format-1-leak-and-time.json", "samples a second"),
    ],
)
def test_a_stored_run_opens_whole(work, name, words):
    stored = ROOT / "tests/stored" / name
    work.run("report", stored, "--out", "out")
    assert words in work.report()
    jsonschema.validate(json.loads(stored.read_bytes()), json.loads(json_schema()))
    assert contains(load(stored).model_dump(mode="json"), json.loads(stored.read_bytes()))


def test_the_published_schema_is_current_and_holds_the_example():
    assert (ROOT / "docs/results.schema.json").read_text() == json_schema(), "run nox -s schema"
    example = json.loads((ROOT / "results/example/results.json").read_bytes())
    jsonschema.validate(example, json.loads(json_schema()))
    example["cells"][0]["status"] = "fine"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(example, json.loads(json_schema()))


def test_the_example_offers_its_script_with_javascript_off(work, page):
    work.run("report", ROOT / "results/example", "--out", "out")
    assert len(work.report().encode()) < 10**6
    plain = page.context.browser.new_context(offline=True, java_script_enabled=False).new_page()
    for each in (page, plain):
        each.goto((work.folder / "out/report.html").as_uri())
    with plain.expect_download() as saving:
        plain.locator("a.save").first.click()
    saved = saving.value.path().read_bytes()
    assert saved == (work.folder / "out" / saving.value.suggested_filename).read_bytes()
    assert "the layers' outputs are held longer" in page.inner_text("#finding-1")
    assert page.locator(".map .used").count() > 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_script_goes_with_its_regression_and_a_users_own_file_stays(work):
    work.write("m.py", PAGES)
    top = "device: cpu\nmemory: 50MiB\nmodels: {m: {use: m.py}}"
    matrix = f"{top}\nenvironments: {{a: {{{HERE}}}, b: {{{HERE}, env: {{MIB_PER_SAMPLE: %s}}}}}}"
    work.write("m.yaml", matrix % 12)
    assert work.sweep("--with-source").verdicts() == {"m@b": "regression"}
    assert len(list(work.folder.glob("out/repro-*.py"))) == 1
    own = work.write("out/repro-m-123abc.py", "print('mine')")
    work.write("m.yaml", matrix % 4)
    assert work.sweep("--with-source").verdicts() == {"m@b": "unchanged"}
    assert list(work.folder.glob("out/repro-*.py")) == [own]


def contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], part[key]) for key in part)
    if isinstance(part, list):
        return all(contains(*pair) for pair in zip(whole, part, strict=True))
    return whole == part

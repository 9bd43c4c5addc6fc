"""The report, in a real browser."""

import json
import os
import re
import shutil
from collections import Counter

import jsonschema
import pytest
from playwright.sync_api import sync_playwright

from large_runs import a_year, changed, fifty_cells, investigation, stored
from maxbatch.report import html
from maxbatch.report.files import narrow, write_report
from maxbatch.report.findings import Findings
from maxbatch.results.format import Gpu, json_schema
from maxbatch.results.store import load
from support import HERE, PAGES, ROOT

MARKUP = "<img src=x onerror=alert(1)>"
PHONE, LAPTOP = {"width": 360, "height": 640}, {"width": 1280, "height": 720}
FIRST_SCREENS = {
    "one": "The largest batch of direct_call fell from 175 to 17 with keras 2.15.0 → 3.0.0.",
    "fifty": "3 of 10 models got worse in tf2.20, tf2.21 and tf2.22.",
    "year": "3 of 10 models got worse in latest.",
}
PAPER = "getComputedStyle(document.body).backgroundColor"
BROKEN_LINKS = """[...document.querySelectorAll('a[href^="#"]')].map(link => link.hash)
    .filter(hash => document.querySelectorAll(hash).length != 1)"""
LEAST_CONTRAST = """() => {
    const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(v => v / 255)
        .map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4)
        .reduce((sum, v, n) => sum + v * [0.2126, 0.7152, 0.0722][n], 0.05);
    const behind = node => {
        const colour = getComputedStyle(node).backgroundColor;
        return colour == 'rgba(0, 0, 0, 0)' ? behind(node.parentElement) : colour;
    };
    const hasText = node => [...node.childNodes].some(c => c.nodeType == 3 && c.data.trim());
    return Math.min(...[...document.body.querySelectorAll('*')].filter(hasText).map(node => {
        const ink = getComputedStyle(node)[node.tagName == 'text' ? 'fill' : 'color'];
        const ratio = light(ink) / light(behind(node));
        return Math.max(ratio, 1 / ratio);
    }));
}"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_context(offline=True).new_page()


@pytest.fixture
def page(tab):
    """On a phone. It may ask for nothing, and the browser may have nothing to say of it."""
    noise = []
    listeners = {
        "console": lambda message: noise.append(message.text),
        "request": lambda r: r.is_navigation_request() or noise.append(r.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size(PHONE)
    tab.emulate_media(media="screen", color_scheme="light")
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert noise == []


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    runs = {"one": investigation(), "fifty": fifty_cells(), "year": a_year()}
    written = {name: write_report(run, tmp_path_factory.mktemp(name)) for name, run in runs.items()}
    return {name: file.as_uri() for name, file in written.items()}


def show(page, run):
    page.goto("about:blank")
    page.set_content(html.render(run, Findings(run)))


def width(page):
    return page.evaluate("document.documentElement.scrollWidth")


def bottom(page, selector):
    box = page.locator(selector).first.bounding_box()
    return box["y"] + box["height"]


def lengths(page, selector):
    return [each.bounding_box()["width"] for each in page.locator(selector).all()]


@pytest.mark.parametrize("name", FIRST_SCREENS)
def test_a_page_answers_at_once_and_is_legible_wide_and_narrow_light_and_dark(page, pages, name):
    page.goto(pages[name])
    for screen in (PHONE, LAPTOP):
        page.set_viewport_size(screen)
        assert page.inner_text(".answer").startswith("✕ Not safe\nMeasured on a CPU")
        assert page.inner_text("h1") == FIRST_SCREENS[name]
        assert bottom(page, "header >> text=outputs are held longer") < screen["height"]
        assert width(page) <= screen["width"]
    assert not page.locator(".trials").first.is_visible()
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert not re.search(r"(?i)\b(witness|cell|bracket|meter)", page.inner_text("body"))
    assert page.evaluate(BROKEN_LINKS) == []
    papers = set()
    for screen, scheme in ((LAPTOP, "light"), (PHONE, "dark")):
        page.set_viewport_size(screen)
        page.emulate_media(color_scheme=scheme)
        assert width(page) <= screen["width"]
        assert page.evaluate(LEAST_CONTRAST) >= 4.5  # WCAG's level AA
        papers.add(page.evaluate(PAPER))
    assert len(papers) == 2


@pytest.mark.parametrize("name", FIRST_SCREENS)
def test_paper_is_white_and_has_the_method_but_not_each_trial(page, pages, name):
    page.goto(pages[name])
    page.set_viewport_size({"width": 700, "height": 1000})  # A4, less its margins
    page.emulate_media(media="print", color_scheme="dark")
    assert (page.evaluate(PAPER), width(page)) == ("rgb(255, 255, 255)", 700)
    printed = page.inner_text("body")
    assert "One size in a new process" in printed
    assert "are not printed" in printed
    assert "purpose" not in printed
    assert 2 <= len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 12


def test_an_investigation_is_one_story_in_order(page, pages):
    run = investigation()
    page.goto(pages["one"])
    assert page.locator(".story h3").all_inner_texts() == [
        "What was lost",
        "What takes the memory",
        "The change that did it",
        "How to get it back",
        "How to reproduce it",
    ]
    story = page.inner_text(".story")
    assert "batch 96 fitted 3 times in 3" in story
    assert "keras 2.15.0 → 3.0.0 caused" in story
    assert all(remedy.name in story for remedy in run.remedies)
    assert run.remedies[0].how.splitlines()[-1] in story
    assert "no nightly build of keras" in page.inner_text("header")
    (script,) = run.scripts
    assert page.inner_text(".snippet") == script.snippet.text
    assert all(printed.strip() in story for printed in script.snippet.printed.values())
    assert bottom(page, ".snippet") < bottom(page, ".save") < bottom(page, "#details h2")
    assert page.locator(".grid").count() == 0
    before, after = lengths(page, ".stack .grown")
    top = run.comparisons[0].growth[0]
    assert after / before == pytest.approx(top.after_bytes / top.before_bytes, rel=0.05)


def test_the_parts_of_an_investigation_stand_alone(page):
    run = investigation()
    show(page, changed(run, task="recover 1", culprits=[], timelines=[], nightly=None))
    assert page.inner_text(".answer strong") == "✓ Remedy found"
    assert page.inner_text("h2 >> nth=0") == "How to get it back"
    assert page.locator(".remedy").count() == 1 + len(run.remedies)
    stopped = {"finished": False, "comparisons": [], "recovery": None, "remedies": []}
    show(page, changed(run, task="bisect 1", **stopped))
    assert page.inner_text(".answer strong") == "? No verdict"
    assert "keras 2.15.0 → 3.0.0 caused" in page.inner_text("main")
    assert page.locator(".timeline:visible").count() == 1
    note = "The bisection could not go on."
    show(page, changed(run, finished=False, culprits=[], timelines=[], notes=[note]))
    assert page.inner_text("h1").endswith("from 175 to 17 in tf2.22.")
    assert note in page.inner_text("header")
    assert "Not narrowed down" in page.inner_text(".story")
    assert page.locator(".story .remedy").count() == 1 + len(run.remedies)


def test_fifty_cells_are_two_stories_and_one_table_that_needs_no_colour(page, pages):
    page.set_viewport_size(LAPTOP)
    page.goto(pages["fifty"])
    assert page.locator(".story").count() == 2
    assert page.locator(".grid td").count() == 50
    assert page.locator(".grid").bounding_box()["height"] < LAPTOP["height"]
    words = Counter(page.locator(".grid .verdict").all_inner_texts())
    assert words == {"✕ worse": 9, "≈ same": 29, "? undecided": 1, "? not comparable": 1}
    assert "No verdict on the largest batch of autoencoder[width=96]" in page.inner_text("header")
    assert "autoencoder[width=112] in tf2.22 has no result" in page.inner_text("header")
    page.click(".grid a[href='#finding-9']")
    assert "maxbatch investigate RUN --finding 9" in page.inner_text("#finding-9")
    page.click(".grid .size >> nth=0")
    assert page.locator("text=Batch 175 fits").first.is_visible()


def test_a_year_shows_each_course_and_only_the_nights_that_changed(page, pages):
    page.goto(pages["year"])
    assert page.locator(".grid .spark").count() == page.locator(".grid td").count() == 30
    nights = page.locator(".night h3").all_inner_texts()
    assert nights == ["2027-01-02 latest", "2026-10-30 nightly", "2026-05-03 nightly"]
    assert "Changed that night: keras 2.15.0 → 3.16.0" in page.inner_text("#finding-1")
    assert "known since 2026-10-30" in page.inner_text("header")
    assert page.locator(".story .pair:visible").count() == 2  # what is known is folded


def test_the_report_of_one_finding_names_it_as_the_whole_run_would(page):
    show(page, narrow(stored("sweep"), "3"))
    assert "maxbatch investigate RUN --finding fpn@tf2.22" in page.inner_text("header")


def test_a_simulated_card_is_labelled_at_the_top(page):
    run = stored("sweep")
    run.machine.gpu = Gpu(name="Simulated T4", memory_bytes=2**34, capability="7.5", driver="1")
    for cell in run.cells:
        cell.device, cell.device_name = "gpu", run.machine.gpu.name
    show(page, run)
    assert page.inner_text(".answer span") == (
        "Measured on the Simulated T4: no forecast for a real card"
    )


def test_a_leak_on_both_sides_is_no_finding_and_is_still_shown(page):
    run = stored("format-1-leak-and-time")
    show(page, run)
    assert page.inner_text(".answer strong") == "✓ Safe"
    for cell in run.cells:
        cell.leak.verdict, cell.leak.bytes_per_step = "leak", 2**20
    show(page, run)
    assert page.inner_text(".answer strong") == "? Not known to be safe"
    assert page.inner_text("header").count("leaks 1 MiB a step") == 2
    assert page.locator("#piles .plot:visible").count() == 2


def test_scripts_past_the_limit_come_from_the_pages_data(tmp_path, monkeypatch):
    monkeypatch.setattr(html, "MOST_DOWNLOADS", 1)
    run = stored("sweep")
    text = (file := write_report(run, tmp_path)).read_text()
    assert (text.count('class="save"'), text.count(".py beside this page")) == (1, 2)
    assert load(file).scripts == run.scripts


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
    headline = f"The largest batch of {{{{ 7*7 }}}} fell from 10 to 5 in {MARKUP}."
    assert page.inner_text("h1") == headline
    assert "In <b>old, batch " in page.inner_text("#finding-1")
    assert page.locator("img, script, b").count() == 0
    assert "Measured on a CPU" in page.inner_text("header")
    assert "✕ worse -50%" in page.inner_text(".grid")
    assert "ValueError at bad.py:2" in page.inner_text(".grid")
    assert f"ValueError: </pre>{MARKUP}" in page.text_content("main")
    bars = lengths(page, ".pair .bar")
    assert len(bars) == 2
    assert max(bars) / min(bars) == pytest.approx(2, rel=0.05)
    assert page.locator("#details .plot > svg path.budget").count() == 1
    trials = sum(len(cell["trials"]) for cell in work.results()["cells"])
    assert page.locator(".trials tbody tr").count() == trials
    assert "$MIB_PER_SAMPLE" in page.text_content(".differences")
    assert width(page) <= PHONE["width"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("format-1.json", "direct_call: largest batch 175\xa0→\xa017"),
        ("format-1-leak-and-time.json", "samples a second"),
    ],
)
def test_a_stored_run_opens_whole(work, name, words):
    file = ROOT / "tests/stored" / name
    work.run("report", file, "--out", "out")
    assert words in work.report()
    jsonschema.validate(json.loads(file.read_bytes()), json.loads(json_schema()))
    assert contains(load(file).model_dump(mode="json"), json.loads(file.read_bytes()))


def test_the_published_schema_is_current_and_holds_the_example():
    assert (ROOT / "docs/results.schema.json").read_text() == json_schema(), "run nox -s schema"
    example = json.loads((ROOT / "results/example/results.json").read_bytes())
    jsonschema.validate(example, json.loads(json_schema()))
    example["cells"][0]["status"] = "fine"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(example, json.loads(json_schema()))


def test_the_example_offers_its_script_with_javascript_off(work, page):
    said = work.run("report", ROOT / "results/example", "--out", "out")
    assert "keras 2.15.0 -> 3.0.0 caused" in said
    assert "unfinished" not in said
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
    plain.context.close()
    assert width(page) <= PHONE["width"]


@pytest.mark.slow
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

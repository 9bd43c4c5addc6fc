"""Remedies, tried on tiny real wheels. tests/long/test_remedies.py has the frameworks'."""

import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maxbatch.remedy.catalogue import CATALOGUE, applicable
from maxbatch.remedy.options import options_of
from maxbatch.report.remedies import split
from maxbatch.results.format import Environment
from support import HERE, PAGES, make_cell
from test_bisect import matrix, publish


def recover(work, *arguments, code=0):
    work.output = work.run(
        "recover", "m.yaml", "--model", "m", "--out", "out", *arguments, code=code
    )
    return work.results() if code != 2 else None


@pytest.mark.slow
def test_it_finds_both_releases_and_resumes(work, index):
    publish(index, [5, 10, "MIB = 3.5"])
    publish(index, ["", ""], "aside")
    old, new = (f"{{packages: {{lib: {each}, aside: {each}}}}}" for each in ("1.0.0", "1.1.0"))
    matrix(work, f"{{old: {old}, new: {new}}}")
    work.run("sweep", "m.yaml", "--out", "swept")
    command = "recover", "m.yaml", "--model", "m", "--env", "swept:new", "--out", "out"
    said, results = work.run(*command), work.results()
    assert results["recovery"]["target"] == work.results("swept").cell("m@old")["max"] == 9
    rows = [(x["name"], x["max"], x["recovers"], x["how"]) for x in results["remedies"]]
    assert rows == [
        ("lib 1.2.0", 13, True, "# In the shell:\npip install --no-deps lib==1.2.0"),
        ("lib 1.0.0", 9, True, "# In the shell:\npip install --no-deps lib==1.0.0"),
    ]
    best = results["remedies"][0]
    assert (best["change"], best["step_change"] < 0) == (13 / 4 - 1, True)
    assert "2 ways to get batch 9 of m in new, which now fits 4" in said
    assert "pip install --no-deps lib==1.2.0" in work.report()
    trials = (work.folder / "log").read_text()
    work.run(*command)
    assert (work.folder / "log").read_text() == trials
    assert work.results()["remedies"] == results["remedies"]


def test_when_nothing_helps_it_gives_the_accumulation(work):
    work.write("m.py", PAGES)
    top = "device: cpu\nmemory: 42MiB"
    work.write("m.yaml", f"{top}\nenvironments: {{e: {{{HERE}}}}}\nmodels: {{m: {{use: m.py}}}}")
    recover(work, "--env", "e", code=2)
    assert "Give --target" in work.output
    assert recover(work, "--env", "e", "--target", "32")["remedies"] == []
    assert "Nothing that was tried reaches batch 32 of m in e, which fits 10." in work.output
    assert "Accumulate the gradients of 4 batches of 8" in work.output
    recover(work, "--env", "e", "--target", "10")
    assert "There is nothing to recover" in work.output


@given(st.integers(2, 5000), st.integers(1, 5000))
def test_an_accumulation_fits_and_reaches_the_target(target, most):
    steps, size = split(target, most)
    assert size <= most
    assert target <= steps * size < target + steps


def test_every_entry_is_sound_and_can_be_shown_to_take_effect():
    for entry in CATALOGUE:
        for option in options_of(entry, "tensorflow"):
            assert entry.packages or option.how(())
            for prelude in option.preludes:
                ast.parse(f"{prelude.code}\n{prelude.check}", feature_version=(3, 6))
                assert option.shows, entry.name


def test_only_what_can_apply_is_tried():
    def names(device, packages, framework, facts=(), **fields):
        record = Environment(packages=packages, framework=framework, facts=dict(facts))
        cell = make_cell("e", 4, 5, device=device, **fields)
        return {entry.name for entry in applicable(cell, record, set(packages))} - {"release"}

    settings = {"XLA": "off", "precision": "float32"}
    on_a_cpu = names("cpu", {"keras": "2.15.0"}, "tensorflow", {"oneDNN": "on"}, settings=settings)
    assert on_a_cpu == {"graph", "mixed precision", "oneDNN off"}
    settings = {"XLA": "on", "autotuning": "on", "allocator": "bfc"}
    compiled = names("gpu", {"keras": "3.8.0"}, "tensorflow", settings=settings)
    assert compiled == {"tf-keras", "graph", "XLA off", "autotuning off", "CUDA's allocator"}
    command = names("gpu", {"torch": "2.9.1"}, "torch", command=["x"])
    assert command == {"workspace limit", "expandable segments", "unsplit blocks"}

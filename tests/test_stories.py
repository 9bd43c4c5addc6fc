"""Which findings the page tells together, and when it calls an upgrade safe."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from large_runs import changed, fifty_cells, stored
from maxbatch.profile.growth import MOVED_PEAK
from maxbatch.report.answer import answer
from maxbatch.report.files import narrow
from maxbatch.report.findings import Findings
from maxbatch.report.gate import gate_cases
from maxbatch.report.stories import stories
from maxbatch.results.format import Change, Culprit, Gap, Leak, Status, Verdict

SWEEP, FIFTY = stored("sweep"), fifty_cells()


def told(run):
    found = stories(Findings(run).changes, run.threshold)
    return [[view.after.id for view in story.views] for story in found]


def culprit(model, package):
    change = Change(kind="package", name=package, before="1", after="2")
    return Culprit(changes=[change], direction="regression", model=model)


def test_two_models_with_one_kind_of_growth_are_one_story():
    assert told(SWEEP) == [["direct_call@tf2.22"], ["deeplab_aspp@tf2.22", "fpn@tf2.22"]]
    why = stories(Findings(SWEEP).changes, SWEEP.threshold)[1].why
    assert why == "In each, batch_normalization layers keep more activations after the change."


@pytest.mark.parametrize(
    "difference",
    [
        {"kind": "conv2d"},
        {"role": "gradients"},
        {"how": "held_longer"},
        {"after_bytes": 40_000_000},  # an eighth of the change
        None,
    ],
)
def test_growth_that_is_other_or_minor_or_unknown_is_told_apart(difference):
    run = stored("sweep")
    fpn = run.comparisons[1]
    fpn.growth = [changed(fpn.growth[0], **difference)] if difference else []
    assert len(told(run)) == 3


def test_a_peak_that_moved_is_no_cause_to_share():
    run = stored("sweep")
    for each in run.comparisons[1:3]:
        each.growth[0].name, each.growth[0].kind = MOVED_PEAK, ""
    assert len(told(run)) == 3


def test_a_culprit_outranks_the_kind_of_growth():
    run = stored("sweep")
    run.culprits = [culprit("direct_call", "a"), culprit("fpn", "a"), culprit("deeplab_aspp", "b")]
    assert told(run) == [["direct_call@tf2.22", "fpn@tf2.22"], ["deeplab_aspp@tf2.22"]]
    assert stories(Findings(run).changes, run.threshold)[0].why == ""


def test_a_culprit_goes_only_with_the_comparison_that_it_is_known_to_belong_to():
    def blamed(run):
        return [[x.changes[0].name for x in view.culprits] for view in Findings(run).changes]

    two = [culprit("resnet_probe", "a"), culprit("resnet_probe", "b")]
    run = changed(FIFTY, task="bisect 1", culprits=two, comparisons=FIFTY.comparisons[1:3])
    assert blamed(run) == [["a"], ["b"]]
    assert blamed(narrow(run, "2")) == [["b"]]
    assert blamed(changed(run, culprits=two[:1])) == [[], []]
    (ends,) = Findings(changed(run, comparisons=run.comparisons[:1])).changes
    assert (ends.culprits, ends.brief.endswith("17, in part with a 1 -> 2.")) == (two, True)


def test_a_further_loss_in_a_later_environment_is_a_story_of_its_own():
    run = fifty_cells()
    assert told(run)[0] == [f"resnet_probe@tf2.{minor}" for minor in (20, 21, 22)]
    run.cells[4].max, run.comparisons[3].change = 9, -0.95
    assert told(run)[:2] == [
        ["resnet_probe@tf2.22"],
        ["resnet_probe@tf2.20", "resnet_probe@tf2.21"],
    ]


def test_models_that_lose_in_different_environments_are_told_apart():
    kept = {"fpn@tf2.20", "deeplab_aspp@tf2.22"}
    run = changed(FIFTY, comparisons=[c for c in FIFTY.comparisons if c.after.cell in kept])
    assert len(told(run)) == 2


@given(st.lists(st.sampled_from(["", "fine", None]), min_size=12, max_size=12))
def test_each_finding_is_told_once_and_news_never_with_what_was_accepted(reasons):
    pairs = zip(FIFTY.comparisons, reasons, strict=False)
    run = changed(FIFTY, comparisons=[changed(c, accepted=a) for c, a in pairs if a is not None])
    changes = Findings(run).changes
    found = stories(changes, run.threshold)
    assert sorted(v.number for story in found for v in story.views) == [v.number for v in changes]
    assert all(len({view.known_label for view in story.views}) == 1 for story in found)
    assert [story.lead.number for story in found] == sorted(story.lead.number for story in found)


def steady():
    """Every model has the verdict that pixelshuffler got."""
    comparisons = [changed(each, verdict=Verdict.UNCHANGED) for each in SWEEP.comparisons]
    return changed(SWEEP, comparisons=comparisons, cells=list(map(changed, SWEEP.cells)), gaps=[])


def said(run):
    return answer(run, Findings(run))


LEAK = Leak(size=1, verdict="leak", bytes_per_step=2**20)
# What to spoil, and what the top of the page must then say.
FLAWS = {
    "No verdict on": lambda run: setattr(run.comparisons[0], "verdict", Verdict.INCONCLUSIVE),
    "of fpn in tf2.22, against": lambda run: setattr(
        run.comparisons[1], "verdict", Verdict.NOT_COMPARABLE
    ),
    "had nothing to be compared with": lambda run: run.comparisons.pop(),
    "Not run: other@tf2.22": lambda run: setattr(run, "planned", ["other@tf2.22"]),
    "unfinished": lambda run: setattr(run, "finished", False),
    "Accepted: fine": lambda run: run.gaps.append(Gap(cell="x", reason="Gone.", accepted="fine")),
    "has no result: failed": lambda run: setattr(run.cells[5], "status", Status.FAILED),
    "misses the required batch 18": lambda run: setattr(run.cells[3], "require", 18),
    "leaks 1 MiB": lambda run: setattr(run.cells[6], "leak", LEAK),
    "of garbage": lambda run: setattr(run.cells[0], "leak", changed(LEAK, verdict="garbage")),
    "Nothing fits": lambda run: setattr(run.cells[7], "max", 0),
}


@given(st.sets(st.sampled_from(list(FLAWS))))
def test_it_is_safe_only_with_no_flaw_and_each_flaw_is_named(flaws):
    run = steady()
    for flaw in flaws:
        FLAWS[flaw](run)
    top = said(run)
    assert (top.word == "Safe", top.tone == "good") == (not flaws, not flaws)
    assert all(flaw in " ".join([top.title, *top.doubts]) for flaw in flaws)
    if any(case.kind for case in gate_cases(run, Findings(run).views)):
        assert top.tone != "good"


def test_a_loss_is_never_safe_for_being_old_accepted_or_between_environments():
    run = steady()
    run.comparisons[0].verdict = Verdict.REGRESSION
    assert said(run)[:2] == ("bad", "Not safe")
    run.comparisons[0].since = run.started
    assert said(run)[:2] == ("bad", "Still not safe")
    run.comparisons[0].accepted = "it is worth it"
    assert said(run)[:2] == ("doubt", "Loss accepted")
    run.has_history = True  # a first night, on which only the environments can be compared
    assert said(run)[:2] == ("doubt", "Nothing compared")


def test_an_investigation_that_shows_no_loss_clears_nothing():
    assert said(changed(steady(), task="investigate 1"))[:2] == ("doubt", "No verdict")

import math
from dataclasses import astuple, replace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from maxbatch.metrics import METRICS
from maxbatch.metrics.base import Group
from maxbatch.metrics.plan import Plan
from maxbatch.metrics.size.search import Edge, Reading, Space, bounds, fitted_peaks, next_size
from maxbatch.profile.peaks import exponent, size_at
from maxbatch.results.format import Outcome, Status, Trial
from peers import double_and_bisect
from support import make_cell, make_subject

BUDGET = 10**9
FAILURES = [Outcome.ERROR, Outcome.CRASH, Outcome.TIMEOUT]

spaces = st.builds(
    Space,
    budget=st.just(BUDGET),
    limit=st.integers(8, 70_000),
    step=st.sampled_from([1, 1, 4, 8]),
    resolution=st.sampled_from([1, 3, 0.02, 0.2]),
    linear=st.booleans(),
)
# How a peak reads at a share of the edge: truly, misleadingly, or not at all.
peaks = st.sampled_from(
    [
        lambda share: int(BUDGET * (0.2 + 0.7 * share)),
        lambda share: int(BUDGET * share**4),
        lambda share: int(BUDGET * 0.01 * share),
        lambda share: int(BUDGET * share**0.1),
        lambda share: BUDGET // 2,
        lambda share: int(BUDGET * math.ceil(share * 5) / 5),
        lambda share: int(BUDGET * max(0.6, 0.9 * share)),
        lambda share: None,
    ]
)


def run(answer, space, known=()):
    """Drives the product's own policy, one trial at a time."""
    limits = {"limit": space.limit, "step": space.step, "require": space.require}
    subject = make_subject("a", space.budget, "batch" if space.linear else "side", **limits)
    if space.expected:
        subject.like = make_cell(
            "b", *space.expected, budget_bytes=space.budget, search=subject.cell.search
        )
    plan, cell, seen = (
        Plan(Group([subject], [], 0.05, space.resolution), [METRICS["max"]]),
        subject.cell,
        [],
    )

    def record(size, outcome, peak, failed_at_import, _):
        figures = {"peak_bytes": peak, "before_build": failed_at_import, "seconds": 1}
        cell.trials.append(Trial(size=size, purpose="search", outcome=outcome, **figures))

    for reading in known:
        record(*astuple(reading))
    while orders := plan.advance([subject])[0]:
        ((_, attempt),) = orders
        assert attempt.size not in [trial.size for trial in cell.trials]
        assert attempt.size % space.step == 0
        assert 0 < attempt.size <= space.limit
        seen.append(answer(attempt.size))
        record(*astuple(seen[-1]))
    return Edge(cell.status, cell.max, cell.first_oom), seen


def edge_at(edge, peak=lambda share: None, failure=Outcome.OOM):
    return lambda size: (
        Reading(size, Outcome.FIT, peak(size / edge)) if size <= edge else Reading(size, failure)
    )


@given(spaces, st.integers(0, 80_000), peaks)
def test_finds_the_edge_whatever_the_peaks_say(space, edge, peak):
    found, _ = run(edge_at(edge, peak), space)
    if edge < space.step:
        assert (found.status, found.max, found.first_oom) == (Status.NOTHING_FITS, 0, space.step)
    elif found.status is Status.FAILED:  # its memory does not follow its size
        assert edge >= space.top > 200
        assert peak(space.top / edge) - peak(space.top / 16 / edge) < 4 * 2**20
    elif edge >= space.top:
        assert (found.status, found.max, found.first_oom) == (Status.AT_LIMIT, space.top, None)
    else:
        assert found.status is Status.MEASURED
        assert found.max <= edge < found.first_oom
        allowed = space.resolution * (space.step if space.resolution >= 1 else found.max)
        assert found.first_oom - found.max <= max(allowed, space.step)


@settings(max_examples=2000)
@given(spaces, st.integers(0, 300) | st.integers(0, 80_000), peaks)
def test_never_more_than_three_trials_over_doubling_and_bisecting(space, edge, peak):
    plain = []
    double_and_bisect(lambda size: plain.append(size) or size <= edge, space)
    _, seen = run(edge_at(edge, peak), space)
    for_the_exponent = 0 if space.linear else 3
    assert len(seen) <= len(plain) + 3 + for_the_exponent


@given(spaces, st.integers(0, 5000), st.integers(0, 5000), peaks)
def test_an_earlier_bracket_saves_trials_and_never_changes_the_answer(space, then, now, peak):
    earlier, _ = run(edge_at(then, peak), space)
    assume(earlier.max and earlier.first_oom)
    space = replace(space, expected=(earlier.max, earlier.first_oom))
    found, _ = run(edge_at(now, peak), space)
    assert (
        now >= space.top if found.max is None else found.max <= now < (found.first_oom or math.inf)
    )
    same, seen = run(edge_at(then, peak), replace(space, linear=True))
    assert (same, len(seen)) == (earlier, 2)


@given(spaces, st.integers(0, 5000), st.lists(st.floats(1, 9000), min_size=1, max_size=4), peaks)
def test_a_wrong_prediction_costs_a_few_trials_and_never_the_answer(space, edge, guesses, peak):
    space = replace(space, linear=True, predicted=guesses[0], others=tuple(guesses))
    space, readings, plain = replace(space, expected=space.around(guesses[0])), [], []
    while size := next_size(readings, space):
        assert size not in [reading.size for reading in readings]
        readings.append(edge_at(edge, peak)(size))
    low, high = bounds(readings)
    assert low <= edge < (high.size if high else math.inf)
    assert low == space.top or space.narrow(low, high.size)
    double_and_bisect(lambda size: plain.append(size) or size <= edge, space)
    assert len(readings) <= len(plain) + 7


@given(spaces, st.data())
def test_any_answers_give_a_bracket_whose_ends_were_run(space, data):
    def answer(size):
        outcome = data.draw(st.sampled_from([Outcome.FIT, Outcome.FIT, Outcome.OOM, *FAILURES]))
        peak = data.draw(st.none() | st.integers(0, BUDGET)) if outcome is Outcome.FIT else None
        return Reading(size, outcome, peak)

    found, seen = run(answer, space)
    outcomes = {reading.size: reading.outcome for reading in seen}
    assert len(seen) < 100
    assert not found.max or outcomes[found.max] is Outcome.FIT
    assert (found.first_oom is not None) == (found.status in (Status.MEASURED, Status.NOTHING_FITS))
    if found.first_oom:
        assert outcomes[found.first_oom] is Outcome.OOM
        assert found.max < found.first_oom


@given(st.integers(100, 5000), st.randoms(use_true_random=False))
def test_a_noisy_edge_gives_a_bracket_inside_the_noise(edge, random):
    def answer(size):
        return edge_at(edge * random.uniform(0.9, 1.1))(size)

    found, _ = run(answer, Space(BUDGET, 65536))
    assert found.max <= edge * 1.1
    assert found.first_oom >= edge * 0.9


@given(st.integers(1, 3000), st.sampled_from(FAILURES), peaks)
def test_another_failure_is_a_limit_and_never_an_oom(edge, failure, peak):
    found, _ = run(edge_at(edge, peak, failure), Space(BUDGET, 65536, resolution=1))
    assert (found.status, found.max, found.first_oom) == (Status.LIMITED, edge, None)


@given(spaces, st.integers(0, 5000), peaks, st.integers(0, 12))
def test_a_resumed_search_repeats_nothing_and_ends_the_same(space, edge, peak, done):
    whole, seen = run(edge_at(edge, peak), space)
    assert run(edge_at(edge, peak), space, seen[:done]) == (whole, seen[done:])


def test_an_oom_below_a_fit_wins():
    known = [Reading(148, Outcome.FIT), Reading(150, Outcome.OOM), Reading(156, Outcome.FIT)]
    found, seen = run(edge_at(0), Space(BUDGET, 1000), known)
    assert (found.max, found.first_oom, seen) == (148, 150, [])


def test_sizes_too_small_for_the_model_are_stepped_over():
    def answer(size):
        return Reading(size, Outcome.ERROR) if size < 20 else edge_at(90)(size)

    assert run(answer, Space(BUDGET, 1000))[0].max == 90


def test_a_model_that_only_errs_or_runs_out_has_failed():
    def answer(size):
        return Reading(size, Outcome.ERROR if size < 20 else Outcome.OOM)

    assert run(answer, Space(BUDGET, 1000))[0].status is Status.FAILED


def test_a_failed_import_ends_the_search_at_once():
    found, seen = run(
        lambda size: Reading(size, Outcome.ERROR, failed_at_import=True), Space(BUDGET, 99)
    )
    assert (found.status, len(seen)) == (Status.FAILED, 1)


@pytest.mark.parametrize("edge", [1000, 1001])
def test_a_required_size_is_never_left_inside_the_bracket(edge):
    found, _ = run(edge_at(edge), Space(BUDGET, 9999, resolution=0.2, require=1001))
    assert (found.max >= 1001) == (edge == 1001)


@pytest.mark.parametrize("required", [7, 500, 5000])
def test_a_required_size_is_run_wherever_it_lies(required):
    _, seen = run(edge_at(1000), Space(BUDGET, 9999, require=required))
    assert required in [reading.size for reading in seen]


@given(st.integers(10, 500))
def test_true_peaks_save_trials(edge):
    _, seen = run(
        edge_at(edge, lambda share: int(BUDGET * (0.2 + 0.75 * share))), Space(BUDGET, 9999)
    )
    assert len(seen) <= 9


@given(st.sampled_from([1, 2, 3, 4]), st.integers(0, 10**6))
def test_the_exponent_is_found_beside_a_fixed_part(power, fixed):
    points = [(size, fixed + int(10**8 * (size / 64) ** power)) for size in (8, 32, 56, 64)]
    assert exponent(points) == pytest.approx(power, abs=0.1)


def test_padding_at_the_edge_does_not_decide_the_exponent():
    def peak(size):
        true = 12e6 + 800e6 * (size / 62) ** 4
        return int(true * 1.23 if size > 60 else true)

    space = Space(BUDGET, 1000, step=2, linear=False)
    _, seen = run(lambda size: edge_at(62, lambda _: peak(size))(size), space)
    assert exponent(fitted_peaks(seen)) == pytest.approx(4, abs=0.3)


@given(st.integers(4, 400), st.integers(330, 900))
def test_noise_in_the_smallest_peaks_does_not_decide_the_exponent(first, second):
    """KiB of resident memory, for a square."""
    peaks = [(8, first), (24, second), (128, 16344), (168, 28116), (208, 43220), (256, 65496)]
    assert exponent([(side, kib << 10) for side, kib in peaks]) == pytest.approx(2, abs=0.11)


def test_the_search_goes_on_from_the_predicted_edge_that_is_nearest():
    """From dense_3d, whose pool was expected to fragment at 119, and did not."""
    space = Space(BUDGET, 10**4, expected=(118, 120), predicted=119, others=(119, 234))
    seen = []
    while size := next_size(seen, space):
        seen.append(edge_at(226)(size))
    assert bounds(seen)[0] in range(222, 227)
    assert len(seen) <= 8


def test_flat_or_few_peaks_have_no_exponent():
    assert exponent([(1, 100), (2, 101), (4, 103)]) is None
    assert exponent([(1, 100), (2, 400)]) is None


def test_a_padded_peak_does_not_flatten_the_prediction():
    """MiB, from dense_3d: the peak at 404 was padded, and the edge lay between 550 and 670."""
    peaks = [(2, 5), (37, 13), (404, 93), (518, 96), (650, 127)]
    assert 550 < size_at(128, peaks, linear=True) < 750

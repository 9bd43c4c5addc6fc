import pytest
from hypothesis import given
from hypothesis import strategies as st

from maxbatch.metrics.plan import compare
from maxbatch.metrics.size.verdict import change_range, claim, judge_size
from maxbatch.results.format import Line, Need, Run, Trial
from support import MIB, add_witness, make_cell


def witnessed(before, after, better=("fit",) * 3, worse=("oom",) * 3, stored=False):
    if found := claim(before, after, 0.05):
        add_witness(found.better, found.worse, found.size, better)
        add_witness(found.worse, found.better, found.size, worse)
    run = Run.model_construct(id="today", threshold=0.05)
    [comparison] = compare(run, before, after, "earlier" if stored else "")
    return comparison


@pytest.mark.parametrize(
    ("before", "after", "verdict", "change", "witness"),
    [
        ((24, 25), (16, 17), "regression", -1 / 3, 20),
        ((16, 17), (24, 25), "improvement", 0.5, 20),
        ((3, 4), (2, 3), "regression", -1 / 3, 3),
        ((100, 101), (95, 96), "regression", -0.05, 98),
        ((100, 101), (96, 97), "unchanged", -0.04, None),
        ((100, 120), (80, 101), "inconclusive", -0.2, None),
        ((100, 102), (95, 97), "inconclusive", -0.05, None),
        ((3, 4), (3, 4), "unchanged", 0, None),
        ((8, 9), (0, 1, "nothing_fits"), "regression", -1, 4),
        ((0, 1, "nothing_fits"), (8, 9), "improvement", None, 4),
        ((0, 1, "nothing_fits"), (0, 1, "nothing_fits"), "unchanged", None, None),
        ((64, None, "at_limit"), (32, 33), "regression", -0.5, 48),
        ((64, 65), (32, None, "limited"), "inconclusive", -0.5, None),
        ((64, None, "at_limit"), (64, None, "at_limit"), "inconclusive", 0, None),
        ((64, 65), (None, None, "failed"), "not_comparable", None, None),
        ((None, None, "unavailable"), (64, 65), "not_comparable", None, None),
    ],
)
def test_verdicts(before, after, verdict, change, witness):
    found = witnessed(make_cell("a", *before), make_cell("b", *after))
    assert (found.verdict, found.change, found.witness) == (verdict, pytest.approx(change), witness)


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        (["fit", "oom", "fit"], ["oom"] * 3),
        (["fit"] * 3, ["oom", "oom", "fit"]),
        (["fit"] * 3, ["oom", "crash", "oom"]),
        (["fit"] * 2, ["oom"] * 2),
        ([], []),
    ],
)
def test_a_witness_that_is_not_unanimous_is_inconclusive(better, worse):
    found = witnessed(make_cell("a", 24, 25), make_cell("b", 16, 17), better, worse)
    assert (found.verdict, found.witness) == ("inconclusive", None)


def test_another_pairs_witness_does_not_count():
    before, after = make_cell("a", 24, 25), make_cell("b", 16, 17)
    add_witness(before, make_cell("c", 16, 17), 20, ["fit"] * 3)
    add_witness(after, before, 20, ["oom"] * 3)
    assert judge_size(before, after, 0.05).verdict == "inconclusive"


@pytest.mark.parametrize(
    "difference",
    [
        {"device": "gpu"},
        {"device_name": "another"},
        {"instructions": "avx avx2 avx512f"},
        {"budget_bytes": 1},
        {"meter": "process"},
        {"threads": 2},
        {"params": {"width": 2}},
        {"status": "failed"},
        {"status": "unavailable"},
    ],
)
def test_unlike_conditions_are_not_compared(difference):
    before = make_cell("a", 24, 25, params={"width": 1}, instructions="avx avx2")
    assert witnessed(before, make_cell("b", 16, 17, **difference)).verdict == "not_comparable"


def test_an_edited_model_is_judged():
    edited = make_cell("b", 16, 17, model_hash="edited")
    assert witnessed(make_cell("a", 24, 25), edited).verdict == "regression"


def test_a_loss_of_one_step_is_judged_by_the_sizes_that_can_be_used():
    found = witnessed(make_cell("a", 64, 96, step=32), make_cell("b", 32, 64, step=32))
    assert (found.verdict, found.change, found.witness) == ("regression", -0.5, 64)


@pytest.mark.parametrize(
    ("again", "verdict"),
    [
        ([], "regression"),
        (["oom"] * 3, "regression"),
        (["error"] * 3, "regression"),
        (["fit", "oom", "fit"], "inconclusive"),
    ],
)
def test_a_baseline_that_cannot_be_run_as_it_was_stands_by_its_stored_trials(again, verdict):
    found = witnessed(make_cell("a", 24, 25), make_cell("b", 16, 17), again, stored=True)
    assert found.verdict == verdict


def test_the_threshold_applies_to_memory_where_it_grows_as_a_power():
    cells = [make_cell(name, size, size + 1, exponent=4) for name, size in (("a", 100), ("b", 98))]
    assert witnessed(*cells).verdict == "regression"


def with_need(name, largest, edge):
    line = Line(fixed_bytes=0, bytes_per_sample=256 * MIB / edge)
    need = Need(**dict(line), source="allocations", processes=[line] * 6)
    return make_cell(name, largest, largest + 1, need=need, measure=["max"])


@pytest.mark.parametrize(
    ("before", "after", "witness", "verdict", "has_witness"),
    [
        ((3, 3.9), (3, 3.25), None, "regression", False),
        ((16, 16.1), (15, 15.9), None, "unchanged", False),
        ((18, 22.3), (17, 19.5), "fit", "regression", True),
        ((18, 22.3), (17, 19.5), "oom", "regression", False),  # the edges overlap
        ((100, 110), (80, 110), "fit", "regression", True),  # fragmentation
        ((100, 110), (80, 110), "oom", "unchanged", False),
        ((80, 110), (100, 102), "fit", "improvement", True),  # what ran counts over the need
        ((900, 160), (890, 140), None, "unchanged", False),  # both needs are proved wrong
    ],
)
def test_need_and_brackets_together(before, after, witness, verdict, has_witness):
    found = witnessed(with_need("a", *before), with_need("b", *after), ["fit", witness, "fit"])
    assert (found.verdict, bool(found.witness)) == (verdict, has_witness)


def test_small_numbers_carry_their_range():
    assert change_range(make_cell("a", 3, 4), make_cell("b", 2, 3)) == (-0.5, 0)


@given(st.integers(1, 10_000), st.lists(st.integers(0, 500), min_size=4, max_size=4))
def test_two_brackets_of_one_edge_never_claim_a_change(edge, slack):
    before = make_cell("a", max(edge - slack[0], 1), edge + 1 + slack[1])
    after = make_cell("b", max(edge - slack[2], 1), edge + 1 + slack[3])
    assert claim(before, after, 0.05) is None
    widest = max(after.first_oom - 1, before.first_oom - 1) / min(after.max, before.max) - 1
    if widest < 0.05:
        assert judge_size(before, after, 0.05).verdict == "unchanged"


@given(st.integers(1, 2000), st.integers(1, 2000), st.lists(st.integers(0, 60), min_size=4))
def test_unchanged_is_never_said_of_edges_that_differ_by_the_threshold(old, new, slack):
    before = make_cell("a", max(old - slack[0], 1), old + 1 + slack[1])
    after = make_cell("b", max(new - slack[2], 1), new + 1 + slack[3])
    assert witnessed(before, after).verdict != "unchanged" or abs(new / old - 1) < 0.05


@given(st.integers(1, 500), st.integers(1, 500), st.sampled_from([1, 4, 32]))
def test_a_witness_is_a_size_between_the_brackets(first, second, step):
    cells = [
        make_cell(n, s * step, (s + 1) * step, step=step) for n, s in (("a", first), ("b", second))
    ]
    if found := claim(*cells, 0.05):
        assert found.worse.first_oom <= found.size <= found.better.max
        assert found.size % step == 0
    else:
        assert abs(second / first - 1) < 0.05


def test_a_noisy_need_does_not_hide_a_loss_that_trial_after_trial_shows():
    def verdict(failures):
        before, after = with_need("a", 100, 110), with_need("b", 80, 110)
        before.need.noise = 0.3
        after.trials += [
            Trial(size=81 + n, purpose="search", outcome="oom", seconds=1) for n in range(failures)
        ]
        return witnessed(before, after).verdict

    assert (verdict(1), verdict(4)) == ("unchanged", "regression")

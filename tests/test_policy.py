"""The real search policy, with its trials ending and falling asleep in any order."""

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from maxbatch.metrics import METRICS
from maxbatch.metrics.base import Group
from maxbatch.metrics.plan import Plan
from maxbatch.metrics.size.verdict import judge_size
from maxbatch.results.format import Trial
from support import make_subject

BUDGET, THRESHOLD = 10**9, 0.05


def drive(group, outcome_of, random, peak_of=lambda subject, size: None):
    """Stands in for the scheduler. Any running trial may be the next to doze or to end."""
    plan, changed, cancelled = Plan(group, list(METRICS.values())), group.subjects, set()
    for _ in range(2000):
        start, end = plan.advance(changed)
        cancelled.update(end)
        for subject, attempt in start:
            done = [
                tuple(getattr(t, name) for name in attempt._fields) for t in subject.cell.trials
            ]
            assert attempt not in {*done, *subject.running}
            subject.running.add(attempt)
        running = [(s, a) for s in group.subjects for a in sorted(s.running, key=str)]
        if not running:
            return
        subject, attempt = random.choice(running)
        changed, outcome = [subject], outcome_of(subject, attempt)
        sleeps = random.random() < (0.8 if outcome == "oom" else 0.05)
        if sleeps and attempt not in subject.in_allocator_retry:
            subject.in_allocator_retry.add(attempt)
            continue
        # A trial that is told to end may have ended already.
        is_cut = (subject, attempt) in cancelled and random.random() < 0.8
        cancelled.discard((subject, attempt))
        subject.end(attempt, None if is_cut else outcome)
        if not is_cut:
            peak = peak_of(subject, attempt.size) if outcome == "fit" else None
            fields = {"outcome": outcome, "peak_bytes": peak, "seconds": 1}
            subject.cell.trials.append(Trial(**attempt._asdict(), **fields))
    raise AssertionError("it never ended")


def group_of(count, resolution, **model):
    subjects = [make_subject(f"e{number}", BUDGET, **model) for number in range(count)]
    return Group(subjects, [(subjects[0], each) for each in subjects[1:]], THRESHOLD, resolution)


@given(
    st.integers(40, 3000),
    st.lists(st.floats(0.9, 1.1) | st.floats(0.2, 2), min_size=1, max_size=3),
    st.sampled_from([1, 0.02, 0.2]),
    st.sampled_from([1, 8]),
    st.booleans(),
    st.randoms(),
)
def test_exact_edges_get_the_true_verdict(first, ratios, resolution, step, on_a_gpu, random):
    group = group_of(1 + len(ratios), resolution, step=step, require=step * 5)
    edges = dict(zip(group.subjects, (int(first * r) for r in [1, *ratios]), strict=True))
    for subject in group.subjects:
        subject.can_skip_allocator_retry = on_a_gpu
    drive(
        group, lambda subject, attempt: "fit" if attempt.size <= edges[subject] else "oom", random
    )
    for subject, edge in edges.items():
        cell, ran = (
            subject.cell,
            {(t.size, t.outcome, t.skip_allocator_retry) for t in subject.cell.trials},
        )
        assert cell.max <= edge < cell.first_oom
        assert (cell.first_oom, "oom", False) in ran
        assert {cell.max, cell.require} <= {size for size, _, _ in ran}
        assert cell.misses_requirement == (edge < cell.require)
    for before, after in group.pairs:
        change = (edges[after] // step) / (edges[before] // step) - 1
        true = "regression" if change < 0 else "improvement"
        true = "unchanged" if abs(change) < THRESHOLD - 1e-9 else true
        assert judge_size(before.cell, after.cell, THRESHOLD).verdict == true


@settings(max_examples=100)
@given(
    st.floats(3, 3000),
    st.floats(0.85, 1.15) | st.floats(0.4, 2),
    st.floats(0, 0.8),
    st.sampled_from([1, 0.02, 0.2]),
    st.randoms(),
)
def test_exact_needs_get_the_verdict_of_the_unrounded_edges(
    first, ratio, fixed, resolution, random
):
    assume(abs(abs(ratio - 1) - THRESHOLD) > 0.002 and first * ratio >= 2)
    group = group_of(2, resolution)
    edges = dict(zip(group.subjects, (first, first * ratio), strict=True))
    for subject in group.subjects:
        subject.cell.meter = "process"
    firsts = {}  # the first to start, which need not be the first to end

    def outcome_of(subject, attempt):
        if attempt.purpose == "search":
            firsts.setdefault(subject, attempt.size)
        return "fit" if attempt.size <= edges[subject] else "oom"

    drive(
        group,
        outcome_of,
        random,
        lambda subject, size: round(BUDGET * (fixed + (1 - fixed) * size / edges[subject])),
    )
    before, after = (subject.cell for subject in group.subjects)
    true = "regression" if ratio < 1 else "improvement"
    true = "unchanged" if abs(ratio - 1) < THRESHOLD else true
    assert judge_size(before, after, THRESHOLD).verdict == true
    for subject, edge in edges.items():
        assert subject.cell.max <= edge < subject.cell.first_oom
        if subject in firsts:  # the search goes straight there
            assert abs(firsts[subject] - edge) <= 1.01 + (resolution < 1) * resolution * edge


@settings(max_examples=100)
@given(
    st.integers(5, 500),
    st.booleans(),
    st.booleans(),
    st.sampled_from([(1, 1), (0.8, 1.2), (0.001, 0.001)]),
    st.randoms(),
)
def test_any_outcomes_end_in_brackets_that_were_run(edge, on_a_gpu, is_baseline, noise, random):
    def outcome_of(_, attempt):
        if random.random() < 0.05:
            return random.choice(["error", "crash", "timeout"])
        return "fit" if attempt.size <= edge * random.uniform(0.8, 1.2) else "oom"

    group = group_of(3, 0.02)
    for subject in group.subjects:
        subject.can_skip_allocator_retry, subject.becomes_baseline = on_a_gpu, is_baseline
    drive(
        group,
        outcome_of,
        random,
        lambda _, size: int(BUDGET * size / edge * random.uniform(*noise)),
    )
    for cell in (subject.cell for subject in group.subjects):
        ran = {(t.size, t.outcome) for t in cell.trials if t.purpose != "witness"}
        assert cell.status != "unfinished"
        assert not cell.max or (cell.max, "fit") in ran
        assert not cell.first_oom or ((cell.first_oom, "oom") in ran and cell.max < cell.first_oom)

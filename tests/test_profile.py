"""From recorded allocations to need, predicted edge and growth. No process runs here."""

import math
import random
from types import SimpleNamespace

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from maxbatch.metrics.need.verdict import LEAST_PROCESSES, MOST_PROCESSES, by_need, shift
from maxbatch.profile.growth import explained, growth
from maxbatch.profile.need import process_need
from maxbatch.profile.replay import fits
from maxbatch.profile.scaling import Profile, Scale, Timeline, first_steps, peak_step
from maxbatch.profile.use import memory_use
from maxbatch.report.growth_text import why
from maxbatch.results.format import Line, Need, Verdict
from maxbatch.worker.protocol import Block, Recorded, Site
from maxbatch.worker.xla_dump import open_buffers, read_program
from support import MIB, make_cell

BUDGET = 1024 * MIB
KIB = 1024


def record(size, tensors, steps=2):
    """Each tensor is its site, its bytes at a size, and when in a step it starts and ends."""
    sites = list(dict.fromkeys(site for site, *_ in tensors))
    blocks = [
        Block(taken(size), start + 1000 * step, end + 1000 * step, sites.index(site))
        for step in range(steps)
        for site, taken, start, end in tensors
        if start >= 0
    ]
    kept = [Block(t(size), -1, 1000 * steps, sites.index(s)) for s, t, at, _ in tensors if at < 0]
    starts = [1000 * step - 0.5 for step in range(steps)]
    return Profile(size, Recorded(sites, kept + blocks, [], starts, True))


def tensor(layer, op, start, end, fixed=0, each=0, power=1, phase=""):
    site = Site(f"model/{layer}/{op}", op, layer, layer.rstrip("_0123456789"), phase)
    return site, lambda size: fixed + each * size**power, start, end


lifetimes = st.tuples(st.integers(0, 400), st.integers(1, 400))
shapes = st.tuples(st.sampled_from([0, 0, 1000, 10 * MIB]), st.sampled_from([0, 4, 4 * KIB, MIB]))


@given(st.lists(st.tuples(lifetimes, shapes), min_size=1, max_size=30))
def test_two_small_sizes_give_the_size_at_which_the_peak_meets_the_budget(drawn):
    assume(any(each >= KIB for _, (_, each) in drawn))
    tensors = [
        tensor(f"dense_{n}", "Op", start + n / 100, start + length + n / 100, *shape)
        for n, ((start, length), shape) in enumerate(drawn)
    ]
    found = process_need(record(7, tensors), record(2, tensors), "cpu", BUDGET)

    def peak(size):
        moments = [start for _, _, start, _ in tensors]
        return max(sum(t(size) for _, t, a, b in tensors if a <= at < b) for at in moments)

    assert peak(found.line.edge(BUDGET)) == pytest.approx(BUDGET, rel=1e-3)
    assert found.line.edge(BUDGET) / 4 - 1 <= found.predicted <= found.line.edge(BUDGET) * 1.001


def test_the_peak_that_counts_is_the_one_at_the_edge():
    """At small sizes the update of the weights takes most, and at large ones the activations."""
    tensors = [
        tensor("dense", "Weight", -1, 0, fixed=100 * MIB),
        tensor("dense", "MatMul", 0, 5, each=MIB),
        tensor("optimizer", "Square", 6, 7, fixed=200 * MIB),
    ]
    found = process_need(record(7, tensors), record(2, tensors), "cpu", BUDGET)
    assert found.line == Line(fixed_bytes=100 * MIB, bytes_per_sample=MIB)


@pytest.mark.parametrize("power", [2, 4])
def test_a_power_is_told_from_a_line(power):
    tensors = [tensor("attention", "MatMul", 0, 5, each=64, power=power)]
    line = process_need(record(7, tensors), record(2, tensors), "cpu", BUDGET).line
    assert (line.power, line.edge(BUDGET)) == (power, pytest.approx((BUDGET / 64) ** (1 / power)))


def test_a_block_that_only_one_order_asks_for_is_scaled_like_the_others():
    shared = [tensor("a", "Op", 0, 9, each=MIB), tensor("b", "Op", 1, 9, fixed=21 * MIB)]
    own = [tensor("c", "Op", 2, 9, each=MIB), tensor("d", "Op", 3, 9, fixed=21 * MIB)]
    line = process_need(record(7, shared + own), record(2, shared), "cpu", BUDGET).line
    assert line == Line(fixed_bytes=42 * MIB, bytes_per_sample=2 * MIB)


def test_blocks_that_an_op_asked_for_in_another_order_are_no_twins():
    large, small = tensor("a", "Op", 0, 9, each=MIB), tensor("a", "Op", 1, 9, fixed=4)
    line = process_need(record(7, [large, small]), record(5, [small, large]), "cpu", BUDGET).line
    assert line == Line(fixed_bytes=4, bytes_per_sample=MIB)


def test_two_different_inputs_are_not_taken_for_one_that_grows_as_a_power():
    images, labels = ([(Site("", "", "", "", ""), each.__mul__, 0, 9)] for each in (MIB, 1000))
    line = process_need(record(7, images), record(2, labels), "cpu", BUDGET).line
    assert line == Line(fixed_bytes=0, bytes_per_sample=MIB)


def test_what_autotuning_takes_in_the_first_step_is_no_need_on_a_gpu():
    profiles = [record(size, [tensor("a", "Op", 0, 9, each=MIB)]) for size in (7, 2)]
    for profile in profiles:
        profile.recorded.blocks.append(Block(900 * MIB, 3, 4, 0))
    assert process_need(*profiles, "gpu", BUDGET).line.fixed_bytes == 0
    assert process_need(*profiles, "cpu", BUDGET).line.fixed_bytes == 900 * MIB


@pytest.mark.parametrize(
    ("blocks", "regions", "fitted"),
    [
        ([(110, 0, 9), (1, 1, 9)], [198], False),  # the first takes the whole region
        ([(99, 0, 9), (99, 1, 9)], [198], True),
        ([(600, 0, 9), (1, 1, 9)], [728], True),  # 128 MiB is never given away
        ([(20, 0, 2), (20, 1, 9), (70, 3, 9)], [100], False),  # 80 are free, in two pieces
        ([(20, 0, 2), (20, 1, 2.5), (100, 3, 9)], [100], True),
        ([(100, 0, 9)], [50, 50], False),
    ],
)
def test_the_model_of_the_pool(blocks, regions, fitted):
    timeline = Timeline(
        [Block(0, start, end, 0) for _, start, end in blocks], [Scale(b[0] * MIB) for b in blocks]
    )
    assert fits(timeline, 1, [each * MIB for each in regions]) == fitted


def test_a_late_peak_is_seen_behind_large_weights_and_later_steps_are_dropped():
    tensors = [tensor("a", "Weight", -1, 0, fixed=500 * MIB), tensor("a", "Op", 0, 9, each=MIB)]
    recorded = record(7, tensors, steps=9).recorded
    assert peak_step(recorded, 7) == 2
    recorded.blocks.append(Block(7 * MIB, 4001, 4002, 0))
    assert peak_step(recorded, 7) == 5
    kept = first_steps(recorded, 5)
    assert (len(kept.steps), len(kept.blocks)) == (5, 7)


def network(first=0, more=(), held=False, larger=1):
    """Thirty layers of three kinds. Only the batch norms keep their outputs for the gradient."""
    tensors = [tensor("dense", "Weight", -1, 0, fixed=8 * MIB)]
    for n in range(30):
        kind = ("conv2d", "batch_normalization", "activation")[n % 3]
        layer = f"{kind}_{n // 3 + first}".removesuffix("_0")
        end = 900 if held or n % 3 == 1 else 10 * n + 15
        tensors.append(tensor(layer, kind.title(), 10 * n, end, each=MIB * larger ** (n % 3 == 1)))
        tensors += [
            tensor(layer, op, 10 * n + 1, 900, **how) for name, op, how in more if name in (kind, n)
        ]
    return [*tensors, tensor("loss", "Square", 400, 500, each=2 * MIB)]


def grown(before, after):
    uses = [memory_use(record(7, each), record(2, each), "cpu", 10) for each in (before, after)]
    totals = [sum(part.at(10) for part in use.at_peak) for use in uses]
    entries = growth(*uses, 10, totals[1] - totals[0])
    rows = [(e.name, e.op, e.role, e.how, e.layers, e.difference / MIB) for e in entries]
    return rows, explained(entries, totals[1] - totals[0])


ONE_MORE = ("batch_normalization", "Sub", {"each": MIB})


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(
    ("change", "entry"),
    [
        ({"more": [ONE_MORE]}, ("batch_normalization", "Sub", "activations", "new", 10, 100)),
        (
            {"larger": 2},
            ("batch_normalization", "Batch_Normalization", "activations", "larger", 10, 100),
        ),
        (
            {"more": [(13, "Tile", {"each": 5 * MIB})]},
            ("batch_normalization_4", "Tile", "activations", "new", 1, 50),
        ),
        (
            {"more": [(12, "MatMul", {"each": 5 * MIB, "phase": "gradient"})]},
            ("conv2d_4", "MatMul", "gradients", "new", 1, 50),
        ),
    ],
)
def test_growth_matches_layers_however_they_are_numbered(first, change, entry):
    assert grown(network(), network(first, **change)) == ([entry], 1)
    assert grown(network(first, **change), network()) == ([(*entry[:-1], -entry[-1])], 1)


def test_outputs_that_are_held_longer_are_told_from_new_ones():
    rows, share = grown(network(), network(held=True))
    assert {(row[0], row[3], row[5]) for row in rows} == {
        ("conv2d", "held_longer", 100),
        ("activation", "held_longer", 100),
    }
    assert share == 1


def test_a_peak_that_only_falls_at_another_moment_is_not_taken_for_the_cause():
    def step(forward, backward, **change):
        going = tensor("wide", "Pad", 410, 420, each=forward * MIB)
        coming = tensor("wide", "Back", 430, 440, each=backward * MIB, phase="gradient")
        return [*network(**change), going, coming]

    rows, share = grown(step(20, 21), step(21, 20, more=[ONE_MORE]))
    assert ([row[0] for row in rows], share) == (["batch_normalization"], 1)


def test_no_cause_is_made_up_for_what_the_profiles_lack():
    uses = [
        memory_use(record(7, t), record(2, t), "cpu", 10)
        for t in (network(), network(more=[ONE_MORE]))
    ]
    entries = growth(*uses, 10, 400 * MIB)
    assert (len(entries), explained(entries, 400 * MIB)) == (1, 0.25)


# The edges that processes of real models have had, each with its share of the processes.
ORDERS = {
    "dense_3d": {787: 45, 630: 50, 640: 4, 1065: 1},
    "pixelshuffler": {219.7: 12, 232.6: 7, 275.8: 7, 277.2: 52, 296.5: 3, 298: 18, 322.1: 1},
    "deeplab_aspp": {30.6: 45, 30.1: 20, 25: 35},
}


def with_edges(name, edges):
    lines = [Line(fixed_bytes=0, bytes_per_sample=256 * MIB / edge) for edge in edges]
    return make_cell(
        name, None, None, need=Need(**dict(lines[0]), source="allocations", processes=lines)
    )


@pytest.mark.parametrize(
    ("more", "is_added", "verdict"),
    [
        *((more, is_added, "unchanged") for more in (1, 1.03) for is_added in (False, True)),
        *((more, False, "regression") for more in (1.1, 1.4, 3)),
        (1.1, True, "regression"),
    ],
)
@pytest.mark.parametrize("model", ORDERS)
def test_noisy_orders_give_the_true_verdict_98_times_in_100(model, is_added, more, verdict):
    """Every order takes that share more, or the bytes that it comes to in the usual order."""
    chance, right, shares = random.Random(1), 0, ORDERS[model]
    extra = (more - 1) / max(shares, key=shares.get)
    for _ in range(200):
        old, new = (chance.choices([*shares], [*shares.values()], k=MOST_PROCESSES) for _ in "ab")
        new = [1 / (1 / edge + extra) if is_added else edge / more for edge in new]
        for count in range(LEAST_PROCESSES, MOST_PROCESSES + 1):
            found = shift(with_edges("a", old[:count]), with_edges("b", new[:count]), 0.05)
            if found.verdict != "inconclusive" and not found.is_rough:
                break
        is_near = math.isclose((1 + found.change) * more, 1, abs_tol=0.03)
        right += found.verdict == verdict and is_near
    assert right >= 196


def test_a_figure_that_may_set_one_order_against_another_waits_for_more_processes():
    """`dense_3d` drew these for a sequence 10% longer. The first five a side suggest 37% more."""
    old, new = [630, 787, 787, 787, 787, 630, 630], [572] * 6 + [715]

    def after(count):
        cells = with_edges("a", old[:count]), with_edges("b", new[:count])
        for cell in cells:
            cell.need.asked = cell.need.processes[0]
        return shift(*cells, 0.05)

    assert (after(5).verdict, after(5).is_rough) == ("regression", True)
    assert after(7).change == pytest.approx(1 / 1.1 - 1, abs=0.002)


@pytest.mark.parametrize(
    ("count", "is_steady", "is_rough"), [(3, False, True), (5, False, False), (1, True, False)]
)
def test_a_large_loss_takes_five_processes_where_the_order_can_vary(count, is_steady, is_rough):
    cells = with_edges("a", [787] * count), with_edges("b", [99] * count)
    for cell in cells:
        cell.need.is_steady = is_steady
    found = shift(*cells, 0.05)
    assert (found.verdict, found.is_rough) == ("regression", is_rough)


def test_of_two_figures_that_the_processes_allow_the_smaller_is_given():
    found = shift(with_edges("a", [30] * 5), with_edges("b", [25] * 2 + [21] * 3), 0.05)
    assert (found.leaning, found.change) == ("regression", pytest.approx(25 / 30 - 1))


@pytest.mark.parametrize("usual", [207, 189])
def test_bad_orders_that_one_side_alone_has_leave_a_loss_open(usual):
    """`pixelshuffler` has one order on TensorFlow 1.11, and on 2.22 the three with 207."""
    one = with_edges("a", [189] * 20)
    three = with_edges("b", [usual] * 9 + [178] * 6 + [164] * 5)
    found = by_need(shift(one, three, 0.05), one, three)
    assert found.verdict == "inconclusive"
    assert "by -13.2% between their worst" in found.reason
    assert shift(three, one, 0.05).verdict == {207: "inconclusive", 189: "unchanged"}[usual]
    assert shift(with_edges("a", [230] * 20), three, 0.05).verdict == "regression"
    assert shift(with_edges("a", [150] * 20), three, 0.05).verdict == "improvement"


@pytest.mark.parametrize(
    ("edges", "verdict", "said"),
    [
        ((256, 128), "regression", "grew is the part per sample, from about 1 MiB to 2 MiB."),
        ((128, 256), "improvement", "shrank is the part per sample, from about 2 MiB to 1 MiB."),
    ],
)
def test_a_need_without_layers_is_told_from_before_to_after(edges, verdict, said):
    found = SimpleNamespace(verdict=Verdict(verdict), need_size=128, growth=[], witness=None)
    found.need_change = edges[0] / edges[1] - 1
    assert why(found, *(with_edges("a", [edge]) for edge in edges), "a") == f"What {said}"


def test_a_few_processes_that_each_had_one_order_prove_no_change():
    assert (
        shift(with_edges("a", [787] * 4), with_edges("b", [630] * 4), 0.05).verdict
        == "inconclusive"
    )
    assert (
        shift(with_edges("a", [787] * 6), with_edges("b", [630] * 6), 0.05).verdict == "regression"
    )
    assert shift(with_edges("a", [787]), with_edges("b", [99]), 0.05).verdict == "regression"


ASSIGNMENT = """BufferAssignment:
allocation 0: size 64, parameter 0, shape |f32[16]| at ShapeIndex {}:
 value: <1 x.1 @0> (size=64,offset=0): f32[16]{0}
allocation 1: size 1100, preallocated-temp:
 value: <2 dot.2 @0> (size=600,offset=0): f32[150]{0}
 value: <3 fusion @0> (size=600,offset=0): f32[150]{0}
 value: <4 call.4{1} @0> (size=400,offset=700): u8[400]{0}
"""
RANGES = "  BufferLiveRange:\n    dot.2{}:1-2\n    fusion{}:2-4\n    call.4{1}:3-3\n"
MODULE = """
  %dot.2 = f32[150]{0} dot(%x.1), metadata={op_type="MatMul" op_name="model/first/MatMul"}
  ROOT fusion = f32[150]{0} fusion(dot.2), kind=kLoop, metadata={op_name="model/second/Tanh"}
"""


@pytest.mark.parametrize("apart", [False, True])
def test_xlas_one_buffer_is_opened_by_its_dump(tmp_path, apart):
    (tmp_path / "m-buffer-assignment.txt").write_text(ASSIGNMENT + RANGES * (not apart))
    (tmp_path / "m-live-range.txt").write_text(RANGES * apart)
    (tmp_path / "m.txt").write_text(MODULE)
    names = [""]
    program = read_program(
        str(tmp_path / "m-buffer-assignment.txt"),
        lambda name, op: names.append(name or op) or len(names) - 1,
    )
    blocks = open_buffers([Block(64, 0, 9, 0), Block(1100, 2, 3, 0)], {0}, [program], [0.5])
    timeline = Timeline(blocks, [Scale(block.size) for block in blocks])
    alive = [blocks[number] for number in timeline.alive_at(timeline.peak_at(1))]
    assert {names[block.site]: block.size for block in alive} == {
        "": 64,
        "model/second/Tanh": 600,
        "call": 400,
        "gaps in XLA's buffer": 100,
    }

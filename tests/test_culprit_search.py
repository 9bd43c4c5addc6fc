"""The real search, on random dependency graphs. Only resolving and measuring are made up."""

from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version

from maxbatch.culprit.base import BaseEnvironment
from maxbatch.culprit.candidates import Candidates
from maxbatch.culprit.comparer import ComparedPair, EnvironmentComparer
from maxbatch.culprit.search import Search
from maxbatch.environments.commands import UnavailableError
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.metrics import METRICS
from maxbatch.results.differences import differences
from maxbatch.results.format import Comparison, Environment
from support import make_cell, make_subject


def lock_of(chosen):
    return tuple(f"{name}==1.{number}" for name, number in sorted(chosen.items()))


def numbers_in(lines):
    return {line.partition("==")[0]: int(line.rpartition(".")[2]) for line in lines}


@dataclass
class World:
    names: list
    count: int  # of each package's releases
    # Releases come in series of `width`. A package needs the other's from its own series on, or
    # with `is_locked` that very series.
    needs: list  # (package, other, width, is_locked)
    culprit: str
    first_bad: int
    broken: set
    unused: set
    measured: set = field(default_factory=set)

    def narrowed(self, spans):
        while True:
            before = dict(spans)
            for one, other, width, is_locked in self.needs:
                for low, high in [(one, other), (other, one)][: 1 + is_locked]:
                    floor, top = spans[low][0] // width * width, spans[high][1] // width * width
                    spans[high] = max(spans[high][0], floor), spans[high][1]
                    spans[low] = spans[low][0], min(spans[low][1], top + width - 1)
            if any(low > high for low, high in spans.values()):
                raise UnavailableError("It does not resolve.")
            if spans == before:
                return spans

    def resolve(self, held, moves, second):
        spans = self.narrowed({x: (moves.get(x, 0), moves.get(x, self.count - 1)) for x in held})
        for name in held:
            low, high = spans[name]
            wishes = held[name], second.get(name, -1), high
            spans[name] = (next(each for each in wishes if low <= each <= high),) * 2
            spans = self.narrowed(spans)
        return {name: low for name, (low, _) in spans.items()}

    def is_bad(self, spec):
        chosen = numbers_in(spec.lock)
        self.measured.add(spec.lock)
        if self.broken & set(chosen.items()):
            raise UnavailableError("It does not install.")
        return chosen[self.culprit] >= self.first_bad


class Base(BaseEnvironment):
    def __init__(self, comparer, spec):
        self.world, self.spec, self.lines = comparer.world, spec, spec.lock
        self.record = comparer.pool.record(spec)
        self.inventory = SimpleNamespace(modules={}, compiled=[])
        needs = self.world.needs
        self.required_by = {x: {row[0] for row in needs if row[1] == x} for x in self.world.names}

    def releases(self, package):
        return {Version(f"1.{number}"): None for number in range(self.world.count)}

    def moved(self, spec, moves, as_of=None, second_choice=(), followers=()):
        given = (numbers_in(each) for each in (spec.lock, moves.values(), second_choice))
        return replace(spec, lock=lock_of(self.world.resolve(*given)))


class Comparer(EnvironmentComparer):
    def __init__(self, world):
        self.world, self.metric = world, METRICS["max"]
        self.say = self.expect = lambda _: None
        self.model, self.run = make_subject("m", 1).model, SimpleNamespace(timelines=[])
        self.pool = SimpleNamespace(records={}, runners={}, record=self.record, install_all=list)
        self._ahead = set()

    def record(self, spec):
        packages = {name: f"1.{number}" for name, number in numbers_in(spec.lock).items()}
        return self.pool.records.setdefault(spec.name, Environment(packages=packages))

    def cell(self, spec):
        return make_cell(spec.name, 1, 2)

    def imported(self):
        return set(self.world.names) - self.world.unused

    def uninstall(self, mark):
        pass

    def compare(self, before, after, like=None):
        is_loss = self.world.is_bad(after) > self.world.is_bad(before)
        side, verdict = {"run": "", "cell": ""}, "regression" if is_loss else "unchanged"
        found = Comparison(before=side, after=side, metric="max", verdict=verdict, witness=1)
        return ComparedPair(before, after, found, differences(*map(self.record, (before, after))))

    def _scale(self, pair):
        return None

    def _matches_new_side(self, spec, pair):
        return self.world.is_bad(spec)


@st.composite
def worlds(draw, most_broken=6):
    names, count = (
        list("abcdefg"[: draw(st.integers(1, 7))]),
        draw(st.sampled_from([2, 9, 64, 999])),
    )
    names = draw(st.permutations(names))
    pairs = [(one, other) for place, one in enumerate(names) for other in names[place + 1 :]]
    needs = [
        (*pair, draw(st.integers(1, count)), draw(st.booleans()))
        for pair in pairs
        if not draw(st.integers(0, 2))
    ]
    culprit, first_bad = draw(st.sampled_from(names)), draw(st.integers(1, count - 1))
    # The ends install. Half of what does not lies beside the change, where it is in the way.
    numbers = st.integers(1, count) | st.integers(first_bad - 2, first_bad + 1)
    broken = draw(st.sets(st.tuples(st.sampled_from(names), numbers), max_size=most_broken))
    broken = {(name, number) for name, number in broken if 0 < number < count - 1}
    unused = draw(st.sets(st.sampled_from(names))) - {culprit}
    return World(names, count, needs, culprit, first_bad, broken, unused)


def search(world):
    comparer = Comparer(world)
    old, new = (
        EnvironmentSpec(name, name, lock=lock_of(dict.fromkeys(world.names, number)))
        for name, number in (("old", 0), ("new", world.count - 1))
    )
    with patch("maxbatch.culprit.candidates.BaseEnvironment", Base):
        (found,) = Search(comparer, Candidates(comparer)).culprits(comparer.compare(old, new))
    return {
        each.name: (Version(each.before).minor, Version(each.after).minor)
        for each in found.culprit.changes
    }


@settings(max_examples=150)
@given(worlds())
def test_the_culprit_is_always_among_the_blamed_and_environments_are_few(world):
    blamed = search(world)
    before, after = blamed[world.culprit]
    assert before < world.first_bad <= after
    assert not blamed.keys() & world.unused
    walks = len(world.names) if world.needs else 1
    each_walk = world.count.bit_length() + 2 + 3 * len(world.broken)
    assert len(world.measured) <= 2 + 2 * len(world.names).bit_length() + walks * each_walk


@settings(max_examples=150)
@given(worlds(most_broken=0))
def test_a_culprit_that_can_take_its_step_alone_is_blamed_alone(world):
    is_tied = any(
        world.culprit in pair and not world.first_bad % width for *pair, width, _ in world.needs
    )
    blamed = search(world)
    assert blamed[world.culprit] == (world.first_bad - 1, world.first_bad)
    assert is_tied or len(blamed) == 1

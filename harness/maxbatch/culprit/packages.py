"""Finds the smallest set of two environments' differences that carries a change."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from maxbatch.culprit.comparer import HAS_CHANGE, ComparedPair, EnvironmentComparer, Found
from maxbatch.culprit.halving import Answer, smallest_set
from maxbatch.culprit.variants import BaseEnvironment
from maxbatch.environments.cuda import cudnn_folder
from maxbatch.environments.locked import LockedPackage
from maxbatch.frameworks import family
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.results.differences import once_each
from maxbatch.results.digest import private_digest
from maxbatch.results.format import Change, Timeline
from maxbatch.units import count


def minimal_differences(comparer: EnvironmentComparer, whole: ComparedPair) -> Iterator[Found]:
    """Goes on from each set that it finds, until the new end's result is explained."""
    rest, seen = whole, set()
    while rest.verdict.is_change and rest.differences and rest.before.name not in seen:
        seen.add(rest.before.name)
        found = DifferenceMinimizer(comparer, rest).minimize()
        if not found.pair.verdict.is_change:
            return
        yield found
        if found.pair.after == whole.after:
            return
        rest = comparer.compare(found.pair.after, whole.after)


def _unit_name(change: Change) -> str:
    """A unit holds differences that only make sense together, such as the wheels of one CUDA."""
    if change.kind == "cuda" or change.name.startswith("nvidia-"):
        return "cuDNN" if "cudnn" in change.name else "CUDA"
    return f"${change.name}" if change.kind == "variable" else family(change.name)[0]


class DifferenceMinimizer:
    def __init__(self, comparer: EnvironmentComparer, pair: ComparedPair) -> None:
        self._comparer, self._pair = comparer, pair
        self._old, self._new = (BaseEnvironment(comparer, end) for end in (pair.before, pair.after))
        self._units = list(dict.fromkeys(map(_unit_name, pair.differences)))
        self._answers: dict[tuple[str, ...], Answer] = {}
        title = f"{pair.before.name}, with parts of {pair.after.name}"
        self._timeline = Timeline(title=title, marks=[])

    def minimize(self) -> Found:
        """Its pair runs from the old end to the same with the smallest set applied."""
        comparer = self._comparer
        if len(self._units) > 1:
            comparer.run.timelines.append(self._timeline)
        units = [self._units[each] for each in smallest_set(len(self._units), self._ask)]
        comparer.say(f"Confirming {', '.join(units)}")
        pair = comparer.compare(self._pair.before, self._mix(units), like=self._pair)
        # A dependency that only came or went is a passenger. One that changed version is a suspect.
        changes = once_each(pair.differences)
        suspects = [c for c in changes if _unit_name(c) in units or (c.before and c.after)]
        found = comparer.found(pair, suspects, [c for c in changes if c not in suspects])
        if len(suspects) > 1:
            parts = (tuple(other for other in units if other != each) for each in units)
            found.culprit.notes.append(
                "It takes all of these: without any one of them, the change is gone."
                if len(suspects) == len(units) and all(self._answers.get(p) is False for p in parts)
                else "These cannot be separated, so they moved together."
            )
        return found

    def _ask(self, chosen: Sequence[int], left: int) -> Answer:
        if (units := tuple(self._units[each] for each in chosen)) not in self._answers:
            label = ", ".join(units)
            self._comparer.say(f"Trying {label}, about {count(left, 'step')} left")
            mark = self._comparer.side_of(label, lambda: self._mix(units), self._pair)
            self._comparer.uninstall(mark)
            self._timeline.marks.append(mark)
            self._answers[units] = HAS_CHANGE.get(mark.side)
        return self._answers[units]

    def _mix(self, units: Sequence[str]) -> EnvironmentSpec:
        """The old end with these differences applied."""
        pair, old, new = self._pair, self._old, self._new
        if len(units) == len(self._units):
            return pair.after
        changes = [change for change in pair.differences if _unit_name(change) in units]
        installs = any(change.kind in ("package", "python", "cuda") for change in changes)
        spec = old.spec if installs else pair.before
        for change in changes:
            spec = _applied(spec, change, new.spec)
        if installs:
            lines = {LockedPackage.parse(line).name: line for line in new.lines}
            moves = {c.name: lines.get(c.name) for c in changes if c.kind == "package"}
            spec = old.moved(spec, moves, second_choice=new.lines)
            for end, base in ((pair.before, old), (pair.after, new)):
                if _content(spec) == _content(base.spec):
                    return end
        name = f"{'+'.join(units)[:60]} {private_digest(pair.before.name, _content(spec))[:4]}"
        return replace(spec, name=name, family=name)


def _applied(spec: EnvironmentSpec, change: Change, new: EnvironmentSpec) -> EnvironmentSpec:
    def taken(mine: dict[str, str], theirs: dict[str, str]) -> dict[str, str]:
        others = {name: value for name, value in mine.items() if name != change.name}
        return others | {name: value for name, value in theirs.items() if name == change.name}

    match change.kind, change.name:
        case "code", _:
            return replace(spec, checkout=new.checkout)
        case "python", _:
            return replace(spec, python=new.python)
        case "switch", "backend":
            return replace(spec, backend=new.backend)
        case "cuda", "cuda" | "cuda_home":
            version = None if new.cuda_home else change.after
            return replace(spec, cuda=version, cuda_home=new.cuda_home)
        case "cuda", _:
            folder = cudnn_folder(new)
            return replace(spec, cudnn=None if folder else change.after, cudnn_home=folder)
        case "switch", _:
            return replace(spec, switches=taken(spec.switches, new.switches))
        case "variable", _:
            return replace(spec, variables=taken(spec.variables, new.variables))
    return spec


def _content(spec: EnvironmentSpec) -> EnvironmentSpec:
    return replace(spec, name="", family="", as_of=None, lock=tuple(sorted(spec.lock or ())))

"""Finds the smallest set of two environments' differences that carries a change."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from maxbatch.culprit.comparer import ComparedPair, EnvironmentComparer
from maxbatch.culprit.halving import Answer, smallest_set
from maxbatch.culprit.variants import BaseEnvironment, family
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.locked import LockedPackage
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.results.differences import differences
from maxbatch.results.digest import private_digest
from maxbatch.results.format import Change, Mark, Timeline
from maxbatch.units import count

# Differences that only make sense together, such as the wheels of one CUDA.
Unit = list[Change]


@dataclass(frozen=True)
class MinimalDifference:
    compared: ComparedPair  # from the old end to the same with `chosen` applied
    chosen: list[Unit]
    separable: bool  # each member was shown to be needed


def _unit_name(change: Change) -> str:
    if change.kind == "cuda" or change.name.startswith("nvidia-"):
        return "cuDNN" if "cudnn" in change.name else "CUDA"
    return f"${change.name}" if change.kind == "variable" else family(change.name)[0]


def minimal_differences(
    comparer: EnvironmentComparer, whole: ComparedPair
) -> Iterator[MinimalDifference]:
    """Goes on from each set that it finds, until the new end's result is explained."""
    compared, seen = whole, set()
    while compared.differs and compared.before.name not in seen:
        seen.add(compared.before.name)
        blame = DifferenceMinimizer(comparer, compared).blame()
        if blame is None or not blame.compared.differs:
            return
        yield blame
        compared = comparer.compare(blame.compared.after, whole.after)


class DifferenceMinimizer:
    def __init__(self, comparer: EnvironmentComparer, compared: ComparedPair) -> None:
        self._comparer, self._compared, self._pool = comparer, compared, comparer.pool
        self._old, self._new = (
            BaseEnvironment(comparer, compared.before),
            BaseEnvironment(comparer, compared.after),
        )
        units = defaultdict(list)
        for change in differences(self._old.record, self._new.record):
            units[_unit_name(change)].append(change)
        self._names, self._units = list(units), list(units.values())
        self._answers: dict[tuple[int, ...], Answer] = {}
        self._timeline = Timeline(
            title=f"{compared.before.name}, with parts of {compared.after.name}", marks=[]
        )

    def blame(self) -> MinimalDifference | None:
        if not self._units:
            return None
        if len(self._units) > 1:
            self._comparer.run.timelines.append(self._timeline)
        chosen = smallest_set(len(self._units), self._ask)
        self._pool.progress.say(f"Confirming {', '.join(self._names[each] for each in chosen)}")
        compared = self._comparer.compare(
            self._compared.before, self._mix(chosen), like=self._compared
        )
        parts = (tuple(other for other in chosen if other != each) for each in chosen)
        separable = all(not part or self._answers.get(part) is False for part in parts)
        return MinimalDifference(compared, [self._units[each] for each in chosen], separable)

    def _ask(self, chosen: Sequence[int], left: int) -> Answer:
        key, label = tuple(chosen), ", ".join(self._names[each] for each in chosen)
        if key not in self._answers:
            self._pool.progress.say(f"Trying {label}, about {count(left, 'step')} left")
            self._answers[key], reason = self._measure(chosen)
            sides = {None: "skipped", True: "after", False: "before"}
            mark = {"label": label, "side": sides[self._answers[key]], "reason": reason}
            self._timeline.marks.append(Mark.model_validate(mark))
        return self._answers[key]

    def _measure(self, chosen: Sequence[int]) -> tuple[Answer, str]:
        try:
            spec = self._mix(chosen)
        except UnavailableError as error:
            return None, error.summary
        if spec in (self._compared.before, self._compared.after):
            return spec == self._compared.after, ""
        answer = self._comparer.matches_new_side(spec, self._compared)
        self._comparer.pool.release(spec.name)
        return answer

    def _mix(self, chosen: Sequence[int]) -> EnvironmentSpec:
        """The old end with these differences applied."""
        if len(chosen) == len(self._units):
            return self._compared.after
        changes = [change for each in chosen for change in self._units[each]]
        installs = any(change.kind in ("package", "python", "cuda") for change in changes)
        spec = self._old.spec if installs else self._compared.before
        for change in changes:
            spec = self._apply(spec, change)
        if installs:
            lines = {LockedPackage.parse(line).name: line for line in self._new.lines}
            moves = {c.name: lines.get(c.name) for c in changes if c.kind == "package"}
            spec = self._old.moved(spec, moves, second_choice=self._new.lines)
            for end, base in (
                (self._compared.before, self._old),
                (self._compared.after, self._new),
            ):
                if _content(spec) == _content(base.spec):
                    return end
        names = "+".join(self._names[each] for each in chosen)[:60]
        name = f"{names} {private_digest(self._compared.before.name, _content(spec))[:4]}"
        return replace(spec, name=name, family=name)

    def _apply(self, spec: EnvironmentSpec, change: Change) -> EnvironmentSpec:
        new = self._new.spec
        match change.kind, change.name:
            case "python", _:
                return replace(spec, python=new.python)
            case "switch", "backend":
                return replace(spec, backend=new.backend)
            case "cuda", "cuda" | "cuda_home":
                return replace(
                    spec, cuda=None if new.cuda_home else change.after, cuda_home=new.cuda_home
                )
            case "cuda", _:
                return replace(
                    spec, cudnn=None if new.cudnn_home else change.after, cudnn_home=new.cudnn_home
                )
            case "switch", name:
                return replace(spec, switches=_taken(spec.switches, new.switches, name))
            case "variable", name:
                return replace(spec, variables=_taken(spec.variables, new.variables, name))
        return spec


def _taken(mine: dict[str, str], theirs: dict[str, str], name: str) -> dict[str, str]:
    return {k: v for k, v in mine.items() if k != name} | {
        k: v for k, v in theirs.items() if k == name
    }


def _content(spec: EnvironmentSpec) -> EnvironmentSpec:
    return replace(spec, name="", family="", as_of=None, lock=tuple(sorted(spec.lock or ())))

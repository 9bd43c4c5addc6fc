"""Finds the smallest set of two environments' differences that carries a change."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from maxbatch.compare.differences import differences
from maxbatch.culprit.oracle import Oracle, Span
from maxbatch.culprit.variants import Base, family
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.resolve import line_name
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.measure.halving import Answer, smallest_set
from maxbatch.report.words import count
from maxbatch.results.digest import private_digest
from maxbatch.results.format import Change, Mark, Timeline

# Differences that only make sense together, such as the wheels of one CUDA.
Unit = list[Change]


@dataclass(frozen=True)
class Blame:
    span: Span  # from the near end to the same with `chosen` applied
    chosen: list[Unit]
    separable: bool  # each member was shown to be needed


def _unit_name(change: Change) -> str:
    if change.kind == "cuda" or change.name.startswith("nvidia-"):
        return "cuDNN" if "cudnn" in change.name else "CUDA"
    return f"${change.name}" if change.kind == "variable" else family(change.name)[0]


def blames(oracle: Oracle, whole: Span) -> Iterator[Blame]:
    """Goes on from each set that it finds, until the far end's result is explained."""
    span, seen = whole, set()
    while span.differs and span.before.name not in seen:
        seen.add(span.before.name)
        blame = _Mixer(oracle, span).blame()
        if blame is None or not blame.span.differs:
            return
        yield blame
        span = oracle.judge(blame.span.after, whole.after)


class _Mixer:
    def __init__(self, oracle: Oracle, span: Span) -> None:
        self._oracle, self._span, self._lab = oracle, span, oracle.bench.lab
        self._near, self._far = Base(oracle.bench, span.before), Base(oracle.bench, span.after)
        units = defaultdict(list)
        for change in differences(self._near.record, self._far.record):
            units[_unit_name(change)].append(change)
        self._names, self._units = list(units), list(units.values())
        self._answers: dict[tuple[int, ...], Answer] = {}
        self._timeline = Timeline(
            title=f"{span.before.name}, with parts of {span.after.name}", marks=[]
        )

    def blame(self) -> Blame | None:
        if not self._units:
            return None
        if len(self._units) > 1:
            self._lab.run.timelines.append(self._timeline)
        chosen = smallest_set(len(self._units), self._ask)
        self._lab.progress.say(f"Confirming {', '.join(self._names[each] for each in chosen)}")
        span = self._oracle.judge(self._span.before, self._mix(chosen), like=self._span)
        parts = (tuple(other for other in chosen if other != each) for each in chosen)
        separable = all(not part or self._answers.get(part) is False for part in parts)
        return Blame(span, [self._units[each] for each in chosen], separable)

    def _ask(self, chosen: Sequence[int], left: int) -> Answer:
        key, label = tuple(chosen), ", ".join(self._names[each] for each in chosen)
        if key not in self._answers:
            self._lab.progress.say(f"Trying {label}, about {count(left, 'step')} left")
            self._answers[key], reason = self._measure(chosen)
            sides = {None: "skipped", True: "after", False: "before"}
            mark = {"label": label, "side": sides[self._answers[key]], "reason": reason}
            self._timeline.marks.append(Mark.model_validate(mark))
        return self._answers[key]

    def _measure(self, chosen: Sequence[int]) -> tuple[Answer, str]:
        try:
            spec = self._mix(chosen)
        except UnavailableError as error:
            return None, str(error)
        if spec in (self._span.before, self._span.after):
            return spec == self._span.after, ""
        answer = self._oracle.has_change(spec, self._span)
        self._oracle.bench.release(spec)
        return answer

    def _mix(self, chosen: Sequence[int]) -> EnvironmentSpec:
        """The near end with these differences applied."""
        if len(chosen) == len(self._units):
            return self._span.after
        changes = [change for each in chosen for change in self._units[each]]
        installs = any(change.kind in ("package", "python", "cuda") for change in changes)
        spec = self._near.spec if installs else self._span.before
        for change in changes:
            spec = self._apply(spec, change)
        if installs:
            lines = {line_name(line): line for line in self._far.lines}
            moves = {c.name: lines.get(c.name) for c in changes if c.kind == "package"}
            spec = self._near.moved(spec, moves, second_choice=self._far.lines)
            for end, base in ((self._span.before, self._near), (self._span.after, self._far)):
                if _content(spec) == _content(base.spec):
                    return end
        names = "+".join(self._names[each] for each in chosen)[:60]
        name = f"{names} {private_digest(self._span.before.name, _content(spec))[:4]}"
        return replace(spec, name=name, family=name)

    def _apply(self, spec: EnvironmentSpec, change: Change) -> EnvironmentSpec:
        far = self._far.spec
        match change.kind, change.name:
            case "python", _:
                return replace(spec, python=far.python)
            case "switch", "backend":
                return replace(spec, backend=far.backend)
            case "cuda", "cuda" | "cuda_home":
                return replace(
                    spec, cuda=None if far.cuda_home else change.after, cuda_home=far.cuda_home
                )
            case "cuda", _:
                return replace(
                    spec, cudnn=None if far.cudnn_home else change.after, cudnn_home=far.cudnn_home
                )
            case "switch", name:
                return replace(spec, switches=_taken(spec.switches, far.switches, name))
            case "variable", name:
                return replace(spec, variables=_taken(spec.variables, far.variables, name))
        return spec


def _taken(mine: dict[str, str], theirs: dict[str, str], name: str) -> dict[str, str]:
    return {k: v for k, v in mine.items() if k != name} | {
        k: v for k, v in theirs.items() if k == name
    }


def _content(spec: EnvironmentSpec) -> EnvironmentSpec:
    return replace(spec, name="", family="", as_of=None, lock=tuple(sorted(spec.lock or ())))

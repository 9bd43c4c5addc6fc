"""Which findings are told together. They are joined only on what was measured of each."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from maxbatch.profile.growth import LAYERS_OUTPUTS
from maxbatch.report import growth_text
from maxbatch.report.findings import ComparisonView

# Growth speaks for a finding only where it gives this share of the change in need.
LEAST_SHARE = 0.5


@dataclass(frozen=True)
class Story:
    views: list[ComparisonView]  # in the order of their numbers

    @property
    def lead(self) -> ComparisonView:
        return self.views[0]

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(view.after.model for view in self.views))

    @property
    def title(self) -> str:
        if len(self.models) == 1:
            return f"{self.lead.after.model}: {self.lead.figures}"
        return f"{some(self.models)} got {'worse' if self.lead.is_regression else 'better'}"

    @property
    def places(self) -> str:
        return some(view.new.place for view in self.views)

    @property
    def why(self) -> str:
        """Of several models, only what is true of each."""
        if len(self.models) == 1:
            return self.lead.why
        if not (self.lead.grown and len(set(map(_kind_of_growth, self.views))) == 1):
            return ""
        side = "after" if self.lead.is_regression else "before"
        return f"In each, {growth_text.shared_cause(self.lead.grown)} {side} the change."


def some(names: Iterable[str]) -> str:
    *rest, last = every = list(dict.fromkeys(names))
    if len(every) > 3:
        rest, last = every[:2], f"{len(every) - 2} more"
    return f"{', '.join(rest)} and {last}" if rest else last


def _kind_of_growth(view: ComparisonView) -> Hashable:
    """None unless one kind of layer, or the layers' outputs as a whole, gives most of it."""
    top = view.grown
    if not (top and (top.kind or top.name == LAYERS_OUTPUTS)):
        return None
    share = growth_text.share(top, view.comparison, view.old.cell, view.after)
    return (top.kind, top.role, top.how) if share >= LEAST_SHARE else None


def _is_same_loss(one: ComparisonView, other: ComparisonView, threshold: float) -> bool:
    if not (one.is_one_model and other.is_one_model):
        return False
    amounts = [view.amount(view.new) for view in (one, other)]
    if not all(amounts):  # there is no figure to go by, as where nothing fits
        return one.value(one.new) == other.value(other.new)
    # Two batches may be the same only because they are whole numbers.
    needs = [1 + (view.comparison.need_change or 0) for view in (one, other)]
    return all(max(pair) <= min(pair) * (1 + threshold) for pair in (needs, amounts))


def _standing(view: ComparisonView) -> Hashable:
    """News is never told with what is known, nor a loss with a gain."""
    return view.verdict, view.is_main, view.known_label


def _blamed(view: ComparisonView) -> Hashable:
    return tuple((c.kind, c.name, c.before, c.after) for x in view.culprits for c in x.changes)


def _repeats(changes: list[ComparisonView], threshold: float) -> list[list[ComparisonView]]:
    """One model's same loss in several environments, measured against one baseline."""
    alike: dict[Hashable, list[list[ComparisonView]]] = defaultdict(list)
    for view in changes:
        start = view.old.name, view.metric.name
        groups = alike[_standing(view), start, _blamed(view), _kind_of_growth(view)]
        same = (g for g in groups if all(_is_same_loss(view, each, threshold) for each in g))
        if group := next(same, None):
            group.append(view)
        else:
            groups.append([view])
    return [group for groups in alike.values() for group in groups]


def stories(changes: list[ComparisonView], threshold: float) -> list[Story]:
    """Each finding is in one story, and the stories are in the order of their first findings."""
    told: dict[Hashable, list[ComparisonView]] = defaultdict(list)
    for group in _repeats(changes, threshold):
        first, cause = group[0], _blamed(group[0])
        if not cause and first.is_one_model and (kind := _kind_of_growth(first)):
            cause = kind, first.old.place, frozenset(view.new.place for view in group)
        told[_standing(first), cause or first.number] += group
    ordered = (sorted(views, key=lambda view: view.number) for views in told.values())
    return sorted(map(Story, ordered), key=lambda story: story.lead.number)

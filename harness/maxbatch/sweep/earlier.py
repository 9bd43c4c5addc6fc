"""Brings earlier runs' environments back, for the witnesses and timing that compare with them."""

import threading
from dataclasses import replace

from maxbatch.compare.differences import differences
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.recall import recall
from maxbatch.matrix.specs import CellSpec
from maxbatch.results.format import Environment
from maxbatch.sweep.lab import Lab
from maxbatch.sweep.meters import is_proved, prove_budgets, why_unusable
from maxbatch.sweep.prepare import prepare
from maxbatch.trial.variables import chosen_variables

_one_at_a_time = threading.Lock()


def earlier_spec(lab: Lab, spec: CellSpec) -> CellSpec | None:
    """Where to run the trials of a cell's earlier self. None, with a note, if nowhere."""
    run, old = lab.run.earlier_selves()[spec.id]
    record = lab.run.earlier[run].environments[old.environment_key]
    name = f"{old.environment_key}@{run}"
    with _one_at_a_time:
        if name not in lab.recalled:
            lab.progress.update(name, "building the environment again")
            lab.recalled[name] = _rebuild(lab, name, record, spec)
            lab.progress.finish(name, lab.recalled[name].problem or "ready")
        found = replace(spec, environment=replace(spec.environment, name=name))
        if not lab.recalled[name].problem:
            prove_budgets(lab, [found])
    is_proved(lab, found)
    if problem := why_unusable(lab.recalled[name], lab.budget(spec.model)):
        note = f"{name} could not be built again, so no change against it can be shown. {problem}"
        with lab.editing():
            lab.run.notes += [] if note in lab.run.notes else [note]
        return None
    return found


def _rebuild(lab: Lab, name: str, record: Environment, today: CellSpec) -> Environment:
    scrubber = lab.store.scrubber
    current = _as_stored(lab, lab.run.environments[today.environment.name])
    try:
        spec = recall(name, record, scrubber, chosen_variables(lab.matrix, today.environment))
    except UnavailableError as error:
        return Environment(problem=str(error))
    if all(change.kind in ("variable", "switch") for change in differences(record, current)):
        # Today's packages are the same, which also serves an `interpreter` that no index has.
        kept = {key: getattr(spec, key) for key in ("name", "switches", "variables", "backend")}
        spec = replace(today.environment, **kept)
    built = prepare(lab, spec, current, lab.leases, inherit=False)
    if not built.problem and (changed := differences(record, _as_stored(lab, built))):
        built.problem = f"These are no longer as they were: {', '.join(c.name for c in changed)}."
    return built


def _as_stored(lab: Lab, record: Environment) -> Environment:
    return Environment.model_validate(record.model_dump(context=lab.store.scrubber))

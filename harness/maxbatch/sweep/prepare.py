"""Builds the environments that a sweep needs, and records them."""

import contextlib

from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.provide import provide
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.results.digest import digest, guard_secrets, private_digest
from maxbatch.results.format import Environment
from maxbatch.sweep.lab import Lab
from maxbatch.sweep.stale import drop_stale
from maxbatch.trial.runner import Runner
from maxbatch.trial.variables import chosen_variables, trial_variables

REASON_CHARACTERS = 4000


def prepare_environments(lab: Lab, leases: contextlib.ExitStack) -> None:
    needed = {spec.environment.name: spec.environment for spec in lab.chosen}
    with lab.editing():
        # One that is not built now cannot be checked, so it stays only if its entry is the same.
        lab.run.environments = {
            name: record
            for name, spec in lab.matrix.environments.items()
            if (record := lab.run.environments.get(name))
            and (name in needed or record.request == _request(lab, spec))
        }
        drop_stale(lab)
    for name, spec in needed.items():
        lab.progress.update(name, "building the environment")
        record = _prepare(lab, spec, leases)
        with lab.editing():
            records = {**lab.run.environments, name: record}
            lab.run.environments = {n: records[n] for n in lab.matrix.environments if n in records}
            drop_stale(lab)
        ready = f"ready: Python {record.python}, {len(record.packages)} packages"
        lab.progress.finish(name, f"unavailable: {record.problem}" if record.problem else ready)


def _request(lab: Lab, spec: EnvironmentSpec) -> str:
    return private_digest(spec, chosen_variables(lab.matrix, spec), _hardware(lab))


def _hardware(lab: Lab) -> list[str | None]:
    return [lab.device.name, lab.device.card.driver if lab.device.card else None]


def _prepare(lab: Lab, spec: EnvironmentSpec, leases: contextlib.ExitStack) -> Environment:
    stored, request = lab.run.environments.get(spec.name), _request(lab, spec)
    variables = chosen_variables(lab.matrix, spec)
    try:
        ready = leases.enter_context(provide(lab.matrix, spec, lab.device.kind, lab.run.started))
    except UnavailableError as error:
        # An index that is down today must not cost the trials of yesterday.
        same = stored if stored and stored.request == request else None
        record = same or Environment(request=request, variables=variables)
        record.problem = lab.store.scrubber.text(str(error))[-REASON_CHARACTERS:]
        return record
    lab.runners[spec.name] = Runner(
        ready=ready,
        device=lab.device,
        folder=lab.matrix.folder,
        variables=trial_variables(ready, lab.device, variables),
        scrubber=lab.store.scrubber,
        stop=lab.stop,
    )
    record = Environment(
        python=ready.inventory.python,
        packages=ready.inventory.packages,
        lock=ready.lock,
        as_of=ready.as_of,
        variables=variables,
        request=request,
        conditions=digest(ready.content, guard_secrets(variables), _hardware(lab)),
    )
    if stored and stored.conditions == record.conditions:
        record.facts = stored.facts
        record.proofs = [proof for proof in stored.proofs if proof.result != "broken"]
    return record

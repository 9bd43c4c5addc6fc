"""Builds the environments that a sweep needs, and records them."""

import contextlib
from collections.abc import Collection

from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.ensure import ensure_environment
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.results.digest import digest, guard_secrets, private_digest
from maxbatch.results.format import Environment
from maxbatch.sweep.lab import Lab
from maxbatch.sweep.stale import drop_stale
from maxbatch.trial.runner import Runner
from maxbatch.trial.variables import chosen_variables, trial_variables

REASON_CHARACTERS = 4000
# One downloads while the other compiles.
BUILDS_AT_ONCE = 2


def prepare_environments(lab: Lab) -> None:
    needed = {spec.environment.name: spec.environment for spec in lab.chosen}
    with lab.editing():
        # One that is not built now cannot be checked, so it stays only if its entry is the same.
        lab.run.environments = {
            name: record
            for name, spec in lab.matrix.environments.items()
            if (record := lab.run.environments.get(name))
            and (name in needed or record.request == request_of(lab, spec))
        }
        drop_stale(lab)

    def build(name: str) -> None:
        lab.progress.update(name, "building the environment")
        record = prepare(lab, needed[name], lab.run.environments.get(name), lab.leases)
        with lab.editing():
            records = {**lab.run.environments, name: record}
            lab.run.environments = {n: records[n] for n in lab.matrix.environments if n in records}
            drop_stale(lab)
        ready = f"ready: Python {record.python}, {len(record.packages)} packages"
        lab.progress.finish(name, f"unavailable: {record.problem}" if record.problem else ready)

    lab.each(build, needed, min(BUILDS_AT_ONCE, lab.jobs or BUILDS_AT_ONCE))


def request_of(lab: Lab, spec: EnvironmentSpec) -> str:
    return private_digest(spec, chosen_variables(lab.matrix, spec), _hardware(lab))


def _hardware(lab: Lab) -> list[str | None]:
    return [lab.device.name, lab.device.card.driver if lab.device.card else None]


def prepare(
    lab: Lab,
    spec: EnvironmentSpec,
    stored: Environment | None,
    leases: contextlib.ExitStack,
    *,
    inherit: bool = True,
    shared: Collection[str] | None = None,
) -> Environment:
    """Gives the environment a runner, which works until `leases` is closed.

    Without `inherit`, its variables are the spec's alone, with none from `pass_env`.
    """
    request, device = request_of(lab, spec), lab.device
    variables = chosen_variables(lab.matrix, spec) if inherit else spec.variables
    try:
        ready = leases.enter_context(
            ensure_environment(lab.matrix, spec, device.kind, lab.run.started, device.card, shared)
        )
    except UnavailableError as error:
        # An index that is down today must not cost the trials of yesterday.
        same = stored if stored and stored.request == request else None
        record = same or Environment(request=request, variables=variables)
        record.problem = lab.store.scrubber.text(str(error))[-REASON_CHARACTERS:]
        return record
    lab.runners[spec.name] = Runner(
        ready=ready,
        device=device,
        deck=lab.deck,
        folder=lab.matrix.folder,
        variables=trial_variables(ready, device, variables, spec.switches),
        switches=spec.switches,
        forks=lab.forks,
        scrubber=lab.store.scrubber,
        stop=lab.stop,
    )
    asked = {"cuda": spec.cuda, "cudnn": spec.cudnn, "as_is": "yes" if spec.user_managed else None}
    chosen = filter(None, [spec.switches, spec.backend])
    record = Environment(
        python=ready.inventory.python,
        packages=ready.inventory.packages,
        lock=ready.lock,
        as_of=ready.as_of,
        variables=variables,
        framework=ready.framework,
        switches=spec.switches,
        cuda=ready.cuda.described,
        asked={key: value for key, value in asked.items() if value},
        notes=list(ready.cuda.notes),
        request=request,
        conditions=digest(ready.content, guard_secrets(variables), _hardware(lab), *chosen),
    )
    if not device.card and (spec.cuda or spec.cudnn or spec.cuda_home or spec.cudnn_home):
        record.notes.append("Its CUDA and cuDNN play no part on a CPU.")
    for note in record.notes:
        lab.progress.say(f"{spec.name}: {note}")
    if stored and stored.conditions == record.conditions:
        record.facts = stored.facts
        record.proofs = [proof for proof in stored.proofs if proof.result != "broken"]
    return record

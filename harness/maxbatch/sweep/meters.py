"""Settles which meter a sweep uses, and proves each budget under it."""

import functools
from collections.abc import Callable, Iterable

from maxbatch.environments import tensorflow
from maxbatch.matrix.specs import CellSpec, EnvironmentSpec
from maxbatch.results.format import Environment, Proof
from maxbatch.sweep.lab import Lab
from maxbatch.trial.outcome import Budget
from maxbatch.trial.proof import prove
from maxbatch.units import show_bytes


def settle_meter(lab: Lab) -> None:
    """The allocator, unless some environment of the matrix cannot enforce it."""
    if lab.matrix.meter or lab.device.card:
        lab.meter = lab.matrix.meter or "allocator"
        return
    lab.outside_pool = {
        lab.matrix.models[cell.model].family: cell.outside_pool
        for cell in lab.run.cells
        if cell.outside_pool and cell.meter == "process"
    }
    if not _without_pool(lab):
        prove_budgets(lab)
    reasons = _without_pool(lab)
    lab.meter = "process" if reasons else "allocator"
    if reasons:
        note = f"Every cell is measured by the process meter, because {reasons[0]}."
        lab.run.notes.append(note)
        lab.progress.say(note)


def _without_pool(lab: Lab) -> list[str]:
    used = {spec.environment.name: spec.environment for spec in lab.matrix.cells if spec.model.file}
    found = {
        name: _why_no_pool(spec, lab.run.environments.get(name)) for name, spec in used.items()
    }
    return [f"{name} {reason}" for name, reason in found.items() if reason]


def _why_no_pool(spec: EnvironmentSpec, record: Environment | None) -> str | None:
    if spec.backend in ("jax", "torch") or (record and record.framework in ("jax", "torch")):
        return "has a back end with no pool on a CPU"
    if record is None:  # not built in this run, so go by what it asks for
        version = tensorflow.asked_version(spec)
        if not (spec.pins or spec.requirements or spec.project or spec.interpreter):
            return "has no TensorFlow"
    elif not record.python:  # unavailable, so it is in no comparison
        return None
    elif names := tensorflow.installed(record.packages):
        version = record.packages[names[0]]
    else:
        return "has no TensorFlow"
    proofs = record.proofs if record else []
    ignored = any(proof.meter == "allocator" and proof.result == "ignored" for proof in proofs)
    if ignored or not tensorflow.era(version).cpu_pool:
        return f"has TensorFlow {version}, which ignores a cap on its CPU allocator"
    return None


def find_proof(record: Environment, budget: Budget) -> Proof | None:
    wanted = (budget.meter, budget.size)
    return next((p for p in record.proofs if (p.meter, p.budget_bytes) == wanted), None)


def why_unusable(record: Environment, budget: Budget) -> str:
    """Empty unless it could not be built, or has failed this budget's proof."""
    proof = find_proof(record, budget)
    return record.problem or (proof.reason if proof else "")


def prove_budgets(lab: Lab, specs: Iterable[CellSpec] | None = None) -> None:
    """Prove those that the cells need, up to the pool's wait, which the search need not share."""
    needed = {
        (spec.environment.name, lab.budget(spec.model)): None
        for spec in specs or lab.chosen
        # A command on a GPU has the whole card, and so no budget to prove.
        if spec.environment.name in lab.runners and not (spec.model.command and lab.device.card)
    }
    started = {
        key: lab.slots.start(functools.partial(_prove, lab, *key))
        for key in needed
        if key not in lab.proving and not find_proof(lab.record(key[0]), key[1])
    }
    lab.proving |= {key: pending.until_asleep().future for key, pending in started.items()}
    for key in started:
        if lab.proving[key].done():
            lab.proving.pop(key).result()


def is_proved(lab: Lab, spec: CellSpec) -> bool:
    """Waits for a proof that was left asleep. No result is recorded without it."""
    future = lab.proving.get((spec.environment.name, lab.budget(spec.model)))
    return future is None or future.result().result == "holds"


def confirm_proofs(lab: Lab) -> bool:
    """Whether all that were left asleep have held."""
    results = {future.result().result for future in lab.proving.values()}
    lab.proving.clear()
    return results <= {"holds"}


def _prove(lab: Lab, name: str, budget: Budget, on_idle: Callable[[float], None]) -> Proof:
    task = f"{name} under {show_bytes(budget.size)}"
    lab.progress.update(task, f"proving the budget ({budget.meter} meter)")
    proof, facts = prove(lab.runners[name], budget, on_idle)
    with lab.editing():
        lab.record(name).proofs.append(proof)
        lab.record(name).facts |= facts
    lab.progress.finish(task, proof.reason.partition("\n")[0] or "the budget holds")
    return proof

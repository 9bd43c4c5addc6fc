"""Writes a standalone script for each regression, and runs it on both sides before offering it."""

import contextlib
import re
import tokenize
from collections.abc import Callable
from functools import partial

from maxbatch.locks import machine_lock
from maxbatch.matrix.specs import CellSpec
from maxbatch.oom.evidence import find_evidence
from maxbatch.report import findings
from maxbatch.report.findings import ComparisonView
from maxbatch.report.script import FIGURE, FITS, RAN_OUT, Setting, write_script
from maxbatch.results.digest import digest
from maxbatch.results.format import Script, Side
from maxbatch.results.scrub import HIDDEN, Scrubber, looks_secret
from maxbatch.results.store import load
from maxbatch.sweep.earlier import earlier_spec
from maxbatch.sweep.lab import Lab
from maxbatch.sweep.slots import RESTING_SECONDS
from maxbatch.trial.command import arguments, named_files
from maxbatch.trial.record import excerpt
from maxbatch.trial.switches import switch_variables

PRINTED_CHARACTERS = 700

# A name, and the text that is assigned to it: `KEY = "x"`, `key: str = "x"`, `{"key": "x"}`.
_ASSIGNED = re.compile(r"""(\w+)["'\]]*\s*(?::\s*\w+\s*=|[=:,])\s*[rbf]?(["'])([^\n"']{4,}?)\2""")


def try_scripts(lab: Lab) -> None:
    """Call once all comparisons are stored."""
    regressions = _regressions(lab)
    with lab.editing():
        current = set(map(_name, regressions))
        lab.run.scripts = [script for script in lab.run.scripts if script.name in current]
    _try_all(lab, regressions)


def try_size_scripts(lab: Lab, cells: set[str]) -> None:
    """Call once the sizes of these cells are compared and stored."""
    sizes = [each for each in _regressions(lab) if each.comparison.metric == "max"]
    _try_all(lab, [each for each in sizes if each.after.id in cells])


def _regressions(lab: Lab) -> list[ComparisonView]:
    """Scripts are made from the run as it was scrubbed."""
    stored = load(lab.store.folder)
    # In a history, two pinned releases differ in the same way every night.
    return [
        t
        for t in findings.comparison_views(stored)
        if t.is_regression and (t.old.when or not stored.has_history)
    ]


def _try_all(lab: Lab, regressions: list[ComparisonView]) -> None:
    specs = {spec.id: spec for spec in lab.chosen}
    done = {script.name for script in lab.run.scripts}
    due = [
        each
        for each in regressions
        if {each.old.cell.id, each.after.id} <= specs.keys() and _name(each) not in done
    ]
    untimed = [each for each in due if each.comparison.metric != "time"]
    lab.each(lambda views: _try(lab, views, specs), untimed)
    for views in (each for each in due if each.comparison.metric == "time"):
        with machine_lock(alone=True):
            _try(lab, views, specs)


def _size(views: ComparisonView) -> int:
    result = views.after.leak if views.comparison.metric == "leak" else views.after.time
    return views.comparison.witness or (result.size if result else 0)


def _name(views: ComparisonView) -> str:
    """It changes whenever the script would."""
    model = re.sub(r"[^A-Za-z0-9_]+", "-", views.after.model).strip("-")[:40]
    key = views.old.cell.measurement, views.after.measurement, views.comparison.metric, _size(views)
    return f"repro-{model}-{digest(key)[:6]}.py".replace("--", "-")


def _try(lab: Lab, views: ComparisonView, specs: dict[str, CellSpec]) -> None:
    after = specs[views.after.id]
    before = earlier_spec(lab, after) if views.old.when else specs[views.old.cell.id]
    if not before or not {s.environment.name for s in (before, after)} <= lab.runners.keys():
        return
    sides, name = {"before": before, "after": after}, _name(views)
    lab.progress.update(name, "running it in both environments")
    settings = {side: _setting(lab, spec, _size(views)) for side, spec in sides.items()}
    needs = _needs(lab, views, after)
    text = write_script(views, name, _size(views), _source(lab, after), settings, needs)

    def run(side: str) -> str:
        spec = sides[side]
        return lab.runners[spec.environment.name].script(
            text, side, spec.model, lab.budget(spec.model)
        )

    def run_beside_trials(side: str, on_idle: Callable[[float], None]) -> str:
        on_idle(RESTING_SECONDS)  # its sleep cannot be seen, and must not keep a core from trials
        with machine_lock():
            return run(side)

    if views.comparison.metric == "time":
        logs = {side: run(side) for side in sides}
    else:
        started = {side: lab.slots.start(partial(run_beside_trials, side)) for side in sides}
        logs = {side: pending.future.result() for side, pending in started.items()}
    script = Script(
        before=Side(
            run=views.comparison.before.run if views.old.when else "", cell=views.old.cell.id
        ),
        after=views.after.id,
        metric=views.comparison.metric,
        name=name,
        text=text,
        needs=needs,
        printed={side: _printed(log, lab.store.scrubber) for side, log in logs.items()},
        confirmed=_confirms(views, logs["before"], logs["after"], lab.matrix.threshold),
    )
    with lab.editing():
        lab.run.scripts.append(script)
    lab.progress.finish(
        name, "it reproduces" if script.confirmed else "it does not reproduce, so is not offered"
    )


def _setting(lab: Lab, spec: CellSpec, size: int) -> Setting:
    runner, scrubber = lab.runners[spec.environment.name], lab.store.scrubber
    switched = switch_variables(runner.ready, runner.switches) if lab.device.card else {}
    chosen = lab.record(spec.environment.name).variables
    # A value that scrubbing changes is left to whoever runs the script.
    public = {name: value for name, value in chosen.items() if scrubber.value(value, name) == value}
    return Setting(
        switched | public, scrubber.value(arguments(spec.model, size) if spec.model.command else [])
    )


def _source(lab: Lab, spec: CellSpec) -> str:
    if not spec.model.file:
        return ""
    with tokenize.open(spec.model.file) as file:
        source = file.read()
    for name, _, value in _ASSIGNED.findall(source):
        source = source.replace(value, HIDDEN) if looks_secret(name) else source
    return lab.store.scrubber.text(source)


def _needs(lab: Lab, views: ComparisonView, spec: CellSpec) -> list[str]:
    files = [*views.old.cell.imports, *views.after.imports]
    if spec.model.command:
        for file in named_files(spec.model, lab.matrix.folder):
            with contextlib.suppress(ValueError):  # a program that the machine has, such as /bin/sh
                files.append(str(file.relative_to(lab.matrix.folder)))
    needs = [f"the file {name}" for name in sorted(set(files))]
    for party in (views.old, views.new):
        record = party.environment
        private = [name for name, value in record.variables.items() if re.search(r"<\w+>|~", value)]
        needs += [f"a value for ${name}" for name in private]
        needs += [
            f"{name} from {source}"
            for name, source in record.sources().items()
            if "file:" in source
        ]
        needs += [f"{key} on LD_LIBRARY_PATH" for key in record.cuda if key.endswith("_home")]
    return [lab.store.scrubber.text(need) for need in dict.fromkeys(needs)]


def _printed(log: str, scrubber: Scrubber) -> str:
    if results := [line for line in log.splitlines() if line.startswith("RESULT: ")]:
        log = results[-1]
    elif evidence := find_evidence(log):
        log = f"{evidence.line}\n[and then it ended, with no result]"
    return excerpt(log, PRINTED_CHARACTERS, scrubber)


def _confirms(views: ComparisonView, before: str, after: str, threshold: float) -> bool:
    if views.comparison.metric == "max":
        # An allocator may abort the process before the script can say so.
        return FITS in before and (
            RAN_OUT in after or ("RESULT: " not in after and bool(find_evidence(after)))
        )
    old, new = (FIGURE.search(log) for log in (before, after))
    if not (old and new):
        return False
    leak = views.after.leak
    least = (
        (leak.bytes_per_step or leak.bytes_per_second or 0) / 2
        if leak and views.comparison.metric == "leak"
        else 0
    )
    return float(new[1]) > max(float(old[1]) * (1 + threshold), least)

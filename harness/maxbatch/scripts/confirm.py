"""Writes a script and a snippet for each regression, and runs them before they are offered."""

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib.util import decode_source

from maxbatch.engine.engine import Engine
from maxbatch.engine.forecast import SCRIPT_TRIALS
from maxbatch.engine.group_run import Baseline, Place
from maxbatch.engine.journal import ScriptRan
from maxbatch.engine.scheduler import Job, Kind
from maxbatch.environments.libraries import HOME_VARIABLES
from maxbatch.matrix.carried import Carried
from maxbatch.matrix.specs import ModelSpec
from maxbatch.metrics import METRICS
from maxbatch.metrics.base import Attempt, Metric
from maxbatch.oom.evidence import find_evidence
from maxbatch.publish.export import Exporter
from maxbatch.report import labels
from maxbatch.results.digest import digest
from maxbatch.results.format import CellReference, Comparison, Script, Verdict
from maxbatch.scripts.assemble import ScriptSide, assemble
from maxbatch.scripts.snippet import PRINTED, Case, Written, write_snippet
from maxbatch.trial.runner import Control
from maxbatch.trial.variables import (
    SCRIPT_VARIABLES,
    attempt_variables,
    framework_variables,
    merged,
)
from maxbatch.worker.protocol import Request

_RESULT = re.compile(r"^RESULT: (fits|[-+.\de]+ [a-z ]+)$", re.M)
_FILE, _FAILED = "the file ", "It ended with"


def try_scripts(engine: Engine, exporter: Exporter, baselines: Mapping[str, Baseline]) -> None:
    run, pool = engine.run, engine.environments
    due = []
    # In a history, two pinned releases differ in the same way every night.
    for each in (each for each in run.gating() if each.verdict is Verdict.REGRESSION):
        before = after = engine.places[each.after.cell]
        if each.before.run == run.id:
            before = engine.places[each.before.cell]
        elif (environment := baselines[after.spec.id].environment) and not each.reason:
            before = replace(after, spec=replace(after.spec, environment=environment))
            if environment.checkout != after.spec.environment.checkout:
                continue  # an earlier run does not say which files that commit needs
        models = before.spec.model, after.spec.model
        # A sweep asks for a need alone where time is short.
        is_wanted = each.metric != "need" or run.is_investigation
        if before is not after and is_wanted and all(map(exporter.allows_script, models)):
            due.append((each, {"before": before, "after": after}))
    engine.forecast.later = 0
    engine.forecast.expect(SCRIPT_TRIALS * len(due))
    pool.install_all(place.spec.environment for _, places in due for place in places.values())
    printed = {e.key: e.printed for e in pool.journal.earlier if isinstance(e, ScriptRan)}
    cells = run.by_side()
    for each, places in due:
        if not any(pool.records[place.spec.environment.name].problem for place in places.values()):
            old, new = (cells[side.run, side.cell] for side in (each.before, each.after))
            case = Case(each, old, new, run.threshold)
            script, written = _write(engine, exporter, case, places)
            both = _BothSides(engine, places, _shown_by(each), printed)
            both.try_script(script)
            if written:
                both.try_snippet(script, written, case)
    pool.scheduler.run()
    run.scripts.sort(key=lambda script: script.name)


def _shown_by(comparison: Comparison) -> Metric:
    """With no size that parts the two sides, the script prints their peaks."""
    return METRICS["need" if comparison.rests_on_need else comparison.metric]


def _write(
    engine: Engine, exporter: Exporter, case: Case, places: dict[str, Place]
) -> tuple[Script, Written | None]:
    comparison, old, new = case.comparison, case.old, case.new
    metric, shown = METRICS[comparison.metric], _shown_by(comparison)
    size, model = shown.script_size(comparison, new), places["after"].spec.model
    plain = re.sub(r"\W+", "-", model.name, flags=re.ASCII).strip("-")[:40].strip("-")
    mark = digest(old.measurement_id, new.measurement_id, metric.name, size)[:6]
    name = f"repro-{plain}-{mark}.py"
    attempt = Attempt(size, shown.name, steps=max(old.steps, new.steps))
    folder = engine.environments.matrix.folder
    carried = {label: place.carried(folder) for label, place in places.items()}
    sides = {k: _side(engine, exporter, place, attempt, carried[k]) for k, place in places.items()}
    needs = [f"{_FILE}{name}" for each in carried.values() for name in each.left_out]
    for side in sides.values():
        record = side.environment
        needs += [f"a value for ${key}" for key in record.variables if key not in side.variables]
        needs += [f"{key} from {place}" for key, place in record.sources().items() if "<" in place]
        homes = [key for key in record.cuda if key.endswith("_home")]
        needs += [f"the folder of {key} in ${HOME_VARIABLES[key]}" for key in homes]
    needs = list(dict.fromkeys(needs))
    values = metric.side_value(comparison, old, new), metric.side_value(comparison, new, old)
    finding = (
        f"The {metric.title(new)} is {values[0]} in {old.id}, and {values[1]} in {new.id}, on a "
        f"{labels.device_label(new)}. This runs {new.search} {size} in each."
    )
    finding += " It prints the peak memory, which grew." * comparison.rests_on_need
    comments = [finding, *(f"It also needs {need}." for need in needs)]
    earlier = comparison.before.run if comparison.before.run != engine.run.id else ""
    script = Script(
        before=CellReference(run=earlier, cell=old.id),
        after=new.id,
        metric=metric.name,
        name=name,
        text=assemble(name, comments, _shipped_source(model), sides),
        needs=needs,
    )
    sources = {k: _whole_source(place, carried[k]) for k, place in places.items()}
    return script, write_snippet(case, sources, sides)


def _shipped_source(model: ModelSpec) -> str:
    return decode_source(model.file.read_bytes()) if model.file and model.is_shipped else ""


def _whole_source(place: Place, carried: Carried) -> str:
    """Of a model that needs no other file."""
    own = [*carried.texts.values()] if not carried.left_out else []
    return own[0] if len(own) == 1 else _shipped_source(place.spec.model)


def _side(
    engine: Engine, exporter: Exporter, place: Place, attempt: Attempt, carried: Carried
) -> ScriptSide:
    name, meter, metric = place.spec.environment.name, place.meter, METRICS[attempt.purpose]
    runner, private = engine.environments.runners[name], engine.environments.records[name]
    record = exporter.export(private)
    variables = attempt_variables(metric, meter, 1)
    variables |= framework_variables(runner.installed, runner.device)
    if meter.device == "gpu":
        switched = runner.framework.switch_variables(runner.switches, record.packages)
        variables = merged(variables, switched, runner.imitation(place.spec.model))
    else:
        variables["CUDA_VISIBLE_DEVICES"] = ""
        # Its default depends on the processor, and it moves the peak by up to a third.
        if onednn := record.facts.get("oneDNN"):
            variables["TF_ENABLE_ONEDNN_OPTS"] = str(int(onednn == "on"))
    public = dict(record.variables.items() & private.variables.items())
    variables = merged(variables, runner.own_variables(place.spec.model), public)
    request = _portable(runner.request(place.spec.model, meter, attempt), carried)
    variables |= SCRIPT_VARIABLES if request.script else {}
    limit = None if metric.follows_memory or metric.runs_alone else meter.resident_limit
    return ScriptSide(record, request, variables, limit, [*runner.installed.cuda.places])


def _portable(request: Request, carried: Carried) -> Request:
    """With the names that files have in the script, and no path of this machine."""
    names = {str(path): name for path, name in carried.names.items()}
    if script := request.script:
        edits = {names[path]: each for path, each in script.edits.items() if path in names}
        request = request._replace(script=script._replace(edits=edits))
    model = names.get(request.model or "")
    return request._replace(model=model, files=carried.texts, relocation=None)


@dataclass(frozen=True)
class _BothSides:
    engine: Engine
    places: dict[str, Place]
    metric: Metric
    known: dict[str, str]  # what the journal has of earlier runs

    def try_script(self, script: Script) -> None:
        engine, pool = self.engine, self.engine.environments
        is_whole = not any(need.startswith((_FILE, "a value")) for need in script.needs)

        def work(side: str, control: Control) -> str:
            place = self.places[side]
            runner = pool.runners[place.spec.environment.name]
            return runner.script(
                script.text, side, place.spec.model, place.meter, is_whole, control
            )

        def conclude(printed: dict[str, str]) -> bool:
            script.printed = printed
            before, after = (each.removeprefix("RESULT: ") for each in printed.values())
            cell, threshold = engine.cells[script.after], engine.run.threshold
            script.confirmed = self.metric.script_confirms(before, after, cell, threshold)
            engine.run.scripts.append(script)
            return script.confirmed

        self._start(script.name, script.text, work, conclude)

    def try_snippet(self, script: Script, written: Written, case: Case) -> None:
        """In an empty folder, and with only those variables of the matrix that it names."""
        snippet, runners = written.snippet, self.engine.environments.runners

        def work(side: str, control: Control) -> str:
            place = self.places[side]
            runner = runners[place.spec.environment.name]
            runner = replace(runner, spec=replace(runner.spec, variables=written.variables[side]))
            return runner.script(snippet.text, side, place.spec.model, place.meter, True, control)

        def conclude(printed: dict[str, str]) -> bool:
            snippet.printed = printed
            script.snippet = snippet if case.is_shown_by(*printed.values()) else None
            return bool(script.snippet)

        name = script.name.replace("repro", "snippet", 1).removesuffix(".py")
        self._start(name, digest(script.text, snippet.text, snippet.setup), work, conclude)

    def _start(
        self,
        name: str,
        key: str,
        work: Callable[[str, Control], str],
        conclude: Callable[[dict[str, str]], bool],
    ) -> None:
        pool = self.engine.environments
        printed: dict[str, str] = {}

        def take(side: str, result: str) -> None:
            printed[side] = result
            if len(printed) == len(self.places):
                shows_it = conclude({side: printed[side] for side in self.places})
                outcome = "reproduces" if shows_it else "does not reproduce, so is not offered"
                pool.progress.finish(name, f"it {outcome}")

        def on_end(side: str, log: str | None) -> None:
            if log is not None:
                pool.journal.keep_log(f"{name}-{side}", log)
                if not (result := _result(log)).startswith(_FAILED):
                    pool.journal.add(ScriptRan(key=digest(key, side), printed=result))
                take(side, result)

        pool.progress.update(name, "running it in both environments")
        kind: Kind = "alone" if self.metric.runs_alone else "trial"
        for side in self.places:
            if result := self.known.get(digest(key, side)):
                take(side, result)
                continue
            rank = int(side == "before")  # the side that runs out of memory sleeps, so goes first
            run, end = functools.partial(work, side), functools.partial(on_end, side)
            pool.scheduler.submit(Job(kind, run, end, rank=rank))


def _result(log: str) -> str:
    """Only what is recognised. An allocator may abort the process before the script can speak."""
    if found := _RESULT.findall(log):
        return f"RESULT: {found[-1]}"
    if lines := list(PRINTED.finditer(log)):
        return lines[-1][0]
    if evidence := find_evidence(log):
        return f"RESULT: out of memory: {evidence.recognised}"
    errors = re.findall(r"^[\w.]*?(\w*(?:Error|Exception))\b", log, re.M)
    return f"{_FAILED} {errors[-1] if errors else 'no result'}."

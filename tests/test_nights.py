"""Random sequences of nights through the real commands, held against a plain account of the gate.

Only the trials' processes, the building of environments and the clock are simulated, and no
page is drawn.
"""

import contextlib
import itertools
import json
import shutil
import sys
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from unittest.mock import Mock

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from maxbatch import cli
from maxbatch.engine import environment_pool, start
from maxbatch.results.digest import file_digest
from maxbatch.results.format import Trial
from maxbatch.trial.runner import Runner, TrialResult
from maxbatch.worker.protocol import FileUsed
from support import MIB

BUDGET = 16
GATE = "--history", "history", "--fail-on-regression"
INDEX = Path("history/baselines.json")
picks, factors = st.integers(0, 11), st.sampled_from([1, 2, 4])


def simulated_trial(runner, model, meter, attempt, control):
    """A sample takes the MiB that the model's file starts with, times the environment's FACTOR."""
    need, files = attempt.size, []
    if model:
        need *= int(model.file.read_text().split()[2]) * int(runner.variables["FACTOR"]) * MIB
        files = [FileUsed(str(model.file), "code", file_digest(model.file))]
    outcome, peak = ("fit", need) if need <= meter.size else ("oom", None)
    trial = Trial(**attempt._asdict(), outcome=outcome, peak_bytes=peak, seconds=1)
    return TrialResult(trial=trial, files=files), ""


def maxbatch(*arguments):
    return cli.run(arguments)


def pick(among, number):
    return list(among)[number % len(among)]


@dataclass
class Night:
    file: Path
    sizes: dict
    code: int
    failed: set


class Nights(RuleBasedStateMachine):
    def __init__(self, clock):
        super().__init__()
        self.clock, self.edits = clock, itertools.count()
        self.tables = {"environments": {"e0": 1, "e1": 1}, "models": {"m0": 1, "m1": 1}}
        self.nights, self.baselines, self.archive = [], {}, {}
        self.has_lost_records = False  # the index and a night at once, so a doubt may be red too
        self.write()
        self.night()

    def write(self):
        environments, models = self.tables.values()
        for name, mib in models.items():
            Path(f"{name}.py").write_text(
                f"MIB = {mib}  # edit {next(self.edits)}\ndef build(batch): ...\n"
            )
        matrix = {
            "device": "cpu",
            "memory": f"{BUDGET}MiB",
            "environments": {
                name: {"interpreter": sys.executable, "env": {"FACTOR": factor}}
                for name, factor in environments.items()
            },
            "models": {name: {"use": f"{name}.py"} for name in models},
        }
        Path("m.yaml").write_text(json.dumps(matrix))

    def sizes(self, environment=None):
        environments, models = self.tables.values()
        return {
            f"{m}@{e}": BUDGET // (environments[e] * models[m])
            for m, e in itertools.product(models, environments)
            if environment in (None, e)
        }

    @rule(kind=st.sampled_from(["environments", "models"]), number=picks, factor=factors)
    def edit_or_upgrade(self, kind, number, factor):
        self.tables[kind][pick(self.tables[kind], number)] = factor
        self.write()

    @rule(
        kind=st.sampled_from(["environments", "models"]),
        change=st.sampled_from(["rename", "delete", "add"]),
        number=picks,
        factor=factors,
    )
    def change_the_cells(self, kind, change, number, factor):
        table = self.tables[kind]
        if change == "rename" or (change == "delete" and len(table) > 1):
            del table[pick(table, number)]
        if change != "delete":
            table[f"{kind[0]}{number % 3}"] = factor
        self.write()

    @rule(days=st.integers(-400, 400))
    def move_the_clock(self, days):
        self.clock.now.return_value += timedelta(days)

    # Nothing could tell a history without its index and its newest night from an earlier copy.
    @rule(number=picks)
    def delete_or_restore_a_night(self, number):
        night = pick(self.nights, number)
        if not night.file.exists():
            night.file.parent.mkdir()
            night.file.write_bytes(self.archive[night.file])
        elif INDEX.exists() or night is not self.nights[-1]:
            self.archive[night.file] = night.file.read_bytes()
            shutil.rmtree(night.file.parent)
        self.note_losses()

    @precondition(lambda self: self.nights[-1].file.exists())
    @rule()
    def delete_the_index(self):
        INDEX.unlink(missing_ok=True)
        self.note_losses()

    def note_losses(self):
        self.has_lost_records |= not (INDEX.exists() or all(n.file.exists() for n in self.nights))

    @rule(
        out=st.sampled_from(["out", "other"]),
        shards=st.sampled_from([0, 0, 2]),
        number=st.none() | picks,
    )
    def night(self, out="out", shards=0, number=None):
        environment = None if number is None else pick(self.tables["environments"], number)
        sweep = "sweep", "m.yaml", *(["--env", environment] if environment else [])
        stored = set(Path("history").glob("*/results.json"))
        if shards:
            for each in "12":
                options = "--shard", f"{each}/2", "--out", f"shard-{each}", "--history", "history"
                assert maxbatch(*sweep, *options) == 0
            code = maxbatch("report", "shard-1", "shard-2", "--out", "merged", *GATE)
        else:
            code = maxbatch(*sweep, "--out", out, *GATE)
        (file,) = set(Path("history").glob("*/results.json")) - stored
        self.check(Night(file, self.sizes(environment), code, set()))

    def check(self, night):
        before = {name: self.baselines.get(name, night) for name in night.sizes}
        removed = self.baselines.keys() - self.sizes().keys()
        gone = {name for name in before if not before[name].file.exists()}
        lost = {name for name in before if night.sizes[name] < before[name].sizes[name]}
        assert night.code in ((1, 3) if lost or removed else (0, 1, 3))
        if not self.has_lost_records:
            assert night.code == (1 if lost - gone else 3 if gone or removed else 0)
        night.failed = lost | removed | (set() if self.has_lost_records else gone)
        for name in before.keys() - gone:
            if before[name] is night or night.sizes[name] > before[name].sizes[name]:
                self.baselines[name] = night
        self.nights.append(night)

    @rule()
    def accept(self):
        night, code = self.nights[-1], maxbatch("accept", "history", "--why", "it is meant")
        if not self.has_lost_records or night.failed:
            assert code == (0 if night.failed and night.file.exists() else 2)
        if code == 0:
            cells = set(json.loads(Path("history/accepted.json").read_bytes())[-1]["cells"])
            assert cells >= night.failed if self.has_lost_records else cells == night.failed
            for name in cells:
                self.baselines.pop(name, None)
            self.baselines |= dict.fromkeys(cells & night.sizes.keys(), night)
            night.failed = set()

    @rule()
    def a_steady_night_after_accept_is_green(self):
        self.night()
        if self.nights[-1].code:
            self.accept()
            self.night()
        assert self.nights[-1].code == 0


@pytest.mark.parametrize("histories", [9, pytest.param(36, marks=pytest.mark.slow)])
def test_no_unaccepted_loss_is_ever_green(tmp_path, monkeypatch, histories):
    clock, built, build = Mock(), [], environment_pool.ensure_environment

    def build_once(*arguments):
        if not built:
            with build(*arguments) as environment:
                built.append(replace(environment, lock=""))
        return contextlib.nullcontext(built[0])

    def in_a_new_folder():
        (folder := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
        monkeypatch.chdir(folder)
        clock.now.return_value = datetime.fromisoformat("2026-01-01T03:00Z")
        return Nights(clock)

    monkeypatch.setenv("MAXBATCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Runner, "trial", simulated_trial)
    monkeypatch.setattr(environment_pool, "ensure_environment", build_once)
    monkeypatch.setattr(start, "datetime", clock)
    monkeypatch.setattr("maxbatch.report.html.render", lambda *_: "maxbatch")
    limits = settings(
        max_examples=histories, stateful_step_count=25, suppress_health_check=HealthCheck
    )
    run_state_machine_as_test(in_a_new_folder, settings=limits)

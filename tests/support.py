"""Drives maxbatch as a user does: files in a folder, and the command in a process."""

import json
import shlex
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from maxbatch.engine.journal import TrialEnded, read_journal
from maxbatch.matrix.specs import ModelSpec
from maxbatch.metrics.base import Subject
from maxbatch.results.format import Cell, Trial

ROOT = Path(__file__).parent.parent
NOX = (sys.executable, "-m", "nox", "--noxfile", str(ROOT / "noxfile.py"))
MIB = 2**20
HERE = f"interpreter: {json.dumps(sys.executable)}"

# MIB_PER_SAMPLE of written pages, with no framework.
PAGES = """
import os

def build(batch):
    return lambda: b"x" * int(batch * float(os.environ.get("MIB_PER_SAMPLE", 4)) * 2**20)
"""


@dataclass
class Workspace:
    folder: Path
    variables: dict

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def start(self, *arguments, program=(sys.executable, "-m", "maxbatch"), **variables):
        return subprocess.Popen(
            [*program, *map(str, arguments)],
            cwd=self.folder,
            env=self.variables | {"PWD": str(self.folder)} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )

    def run(self, *arguments, code=0, **options):
        with self.start(*arguments, **options) as process:
            output = process.communicate()[0]
        assert process.returncode == code, output
        return output

    def sweep(self, *arguments, code=0, **options):
        self.output = self.run("sweep", "m.yaml", "--out", "out", *arguments, code=code, **options)
        return self.results()

    def results(self, folder="out"):
        return Results(json.loads((self.folder / folder / "results.json").read_bytes()))

    def journal(self, folder="out"):
        """The trials of cells that have ended, in order."""
        ended = (e for e in read_journal(self.folder / folder) if isinstance(e, TrialEnded))
        return [e for e in ended if e.result and e.result.files]

    def report(self):
        return (self.folder / "out/report.html").read_text(encoding="utf-8")


def on_another_processor(unlike):
    """The program, on a machine whose `processor` or `instructions` are not this one's."""
    change = f"from maxbatch.device import host; host.{unlike} = lambda: 'other'"
    run = "import runpy; runpy.run_module('maxbatch', run_name='__main__')"
    return sys.executable, "-c", f"{change}; {run}"


def next_step(said):
    """The arguments of the command that a sweep ends with."""
    program, *arguments = shlex.split(said.splitlines()[-1])
    assert program == "maxbatch"
    return arguments


def python_of(work, environments, device="gpu"):
    """Builds the one environment that this YAML describes."""
    work.write("e.yaml", f"device: {device}\nenvironments: {environments}\nmodels: {{fpn: }}")
    return Path(work.run("env", "build", "e.yaml").partition("ready: ")[2].rpartition(" (")[0])


class Repository:
    """A project in git whose script has its memory from an imported module."""

    def __init__(self, work):
        self.work = work
        self.git("init", "-qb", "main")
        work.write(".gitignore", "out*\ndata\n")
        script = """
            from lib.net import MIB
            BATCH = 8
            for step in range(10**9):
                len(b"x" * (BATCH * MIB << 20))
            """
        self.commit({"train.py": script, "lib/net.py": "MIB = 6"})

    def git(self, *arguments):
        author = "-c", "user.name=test", "-c", "user.email=test@example.org"
        return self.work.run(*author, *arguments, program=["git"]).strip()

    def commit(self, files):
        for name, text in files.items():
            self.work.write(name, text)
        self.git("add", "-A")
        self.git("commit", "-qm", f"Change {' '.join(files)}")
        return self.git("rev-parse", "HEAD")

    def branch_that_doubles(self):
        """Gives the commit that does. Main goes on meanwhile."""
        self.git("checkout", "-qb", "feature")
        commits = [
            self.commit({"lib/net.py": f"MIB = {n}  # {i}"})
            for i, n in enumerate([6, 6, 12, 12, 12])
        ]
        self.git("checkout", "-q", "main")
        self.commit({"notes.txt": ""})
        self.git("checkout", "-q", "feature")
        return commits[2]


class Results(dict):
    def cell(self, name):
        return next(cell for cell in self["cells"] if cell["id"] == name)

    def verdicts(self, metric="max"):
        rows = [row for row in self["comparisons"] if row["metric"] == metric]
        return {row["after"]["cell"]: row["verdict"] for row in rows}


class Quiet:
    def say(self, *_):
        pass

    update = finish = time_left = say


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def make_cell(name, largest, first_oom, status="measured", **fields):
    defaults = {
        "id": f"m@{name}",
        "environment": name,
        "model": "m",
        "model_hash": "hash",
        "device": "cpu",
        "device_name": "a processor",
        "meter": "allocator",
        "budget_bytes": 256 * MIB,
        "timeout": 1,
        "measurement_id": name,
    }
    return Cell(max=largest, first_oom=first_oom, status=status, **defaults | fields)


def make_subject(name, budget, search="batch", limit=65536, step=1, require=None):
    fields = {"search": search, "step": step, "require": require}
    model = ModelSpec(
        "m",
        "m",
        None,
        None,
        {},
        None,
        ("max",),
        limit=limit,
        timeout=1,
        duration=1,
        size=None,
        **fields,
    )
    return Subject(make_cell(name, None, None, "unfinished", budget_bytes=budget, **fields), model)


def add_witness(cell, partner, size, outcomes):
    cell.trials += [
        Trial(size=size, purpose="witness", outcome=o, seconds=1, partner=partner.measurement_id)
        for o in outcomes
    ]

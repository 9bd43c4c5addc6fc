"""An investigation, a matrix of 50 cells and a year of nights, made of real runs' records."""

from datetime import timedelta
from pathlib import Path

from maxbatch.publish.history import History, Index
from maxbatch.publish.trends import set_in_history
from maxbatch.results.format import CellReference, Earlier, Snippet, Status, Verdict
from maxbatch.results.store import load
from support import ROOT

OLD, NEW = "tf2.15", "tf2.22"
# Each stands for one of the sweep's models. Only pixelshuffler lost nothing.
MODELS = {
    "resnet_probe": "direct_call",
    "fpn": "fpn",
    "deeplab_aspp": "deeplab_aspp",
    **{f"autoencoder[width={16 * n}]": "pixelshuffler" for n in range(1, 8)},
}


def stored(name):
    return load(ROOT / f"tests/stored/{name}.json")


def changed(record, **fields):
    return record.model_copy(update=fields)


def investigation():
    """Its snippet comes from another run of the same model, between the same environments."""
    run, snippet = stored("investigation"), ROOT / "tests/stored/snippet.json"
    run.scripts[0].snippet = Snippet.model_validate_json(snippet.read_bytes())
    return run


class Copies:
    def __init__(self):
        self.run = stored("sweep")
        self.cells = {(cell.model, cell.environment): cell for cell in self.run.cells}
        self.judged = {each.after.cell: each for each in self.run.comparisons}

    def cell(self, model, environment, like):
        cell = self.cells[MODELS[model], like]
        return changed(cell, id=f"{model}@{environment}", model=model, environment=environment)

    def comparison(self, before, after, like):
        """Each side is a run's id and a cell."""
        real = self.judged[f"{MODELS[after[1].model] if like == NEW else 'pixelshuffler'}@{NEW}"]
        old, new = (CellReference(run=run, cell=cell.id) for run, cell in (before, after))
        return changed(real, before=old, after=new)


def fifty_cells():
    """Ten models in five environments. Three lose in the last three, and two have no verdict."""
    real, likes = Copies(), {OLD: OLD, "tf2.15-py311": OLD, "tf2.20": NEW, "tf2.21": NEW, NEW: NEW}
    run = changed(real.run, cells=[], comparisons=[], scripts=[])
    run.environments = {name: run.environments[like] for name, like in likes.items()}
    for model in MODELS:
        first, *later = cells = [real.cell(model, *each) for each in likes.items()]
        run.cells += cells
        for cell in later:
            sides = (run.id, first), (run.id, cell)
            run.comparisons.append(real.comparison(*sides, likes[cell.environment]))
    run.planned = [cell.id for cell in run.cells]
    run.cells[-1].status, run.cells[-1].max = Status.FAILED, None
    run.cells[-1].reason = "At batch 1: ValueError at model.py:12"
    run.comparisons[-1].verdict, run.comparisons[-1].reason = Verdict.NOT_COMPARABLE, "No result."
    run.comparisons[-6].verdict = Verdict.INCONCLUSIVE
    run.comparisons[-6].reason = "The need varies too much between processes."
    return run


def a_year():
    """`nightly` is bad for a month, is mended, and goes bad again. `latest` follows it tonight."""
    real, nights = Copies(), []
    names = "pinned", "latest", "nightly"
    cells = {(m, e, v): real.cell(m, e, v) for m in MODELS for e in names for v in (OLD, NEW)}
    for day in range(365):
        is_bad = False, day == 364, 120 <= day < 150 or day >= 300
        likes = {name: NEW if bad else OLD for name, bad in zip(names, is_bad, strict=True)}
        night = changed(real.run, id=f"n{day}", has_history=True, comparisons=[], scripts=[])
        night.started += timedelta(day - 364)
        night.environments = {name: night.environments[like] for name, like in likes.items()}
        night.cells = [cells[model, *each] for model in MODELS for each in likes.items()]
        for cell in night.cells if day else ():
            sides = ("n0", cells[cell.model, cell.environment, OLD]), (night.id, cell)
            night.comparisons.append(real.comparison(*sides, likes[cell.environment]))
        nights.append(night)
    first, run = nights[0], nights[-1]
    run.planned = [cell.id for cell in run.cells]
    run.earlier = {"n0": Earlier(**{name: getattr(first, name) for name in Earlier.model_fields})}
    by_id = {night.id: night for night in nights}
    set_in_history(run, History(Path(), Index(nights=list(by_id), baselines={}), by_id, {}, []))
    return run

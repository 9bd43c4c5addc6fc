"""From a `models:` entry to its models. A model's file is read, and never run."""

import ast
import os
import re
from collections.abc import Iterator
from pathlib import Path

from maxbatch import paths
from maxbatch.errors import suggest
from maxbatch.matrix.document import Place
from maxbatch.matrix.expand import expand
from maxbatch.matrix.schema import Axis, ModelEntry
from maxbatch.matrix.script import ScriptError
from maxbatch.matrix.script.plan import ScriptPlan, bindings_of_build, is_script, plan_script
from maxbatch.matrix.script.source import Module, read_module
from maxbatch.matrix.specs import ModelSpec
from maxbatch.matrix.values import parameter

PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_]\w*)\}")

# Each parameter's default, or None where it must be given.
Defaults = dict[str, ast.expr | None]


def _read_signature(module: Module, folder: Path) -> tuple[Defaults, bool]:
    """The parameters of the file's `build`, and whether it takes any others."""
    *_, last = bindings_of_build(module, folder)
    if not isinstance(last, ast.FunctionDef) or last.decorator_list or last not in module.tree.body:
        return {}, True  # made at run time, so only a trial can tell
    positional = [arg.arg for arg in last.args.args]
    defaults: Defaults = dict.fromkeys(positional)
    defaults |= zip(reversed(positional), reversed(last.args.defaults), strict=False)
    defaults |= zip([arg.arg for arg in last.args.kwonlyargs], last.args.kw_defaults, strict=True)
    return defaults, last.args.kwarg is not None


def expand_model(
    top: Place, family: str, entry: ModelEntry, batch_places: dict[str, str]
) -> Iterator[ModelSpec]:
    """Also notes where each script has its batch."""
    place = top.at("models", family)
    try:
        files, kinds, scripts = _files(place, family, entry)
    except ScriptError as error:
        place.at("batch_name" if entry.batch_name else "use").fail(
            f"{error}{'' if str(error).endswith(('.', '?')) else '.'}"
        )
    batch_places |= {use: plan.batch_place for use, plan in scripts.items() if plan.batch_place}
    kinds |= {"batch": int, entry.search: int}
    for key, axis in entry.params.items():
        options = tuple(parameter(option, kinds.get(key)) for option in axis.options)
        entry.params[key] = Axis(options, axis.listed)
    _check_sizes(place, entry)
    firsts: dict[str, str] = {}
    for name, fields in expand(family, entry):
        use, params = fields.pop("use"), fields["params"]
        plan = scripts.get(use or family)
        all_but_compared = use, fields["memory"], params | {fields.pop("compare"): None}
        first = firsts.setdefault(repr(all_but_compared), name)
        # The comparison of the largest size has the need in it.
        asked = (each for each in entry.measure if each != "need" or "max" not in entry.measure)
        fields["measure"] = tuple(dict.fromkeys(asked))
        fields["size"] = params.get(entry.search, 1 if _has_no_size(entry, plan) else None)
        fields |= {"is_script": bool(plan), "finds_batch": bool(plan and plan.batch_place)}
        fields["compared_with"] = first if first != name else None
        yield ModelSpec(name, family, files.get(use or family), **fields)


def _placeholders(entry: ModelEntry) -> tuple[str, ...]:
    return tuple(dict.fromkeys(PLACEHOLDER.findall("\0".join(entry.command or entry.args))))


def _is_sized(entry: ModelEntry) -> bool:
    """A command or a script that is only followed or timed need not take a size."""
    is_asked = {"max", "need"} & {*entry.measure} or entry.require or entry.batch_name
    return bool(is_asked) or entry.search in _placeholders(entry)


def _has_no_size(entry: ModelEntry, plan: ScriptPlan | None) -> bool:
    return bool(entry.command or (plan and not plan.batch_place)) and not _is_sized(entry)


def _check_sizes(place: Place, entry: ModelEntry) -> None:
    if entry.limit < entry.step:
        place.at("limit").fail(f"'limit' is under 'step'. Raise it to {entry.step}.")
    if entry.steps and entry.command:
        place.at("steps").fail("a command runs its own steps. Remove 'steps'.")
    if entry.require and (entry.require > entry.limit or entry.require % entry.step):
        message = "'require' is never tried. Make it a multiple of 'step', at most 'limit'."
        place.at("require").fail(message)
    for name in {"batch", entry.search} & entry.params.keys():
        if not all(type(size) is int and size > 0 for size in entry.params[name].options):
            place.at("params", name).fail(f"'{name}' takes a whole number from 1 up.")
    if "leak" in entry.measure and entry.duration > entry.timeout / 2:
        message = f"a leak is followed for {entry.duration:g} s, over half of 'timeout'."
        place.at("timeout").fail(f"{message} Raise 'timeout' or lower 'duration'.")
    if entry.compare:
        lists = [name for name, axis in entry.params.items() if len(axis.options) > 1]
        if entry.compare not in lists:
            message = f"'{entry.compare}' is not a parameter with several values."
            place.at("compare").fail(f"{message} {suggest(entry.compare, lists)}")


def _files(
    place: Place, family: str, entry: ModelEntry
) -> tuple[dict[str, Path], dict[str, type], dict[str, ScriptPlan]]:
    """The file behind each `use`, the parameters' types, and the plans of the scripts."""
    if entry.command:
        if entry.use:
            place.at("use").fail("a model has 'use' or 'command'. Remove one.")
        for key in (key for key in ("args", "batch_name") if getattr(entry, key)):
            place.at(key).fail(f"a command has its own arguments. Remove '{key}'.")
        if "/" in entry.command[0] and not PLACEHOLDER.search(entry.command[0]):
            place.at("command").existing_path(entry.command[0])
        names = _placeholders(entry)
        _check_parameters(place, entry, "the command", dict.fromkeys(names), takes_any=False)
        return {}, dict.fromkeys(names, str), {}  # a program gets its arguments as they were typed
    files: dict[str, Path] = {}
    kinds: dict[str, type] = {}
    scripts: dict[str, ScriptPlan] = {}
    for use in entry.use.options if entry.use else [family]:
        files[use] = _file(place.at("use"), use)
        module = read_module(files[use])
        if entry.args or entry.batch_name or is_script(module, place.folder, entry.search):
            scripts[use] = _plan(place, entry, use, files[use])
            kinds |= dict.fromkeys(_placeholders(entry), str)
            continue
        defaults, takes_any = _read_signature(module, place.folder)
        _check_parameters(place, entry, use, defaults, takes_any=takes_any)
        kinds |= {key: type(d.value) for key, d in defaults.items() if isinstance(d, ast.Constant)}
    return files, kinds, scripts


def _plan(place: Place, entry: ModelEntry, use: str, file: Path) -> ScriptPlan:
    names = _placeholders(entry)
    if entry.search in names and entry.batch_name:
        place.at("batch_name").fail(f"'args' has {{{entry.search}}} already. Remove one.")
    finds = entry.search not in names and bool(entry.search == "batch" or entry.batch_name)
    try:
        plan = plan_script(file, place.folder, entry.batch_name, finds_batch=finds)
    except ScriptError:
        if _is_sized(entry) or entry.search in entry.params:
            raise
        plan = plan_script(file, place.folder, None, finds_batch=False)
    taken = dict.fromkeys([*names, *([entry.search] if plan.batch_place else [])])
    _check_parameters(place, entry, use, taken, takes_any=False, plan=plan)
    return plan


def _file(place: Place, use: str) -> Path:
    if use.lower().endswith((".py", ".ipynb")) or "/" in use:
        return Path(os.path.normpath(place.existing_path(use)))
    shipped = {file.stem: file for file in sorted(paths.MODELS.glob("*.py"))}
    if use not in shipped:
        hint = f"{suggest(use, shipped)} For a file of your own, write 'use: ./{use}.py'."
        place.fail(f"unknown model '{use}'. {hint}")
    return shipped[use]


def _check_parameters(
    place: Place,
    entry: ModelEntry,
    owner: str,
    defaults: Defaults,
    *,
    takes_any: bool,
    plan: ScriptPlan | None = None,
) -> None:
    given = {name: place.at("params", name) for name in entry.params}
    if not _has_no_size(entry, plan):
        given.setdefault(entry.search, place.at("search"))
    for name in given:
        if not takes_any and name not in defaults:
            hint = suggest(name, defaults)
            if entry.command or plan:
                hint = f'Put "{{{name}}}" among its arguments.'
            given[name].fail(f"{owner} has no parameter '{name}'. {hint}")
    for name, default in defaults.items():
        if default is None and name not in given:
            place.at("params").fail(f"{owner} needs '{name}'. Give it under 'params'.")

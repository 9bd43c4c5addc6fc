"""What kind of model a file is, and for a script, what a trial at some size is to run."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from maxbatch.matrix.script import edits
from maxbatch.matrix.script.batch import Spot, find_batch
from maxbatch.matrix.script.source import (
    Module,
    imported_files,
    last_name,
    read_module,
    with_local_modules,
)
from maxbatch.worker.protocol import Script


def bindings_of_build(module: Module, folder: Path, follows: bool = True) -> Iterator[ast.AST]:
    """At the top level, where a layer's method of that name is not."""
    for node in module.nodes:
        match node:
            case ast.FunctionDef(name="build") | ast.Name(id="build", ctx=ast.Store()):
                binds = True
            case ast.ImportFrom(names=[ast.alias(name="*")]) if follows:
                files = imported_files(module, node, [module.path.parent, folder])
                binds = any(any(bindings_of_build(read_module(f), folder, False)) for f in files)
            case ast.ImportFrom(names=names):
                binds = any((alias.asname or alias.name) == "build" for alias in names)
            case _:
                continue
        if binds and module.scope(node) is module.tree:
            yield node


def is_script(module: Module, folder: Path, search: str) -> bool:
    """A script may have a `build` of its own, which it calls and which takes no size."""
    found = list(bindings_of_build(module, folder))
    if module.path.suffix.lower() == ".ipynb" or not found:
        return True
    calls = [node for node in module.nodes if isinstance(node, ast.Call)]
    own_calls = [c for c in calls if isinstance(c.func, ast.Name) and last_name(c) == "build"]
    if not isinstance(last := found[-1], ast.FunctionDef):
        return bool(own_calls) and edits.trains([module])
    takes_size = search in [each.arg for each in (*last.args.args, *last.args.kwonlyargs)]
    return bool(own_calls) and not takes_size and not last.args.kwarg


@dataclass(frozen=True)
class ScriptPlan:
    modules: Sequence[Module]  # the script first
    script: Script  # with every edit but those of the batch
    spots: Sequence[Spot]
    option: str  # that is given the batch, if any
    variables: dict[str, str]

    @property
    def batch_place(self) -> str:
        return self.spots[0].label if self.spots else self.option and f"the option {self.option}"

    def at(
        self, size: int, arguments: list[str], *, is_batch: bool
    ) -> tuple[Script, dict[str, str]]:
        """Also the text of each file that it edits."""
        spans = {(s.module, s.span): s.text.format(size) for s in self.spots if s.span}
        changes = {path: list(each) for path, each in self.script.edits.items()}
        last_first = sorted(spans.items(), key=lambda item: item[0][1], reverse=True)
        for (module, (start, end)), text in last_first:
            kept = changes.get(str(module.path), [])
            kept = [each for each in kept if not (start < each[0] and each[1] <= end - 1)]
            changes[str(module.path)] = [*kept, (start, end, text)]
        arguments = [*arguments, *([self.option, str(size)] if self.option else [])]
        script = self.script._replace(arguments=arguments, edits=changes, batch=size * is_batch)
        edited = [m for m in self.modules if str(m.path) in changes or m is self.modules[0]]
        return script, {str(module.path): module.text for module in edited}


def plan_script(
    path: Path, folder: Path, batch_name: str | None, *, finds_batch: bool
) -> ScriptPlan:
    """Without `finds_batch`, its size is among its arguments or it has none. Raises ScriptError."""
    modules = with_local_modules(main := read_module(path), folder)
    spots = find_batch(modules, batch_name) if finds_batch else []
    option = (batch_name or "") if finds_batch and not spots else ""
    if spots and spots[0].is_option:
        # An option of the main parser cannot follow a subcommand. Its default is set in any case.
        has_commands = "add_subparsers" in spots[0].module.text
        option = "" if has_commands and spots[0].span else spots[0].name
    names, trains = edits.training_names(modules), edits.trains(modules)
    changes = {
        m: [*edits.handler_edits(m), *(edits.loop_edits(m, names) if trains else ())]
        for m in modules
    }
    imports = edits.end_of_imports(main)
    changes[main] += [*imports, *([] if trains else edits.main_loop_edits(main))]
    script = Script(
        edits={str(module.path): each for module, each in changes.items() if each},
        trains=trains,
        has_training_loop=any(edits.training_loops(module, names) for module in modules),
        fits=edits.count_fits(main),
        marks_imports=bool(imports),
        may_put_time_first=edits.may_put_time_first(modules),
        is_in_package=any(getattr(node, "level", 0) for node in main.nodes),
    )
    return ScriptPlan(modules, script, spots, option, edits.own_variables(main))

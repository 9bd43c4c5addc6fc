"""The edits by which a script's loops and handlers report to worker/script_steps.py.

They are made to a copy, and each stays on its line.
"""

import ast
import re
from collections.abc import Iterator, Sequence

from maxbatch.matrix.script.source import Function, Module, last_name

Edit = tuple[int, int, str]

_RUN = '__import__("maxbatch_run")'
_TRAINS = {"backward", "apply_gradients", "minimize", "gradient", "grad", "value_and_grad"}
_TRAINS |= {"fit", "fit_generator", "train_on_batch", "train_step"}
_WRAPS = {"jit", "pmap", "function", "compile", "partial", "minimize", "apply_gradients"}
_WRAPS |= {"grad", "value_and_grad"}
_FRAMEWORKS = {"tensorflow", "keras", "tf_keras", "torch", "jax"}
# A compiler reads these, and must find them as they were written.
_COMPILED = re.compile(r"function|jit|compile|script|map|vectorize|checkpoint|remat|custom")
_IN_A_MODEL = "forward", "call", "__call__"
_PASS_OVER_DATA = re.compile(r"loader|dataset|(\b|_)(val|valid\w*|test|eval|dev|ds|dl)(\b|_)", re.I)
_LONG = re.compile(r"step|epoch|iter|count\(|\d{4}|\*\* ?\d", re.I)
_SETS_UP = re.compile(r"(os|sys|warnings|logging|matplotlib|mpl|print|Path|pathlib|str)\b")
_FITS_KERAS = {"epochs", "batch_size", "validation_data", "callbacks", "steps_per_epoch"}


def training_names(modules: Sequence[Module]) -> set[str]:
    """Those of the calls that train, and of the functions that lead to them."""
    mentions: list[tuple[str, set[str]]] = []
    for node in (node for module in modules for node in module.nodes):
        if isinstance(node, ast.FunctionDef):
            mentions.append((node.name, _names_in(node)))
        elif isinstance(node, ast.Assign) and last_name(node.value) in _WRAPS:
            mentions.append((last_name(node.targets[0]), _names_in(node.value)))
    # Only a trial can tell what a session's `run` does.
    has_session = any("Session" in module.text for module in modules)
    names = _TRAINS | ({"run"} if has_session else set())
    while new := {name for name, used in mentions if name and used & names} - names:
        names |= new
    return names


def _names_in(tree: ast.AST) -> set[str]:
    """A tensor's `grad` is not the function."""
    nodes = ast.walk(tree)
    return {last_name(n) for n in nodes if last_name(n) != "grad" or isinstance(n, ast.Call)}


def trains(modules: Sequence[Module]) -> bool:
    """Whether it trains in a framework whose steps the worker can see."""
    nodes = [node for module in modules for node in module.nodes]
    imported = [
        alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names
    ]
    imported += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    has_training = any(last_name(call) in _TRAINS - {"fit"} or _is_fit(call) for call in calls)
    return has_training and any(name.partition(".")[0] in _FRAMEWORKS for name in imported)


def may_put_time_first(modules: Sequence[Module]) -> bool:
    """As PyTorch's recurrent layers and transformers do unless they are told otherwise."""
    text = "\n".join(module.text for module in modules)
    has_sequences = "torch" in text and re.search(r"\b(LSTM|GRU|RNN|Transformer|Multihead)", text)
    return bool(has_sequences and "batch_first=True" not in text) or "time_major=True" in text


def _is_fit(node: ast.AST) -> bool:
    """And not that of a scaler or a tokenizer."""
    if not isinstance(node, ast.Call) or last_name(node) not in ("fit", "fit_generator"):
        return False
    is_models = re.search("model|net|trainer", ast.unparse(node.func), re.I)
    return bool(is_models or _FITS_KERAS & {each.arg for each in node.keywords})


def count_fits(main: Module) -> int:
    """Of two in the branches of one `if`, only one runs."""
    places: set[ast.AST] = set()
    for call in filter(_is_fit, main.nodes):
        forks = (each for each in main.around(call) if isinstance(each, ast.If) and each.orelse)
        places.add(next(forks, call))
    return len(places)


def _may_edit(module: Module, node: ast.AST) -> bool:
    for outer in (each for each in module.around(node) if isinstance(each, ast.FunctionDef)):
        decorators = " ".join(map(ast.unparse, outer.decorator_list))
        if outer.name in _IN_A_MODEL or _COMPILED.search(decorators):
            return False
    return not isinstance(module.scope(node), ast.ClassDef)


def _around(module: Module, node: ast.expr, before: str, after: str) -> list[Edit]:
    start, end = module.span(node)
    return [(start, start, f"{_RUN}.{before}("), (end, end, f"){after}")]


def _fits_a_lambda(node: ast.expr) -> bool:
    bound = ast.Yield | ast.YieldFrom | ast.Await | ast.NamedExpr
    return not any(isinstance(x, bound) or last_name(x) == "super" for x in ast.walk(node))


def training_loops(module: Module, names: set[str]) -> list[ast.For | ast.While]:
    loops = (node for node in module.nodes if isinstance(node, ast.For | ast.While))
    return [loop for loop in loops if _names_in(loop) & names and _may_edit(module, loop)]


def loop_edits(module: Module, names: set[str]) -> Iterator[Edit]:
    training = training_loops(module, names)
    for loop in (node for node in module.nodes if isinstance(node, ast.For)):
        text = ast.unparse(loop.iter)
        if loop in training and _fits_a_lambda(loop.iter):
            is_counter = re.search(r"range\(|count\(", text) and not re.search(r"len\(|shape", text)
            yield from _around(module, loop.iter, "training(lambda: ", f", {not is_counter})")
        elif loop not in training and _may_edit(module, loop) and _PASS_OVER_DATA.search(text):
            yield from _around(module, loop.iter, "validation(", ")")


def main_loop_edits(main: Module) -> list[Edit]:
    """In a script that trains nothing, each turn of its last outermost loop is a step."""

    def is_outermost(loop: ast.AST) -> bool:
        scope, outer = main.scope(loop), main.around(loop)
        is_main = scope is main.tree or re.match("main|train|run", getattr(scope, "name", ""))
        return bool(is_main) and not any(isinstance(x, ast.For | ast.While) for x in outer)

    loops = [n for n in main.nodes if isinstance(n, ast.For | ast.While) and is_outermost(n)]
    match [loop for loop in loops if _may_edit(main, loop)][-1:]:
        case [ast.While(test=test)]:
            return _around(main, test, f"again({isinstance(test, ast.Constant)}) and ", "")
        case [ast.For(target=target, iter=items)] if _fits_a_lambda(items):
            text = ast.unparse(items)
            if re.search(r"range\(|count\(", text):
                is_long = bool(_LONG.search(f"{ast.unparse(target)} {text}"))
                return _around(main, items, "repeating(lambda: ", f", {is_long})")
    return []


def handler_edits(module: Module) -> Iterator[Edit]:
    for node in (n for n in module.nodes if isinstance(n, ast.Try) and n.handlers):
        if not _may_edit(module, node):
            continue
        if kinds := node.handlers[0].type:
            start, end = module.span(kinds)
            yield from [(start, start, f" {_RUN}.caught() or ("), (end, end, ")")]
        else:
            end = module.span(node.handlers[0])[0] + len("except")
            yield end, end, f" {_RUN}.caught() or BaseException"


def _opening(main: Module) -> Iterator[ast.stmt]:
    """The statements before it first does any work."""
    for statement in main.tree.body:
        inner = () if isinstance(statement, Function | ast.ClassDef) else ast.walk(statement)
        for node in inner:
            is_work = isinstance(node, ast.BinOp | ast.For | ast.While | ast.ListComp)
            is_call = isinstance(node, ast.Call) and not _SETS_UP.match(ast.unparse(node.func))
            if is_call or (is_work and not _SETS_UP.match(ast.unparse(statement))):
                return
        yield statement


def end_of_imports(main: Module) -> list[Edit]:
    imports = [each for each in _opening(main) if isinstance(each, ast.Import | ast.ImportFrom)]
    imports = [each for each in imports if getattr(each, "module", "") != "__future__"]
    return [(end, end, f"; {_RUN}.imported()") for _, end in map(main.span, imports[-1:])]


def own_variables(main: Module) -> dict[str, str]:
    """Those that it sets for a framework to read, which a trial has started before the script."""
    found = {}
    for statement in main.tree.body:
        match statement:
            case (
                ast.Assign(
                    targets=[ast.Subscript(value=owner, slice=ast.Constant(value=str(name)))],
                    value=ast.Constant(value=str(value)),
                )
                | ast.Expr(
                    value=ast.Call(
                        func=ast.Attribute(value=owner, attr="setdefault"),
                        args=[ast.Constant(value=str(name)), ast.Constant(value=str(value))],
                    )
                )
            ) if last_name(owner) == "environ":
                found[name] = value
    return {k: v for k, v in found.items() if re.match("(TF|XLA|JAX|PYTORCH|TORCH|CUDNN)_", k)}

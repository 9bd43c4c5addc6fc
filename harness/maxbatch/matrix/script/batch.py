"""Finds where a script has its batch size."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from maxbatch.errors import suggest
from maxbatch.matrix.script import ScriptError
from maxbatch.matrix.script.source import Module, last_name

_BATCH = re.compile(r"_((mini)?_?batch_?(size|sz)|bs|bsz|mb_size)_|_(mini)?batch_$")
_OTHER = re.compile(r"_(n|nb|num|log|per|first|last|next|sample|example|image|label|x|y)_batch_$")
_EVALUATION = re.compile(r"_(test\w*|val|valid\w*|eval\w*|dev|predict\w*|infer\w*)(_|$)")
_ADDS_OPTION = "add_argument", "add_option", "option"
# The position of the batch among the arguments of these. Any call may name it.
_TAKES_BATCH = {"fit": 2, "batch": 0, "padded_batch": 0, "DataLoader": 1}
_MAKES_DATA = re.compile(r"rand(n|om|int)?|(standard_)?normal|uniform|zeros|ones|empty|full")
_OPTION, _CONSTANT = "the option", "the constant"
_ARGUMENT, _AXIS = "the argument of", "the first axis of"
MOST_LISTED = 12


class Rank(IntEnum):
    """A place is chosen only if there is none of an earlier rank."""

    DECLARED = 1  # an option or a module's constant
    IMPORTED = 2  # the same, in another module
    PASSED = 3  # a constant of another name, which is given as a batch
    NAMED = 4  # a number in a function, a class or a dict
    ARGUMENT = 5
    COMPUTED = 6
    LEFT_OUT = 7  # `fit` has a default
    AXIS = 8  # of data that is made up, as in a bug report
    UNLIKELY = 9  # only `batch_name` chooses it


@dataclass(frozen=True)
class Spot:
    name: str  # as `batch_name` takes it
    kind: str
    rank: Rank
    module: Module
    line: int
    span: tuple[int, int] | None  # of the text to replace. An option need have none
    value: str = ""
    text: str = "{}"
    is_evaluation: bool = False
    other_names: tuple[str, ...] = ()

    @property
    def is_option(self) -> bool:
        return self.kind == _OPTION

    @property
    def label(self) -> str:
        name = self.name.partition(":")[0]
        return f"{self.kind} {name} ({self.module.path.name}:{self.line})"


def _words(name: str) -> str:
    return f"_{re.sub(r'[^a-z0-9]+|$', '_', re.sub('(?<=[a-z])(?=[A-Z])', '_', name).lower())}"


def is_batch_name(name: str) -> bool:
    words = re.sub("_+", "_", _words(name))
    return bool(_BATCH.search(words)) and not _OTHER.search(words)


def _is_number(node: ast.AST) -> bool:
    """Also `2**7`, and `64 if small else 128`."""
    if isinstance(node, ast.IfExp):
        return _is_number(node.body) and _is_number(node.orelse)
    if isinstance(node, ast.BinOp):
        return _is_number(node.left) and _is_number(node.right)
    return isinstance(node, ast.Constant) and type(node.value) is int


def _spot(module: Module, name: str, kind: str, rank: Rank, value: ast.expr) -> Spot:
    span, is_evaluation = module.span(value), bool(_EVALUATION.search(_words(name)))
    return Spot(
        name, kind, rank, module, value.lineno, span, ast.unparse(value), "{}", is_evaluation
    )


def _option(module: Module, call: ast.Call, declared: Rank) -> Iterator[Spot]:
    texts = [a.value for a in call.args if isinstance(a, ast.Constant) and isinstance(a.value, str)]
    default = next((each.value for each in call.keywords if each.arg == "default"), None)
    if last_name(call) == "DEFINE_integer" and texts:
        flags, default = [f"--{texts[0]}"], [*call.args, default][1]
    else:
        flags = [text for text in texts if text[:1] == "-" and last_name(call) in _ADDS_OPTION]
    if flags and re.fullmatch(r"[\w.-]+", name := max(flags, key=len)):
        is_switch = any(each.arg in ("action", "is_flag") for each in call.keywords)
        rank = declared if is_batch_name(name) and not is_switch else Rank.UNLIKELY
        span, value = (module.span(default), ast.unparse(default)) if default else (None, "")
        is_evaluation = bool(_EVALUATION.search(_words(name)))
        place = module, call.lineno, span, value, "{}"
        yield Spot(name, _OPTION, rank, *place, is_evaluation, tuple(flags))


def _argument(module: Module, call: ast.Call) -> Iterator[Spot]:
    function = last_name(call)
    named = (each.value for each in call.keywords if each.arg == "batch_size")
    position = _TAKES_BATCH.get(function, len(call.args))
    value = next(named, None) or next(iter(call.args[position:]), None)
    statement = next(each for each in module.around(call) if isinstance(each, ast.stmt))
    targets = " ".join(map(ast.unparse, getattr(statement, "targets", ())))
    is_evaluation = bool(_EVALUATION.search(_words(f"{function} {targets}"))) and function != "fit"
    name, kind = f"{function}:{call.lineno}", _ARGUMENT
    if value and not isinstance(value, ast.Starred) and ast.unparse(value) != "None":
        rank = Rank.ARGUMENT if _is_number(value) else Rank.COMPUTED
        place = module, call.lineno, module.span(value), ast.unparse(value), "{}"
        yield Spot(name, kind, rank, *place, is_evaluation, (function, last_name(value)))
    elif function == "fit" and len(call.args) == 2 and all(each.arg for each in call.keywords):
        end = module.span(call)[1] - 1
        comma = "" if re.search(r",\s*(#.*\s*)*$", module.text[:end]) else ", "
        place = module, call.lineno, (end, end), "", comma + "batch_size={}"
        yield Spot(name, kind, Rank.LEFT_OUT, *place, False, (function,))


def _axis(module: Module, call: ast.Call) -> Iterator[Spot]:
    """Of an array that is neither a weight nor one sample."""
    if not _MAKES_DATA.fullmatch(function := last_name(call)):
        return
    statement = next(each for each in module.around(call) if isinstance(each, ast.stmt))
    given = [*call.args, *(each.value for each in call.keywords if each.arg in ("size", "shape"))]
    axes = next((each.elts for each in given if isinstance(each, ast.Tuple | ast.List)), None)
    axes = axes or (given[-1:] if function in ("randint", "uniform", "normal") else given)
    text = ast.unparse(statement)
    is_weight = re.search(r"Variable|Parameter|requires_grad|^self\.|^[wWb]\d* =", text)
    is_labels = re.search(r"\b(y|labels?|targets?)\b", text)
    if axes and not is_weight and (len(axes) > 1 or is_labels) and ast.unparse(axes[0]) != "1":
        rank = Rank.AXIS if _is_number(axes[0]) else Rank.UNLIKELY
        spot = _spot(module, f"{function}:{call.lineno}", _AXIS, rank, axes[0])
        yield replace(spot, is_evaluation=bool(_EVALUATION.search(_words(text.partition("=")[0]))))


def _bindings(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Tuple(elts=values)):
            yield from zip(map(last_name, names), values, strict=False)
        case ast.Assign(targets=targets, value=value):
            yield from ((last_name(target), value) for target in targets)
        case ast.AnnAssign(target=target, value=ast.expr() as value):
            yield last_name(target), value
        case ast.Dict(keys=keys, values=values):
            for key, value in zip(keys, values, strict=True):
                if isinstance(key, ast.Constant) and str(key.value).isidentifier():
                    yield str(key.value), value
        case ast.FunctionDef(args=given):
            positional = [*given.posonlyargs, *given.args]
            pairs = [*zip(positional[::-1], given.defaults[::-1], strict=False)]
            pairs += [(a, d) for a, d in zip(given.kwonlyargs, given.kw_defaults, strict=True) if d]
            yield from ((each.arg, default) for each, default in pairs)


def _named(module: Module, node: ast.AST, declared: Rank) -> Iterator[Spot]:
    for name, value in _bindings(node):
        is_constant = (
            isinstance(node, ast.Assign | ast.AnnAssign) and module.scope(node) is module.tree
        )
        is_measured = re.search(r"\b(shape|size|len)\b", ast.unparse(value))
        is_other = isinstance(value, ast.List | ast.Tuple | ast.Dict | ast.Lambda)
        if not name or is_measured or is_other:
            continue
        rank = declared if is_constant else Rank.NAMED
        if isinstance(node, ast.FunctionDef) or not _is_number(value):
            is_size = re.search("size|sz|bs", name, re.I) or name.isupper() or _is_number(value)
            is_kept = isinstance(node, ast.Dict) or "self." in ast.unparse(node).partition("=")[0]
            rank = Rank.COMPUTED if is_size and not is_kept else Rank.UNLIKELY
        kind = _CONSTANT if is_constant else "the value of"
        yield _spot(module, name, kind, rank if is_batch_name(name) else Rank.UNLIKELY, value)


def _spots(modules: Sequence[Module]) -> list[Spot]:
    found: list[Spot] = []
    for module in modules:
        declared = Rank.DECLARED if module is modules[0] else Rank.IMPORTED
        for node in module.nodes:
            found += _named(module, node, declared)
            if isinstance(node, ast.Call):
                found += [*_option(module, node, declared), *_argument(module, node)]
                found += _axis(module, node)
    return found


def _rank(spot: Spot, spots: list[Spot], read: set[str]) -> Rank:
    if spot.kind == _CONSTANT:
        defaults = (each.value for each in spots if each.kind == _OPTION)
        if spot.name not in read or any(re.search(rf"\b{spot.name}\b", v) for v in defaults):
            return Rank.UNLIKELY
        passed = (s.value for s in spots if s.kind == _ARGUMENT and not s.is_evaluation)
        if spot.rank is Rank.UNLIKELY and spot.value.isdigit() and spot.name in passed:
            return Rank.PASSED
        axes = (s.value for s in spots if s.kind == _AXIS)
        if spot.rank is Rank.UNLIKELY and spot.value.isdigit() and spot.name in axes:
            return Rank.AXIS
    return spot.rank


def _together(first: Spot, spots: list[Spot]) -> list[Spot]:
    """All that someone who changed it would change."""
    if first.kind == _OPTION:
        return [first]
    alike = [s for s in spots if (s.kind, s.value) == (first.kind, first.value)]
    if first.kind in (_ARGUMENT, _AXIS):
        return alike
    # A default or a setting that is overridden elsewhere still comes to the call that takes it.
    takers = [s for s in spots if s.kind == _ARGUMENT and first.name in s.other_names[1:]]
    return [s for s in alike if s.name == first.name] + takers * (first.rank > Rank.PASSED)


def find_batch(modules: Sequence[Module], asked: str | None) -> list[Spot]:
    """The first is the one to name it by. An option that is not declared in view has none."""
    spots, script = _spots(modules), modules[0].path.name
    loads = (n for m in modules for n in m.nodes if isinstance(getattr(n, "ctx", 0), ast.Load))
    read = set(map(last_name, loads))
    ranks = {spot: _rank(spot, spots, read) for spot in spots}
    if asked:
        chosen = [s for s in spots if asked in (s.name, *s.other_names[:1])]
        chosen += [s for s in spots if s.kind == _OPTION and asked in s.other_names]
        if not chosen and asked.startswith("-"):
            return []
        if not chosen:
            names = [
                spot.name for spot in sorted(spots, key=ranks.__getitem__) if spot.value.isdigit()
            ]
            near = [name for name in names if name.lower() == asked.lower()]
            hint = f"Did you mean '{near[0]}'?" if near else suggest(asked, names)
            raise ScriptError(f"{script} has no option, constant or call '{asked}'. {hint}")
        first = min(chosen, key=lambda s: (s.is_evaluation, s.kind != _CONSTANT, ranks[s]))
        is_one_line = first.kind == _ARGUMENT and asked == first.name
        return [first] if is_one_line else [first, *_together(first, spots)]
    likely = [spot for spot in spots if ranks[spot] < Rank.UNLIKELY]
    likely = [spot for spot in likely if not spot.is_evaluation] or likely
    if not likely:
        raise ScriptError(
            f"{script} has no function 'build', and no batch was found in it. Name its option or "
            "constant in 'batch_name' (--batch-name), or put \"{batch}\" in 'args'"
        )
    best = min(ranks[spot] for spot in likely)
    choices: dict[str, Spot] = {}
    for spot in (spot for spot in likely if ranks[spot] is best):
        choices.setdefault(spot.value if spot.kind in (_ARGUMENT, _AXIS) else spot.name, spot)
    if len(choices) > 1:
        listed = [f"'{each.name}' for {each.label}" for each in choices.values()]
        raise ScriptError(
            f"{script} has {len(listed)} places that could be its batch. Choose one with "
            f"'batch_name' (--batch-name): {'; '.join(listed[:MOST_LISTED])}"
        )
    (first,) = choices.values()
    return [first, *_together(first, spots)]

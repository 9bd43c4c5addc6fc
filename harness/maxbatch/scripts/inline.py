"""Turns a model's `build` into straight-line code, as a person would write it for one case."""

import ast
import operator
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

_TESTS: dict[type, Callable[[Any, Any], bool]] = {ast.Eq: operator.eq, ast.NotEq: operator.ne}
_READERS = "os.environ.get", "os.getenv", "os.environ"
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_Import = ast.Import | ast.ImportFrom


@dataclass(frozen=True)
class Inlined:
    imports: list[ast.stmt]  # those that the file begins with
    module: list[ast.stmt]  # the rest of what runs before `build`
    body: list[ast.stmt]
    step: ast.expr

    @property
    def nodes(self) -> list[ast.AST]:
        return _walk([*self.imports, *self.module, *self.body, self.step])

    @property
    def names(self) -> set[str]:
        return _loaded(self.nodes) | _bound(self.nodes)

    @property
    def imported(self) -> set[str]:
        """The top modules."""
        found = [x.name for node in self.nodes if isinstance(node, ast.Import) for x in node.names]
        found += [node.module or "" for node in self.nodes if isinstance(node, ast.ImportFrom)]
        return {name.partition(".")[0] for name in found}


def _walk(nodes: Iterable[ast.AST]) -> list[ast.AST]:
    return [each for node in nodes for each in ast.walk(node)]


def _loaded(nodes: Iterable[ast.AST]) -> set[str]:
    names = (each for each in _walk(nodes) if isinstance(each, ast.Name))
    return {each.id for each in names if not isinstance(each.ctx, ast.Store)}


def _bound(nodes: Iterable[ast.AST], *, deeply: bool = True) -> set[str]:
    """Unless `deeply`, not the names that are a nested function's or class's own."""
    found = set()
    for node in nodes:
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                found.add(name)
            case ast.alias():
                found.add(node.asname or node.name.partition(".")[0])
            case _ if isinstance(node, _Definition):
                found.add(node.name)
        if deeply or not isinstance(node, _Definition | ast.Lambda | ast.comprehension):
            found |= _bound(ast.iter_child_nodes(node), deeply=deeply)
    return found


def _literal(value: Any) -> ast.expr:
    return ast.parse(repr(value), mode="eval").body


def _assignment(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value, lineno=1)


class _Simplifier(ast.NodeTransformer):
    """Puts in what is known, takes the branches that follow from it, and drops the type hints."""

    def __init__(self, names: Mapping[str, ast.expr], variables: Mapping[str, str]) -> None:
        self._names, self._variables = names, variables

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        if getattr(node, "body", None) == [] and not isinstance(node, ast.Module):
            vars(node)["body"] = [ast.Pass()]
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._names.get(node.id, node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def _variable(self, node: ast.expr, reader: ast.expr, key: ast.expr) -> ast.AST:
        name = key.value if isinstance(key, ast.Constant) else None
        if name in self._variables and ast.unparse(reader) in _READERS:
            return ast.Constant(self._variables[str(name)])
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        return self._variable(node, node.func, node.args[0] if node.args else node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        is_read = isinstance(node.ctx, ast.Load)
        return self._variable(node, node.value, node.slice if is_read else node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        match self.generic_visit(node):
            case ast.Compare(ast.Constant(left), [test], [ast.Constant(right)]) if (
                type(test) in _TESTS
            ):
                return ast.Constant(_TESTS[type(test)](left, right))
        return node

    def visit_If(self, node: ast.If | ast.IfExp) -> Any:
        self.generic_visit(node)
        if isinstance(node.test, ast.Constant):
            return node.body if node.test.value else node.orelse
        return node

    def visit_While(self, node: ast.While) -> Any:
        self.generic_visit(node)
        return node.orelse if isinstance(node.test, ast.Constant) and not node.test.value else node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        return self.visit_If(node)


def _arguments(build: ast.FunctionDef, params: Mapping[str, Any]) -> dict[str, ast.expr] | None:
    spec = build.args
    plain = [*spec.posonlyargs, *spec.args]
    defaults = [*[None] * (len(plain) - len(spec.defaults)), *spec.defaults, *spec.kw_defaults]
    given = {
        each.arg: _literal(params[each.arg]) if each.arg in params else default
        for each, default in zip([*plain, *spec.kwonlyargs], defaults, strict=True)
    }
    known = {name: value for name, value in given.items() if value}
    return None if spec.vararg or spec.kwarg or len(known) < len(given) else known


def _at_top_level(
    build: ast.FunctionDef, arguments: dict[str, ast.expr], kept: str, variables: Mapping[str, str]
) -> tuple[list[ast.stmt], ast.expr] | None:
    """Its statements and its step. The parameter that is `kept` stays a name, to be varied."""
    named = {kept, *_bound(build.body)}
    known = {k: v for k, v in arguments.items() if isinstance(v, ast.Constant) and k not in named}
    _Simplifier(known, variables).visit(inner := ast.Module(build.body, []))
    body = [_assignment(k, v) for k, v in arguments.items() if k not in known]
    for node in inner.body:
        if isinstance(node, ast.FunctionDef):
            node.body = [
                ast.Global(x.names) if isinstance(x, ast.Nonlocal) else x for x in node.body
            ]
        match node:
            case ast.Return(ast.Lambda(arguments_, step)) if not ast.unparse(arguments_):
                return body, step
            case ast.Return(ast.Name() as step):
                return body, ast.Call(step, [], [])
            case ast.Return(ast.expr() as step):
                return [*body, _assignment("step", step)], ast.parse("step()", mode="eval").body
        body.append(node)
    return None


def _alive(module: list[ast.stmt], users: list[ast.AST], once_used: set[str]) -> list[ast.stmt]:
    """An import that nothing ever used is there for its effect, and so is any call."""

    def is_needed(node: ast.stmt, used: set[str]) -> bool:
        names = _bound([node], deeply=False)
        if isinstance(node, _Import):
            return bool(names & used or names - once_used)
        if isinstance(node, ast.Assign | ast.AnnAssign) and names:
            return bool(names & used) or any(isinstance(x, ast.Call) for x in ast.walk(node))
        return not isinstance(node, _Definition) or bool(names & used or node.decorator_list)

    kept: list[ast.stmt] = []
    while True:
        used = _loaded([*users, *kept])
        if (found := [node for node in module if is_needed(node, used)]) == kept:
            break
        kept = found
    for node in (node for node in kept if isinstance(node, _Import)):
        node.names = [x for x in node.names if _bound([x]) & used or _bound([x]) - once_used]
    return kept


def inline(
    source: str, params: Mapping[str, Any], kept: str, variables: Mapping[str, str]
) -> Inlined | None:
    """None where that would change what the code does. `variables` are taken as constants."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
    once_used = _loaded([tree]) | {"annotations"}
    _Simplifier({"__name__": ast.Constant("model")}, variables).visit(tree)
    builds = [node for node in tree.body if "build" in _bound([node], deeply=False)]
    build = builds[-1] if builds else None
    if not isinstance(build, ast.FunctionDef) or build.decorator_list:
        return None
    arguments = _arguments(build, params)
    if arguments is None or not (found := _at_top_level(build, arguments, kept, variables)):
        return None
    body, step = found
    module = _alive([node for node in tree.body if node not in builds], [*body, step], once_used)
    # What was local to `build` is now global, and must hide nothing that the module's code means.
    meant = {name for node in module for name in _loaded([node]) - _bound([node])}
    imported = _bound([node for node in body if isinstance(node, _Import)])
    taken = (_bound(body, deeply=False) - imported) & (meant | _bound(module, deeply=False))
    if taken or {"build", "__file__"} & _loaded([*module, *body, step]):
        return None
    head = next((i for i, node in enumerate(module) if not isinstance(node, _Import)), len(module))
    return Inlined(module[:head], module[head:], body, step)

"""What differs between two environments."""

import re

from maxbatch.results.format import Change, Environment, is_withheld

# What most often matters goes first.
_LEADING = ("tensorflow", "tf-", "keras", "jax", "torch", "nvidia-cudnn")
_SAID_BETTER_BY = {
    "cuda": "nvidia-cuda-runtime",
    "cudnn": "nvidia-cudnn",
    "cuda_home": "cuda",
    "cudnn_home": "cudnn",
}


def contents(environment: Environment) -> dict[tuple[str, str], str]:
    """By kind and name. A package from a source shows that, as its version may never change."""
    tables = {
        "code": {"commit": environment.commit[:12]} if environment.commit else {},
        "python": {"python": environment.python},
        "package": environment.packages | environment.sources(),
        "cuda": {k: v for k, v in environment.cuda.items() if k != "conda"},
        "switch": environment.switches | ({"backend": environment.framework or "none"}),
        "variable": environment.variables,
    }
    if environment.framework in (None, "tensorflow"):
        del tables["switch"]["backend"]
    return {(kind, name): value for kind, table in tables.items() for name, value in table.items()}


def rank(kind: str, name: str) -> tuple[bool, bool, str]:
    return kind == "package" and not name.startswith(_LEADING), kind not in ("code", "python"), name


def differences(before: Environment, after: Environment) -> list[Change]:
    old, new = contents(before), contents(after)
    return [
        Change(kind=kind, name=name, before=old.get((kind, name)), after=new.get((kind, name)))
        for kind, name in sorted(old.keys() | new.keys(), key=lambda key: rank(*key))
        if old.get((kind, name)) != new.get((kind, name))
        and not (kind == "variable" and _may_agree(old.get((kind, name)), new.get((kind, name))))
    ]


def once_each(changes: list[Change]) -> list[Change]:
    """CUDA and cuDNN each differ in up to three ways. A wheel says the most, and a folder least."""
    names = {re.sub(r"-cu\d+$", "", change.name) for change in changes}
    return [c for c in changes if c.kind != "cuda" or _SAID_BETTER_BY.get(c.name) not in names]


def _may_agree(old: str | None, new: str | None) -> bool:
    """Text that one run published may be the very text that another withheld."""
    shown = [each for each in (old, new) if not is_withheld(each)]
    return len(shown) == 1 and bool(re.search("[A-Za-z]", shown[0] or ""))

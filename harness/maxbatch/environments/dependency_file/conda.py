"""conda's packages, as those of PyPI."""

import re
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.dependency_file import NAMES, Declared, is_among

# A row of `conda list` or `pip list`, of `conda list --export`, and of `conda list --explicit`.
_ROWS = (
    re.compile(r"(\w[\w.-]*)\s+(\d[\w.!+]*)(?:\s+([\w.<>+-]+))?(?:\s+\S+)?"),
    re.compile(r"(\w[\w.-]*)=(\d[\w.!+]*)=(\S+)"),
    re.compile(r"\S+/(?:noarch|\w+-\w*64)/(\S+)-([^-]+)-([^-]+?)\.(?:conda|tar\.bz2)(?:#\S+)?"),
)
_HEADING = re.compile(r"@EXPLICIT|(Package|Name)\s+Version.*|[-─\s]+")
_CUDA = {"cudatoolkit": "cuda", "cuda-version": "cuda", "cuda-toolkit": "cuda", "cudnn": "cudnn"}


def add_row(declared: Declared, line: str) -> bool:
    """Returns whether it was one."""
    if found := next(filter(None, (row.fullmatch(line) for row in _ROWS)), None):
        name, version, build = found.groups()
        if build and not build.startswith(("pypi", "<pip>")):
            _add(declared, name, f"=={version}", build)
        else:
            declared.lines.append(f"{name}=={version}")
    elif re.fullmatch(r"([\w-]+::)?\w[\w.-]*=\d[\w.*]*", line):
        add_spec(declared, line)
    else:
        return bool(_HEADING.fullmatch(line))
    return True


def add_spec(declared: Declared, text: str) -> None:
    import rattler  # it is slow to load, and `check` comes this way

    try:
        spec: Any = rattler.MatchSpec(text)
        name = str(spec.name.normalized)
    except Exception as error:  # rattler's errors share no narrower base
        raise UnavailableError(
            "Its dependency file has a line that conda refuses.", str(error)
        ) from None
    _add(declared, name, str(spec.version or "*"), str(spec.build or ""))


def _add(declared: Declared, conda_name: str, version: str, build: str) -> None:
    declared.is_conda, given = True, canonicalize_name(conda_name)
    specifier = "" if version == "*" else f"=={version}" if version[0].isdigit() else version
    minor = re.fullmatch(r"==(\d+(\.\d+)?).*", specifier)
    name = NAMES["conda"].get(given, given)
    is_listed = given in NAMES["conda"] or is_among("bear_on_memory", name)
    if given == "python":
        declared.python = f"=={minor[1]}.*" if minor else specifier
    elif given in _CUDA and minor:
        declared.cuda[_CUDA[given]] = minor[1]
    elif not is_listed and (
        is_among("not_python", given) or ("*" not in build and build and "py" not in build)
    ):
        declared.note("Left out, since they are not Python packages", conda_name)
    else:
        if is_among("bear_on_memory", name) and "keras" not in name:
            declared.note("PyPI's build stands in for conda's, and its memory may differ", name)
        if name != given:
            declared.note("Taken under their names on PyPI", f"{conda_name} as {name}")
        declared.lines.append(name + _as_pip_has_it(declared, name, specifier))


def _as_pip_has_it(declared: Declared, name: str, specifier: str) -> str:
    try:
        # OpenCV's wheels have a fourth part.
        return str(
            SpecifierSet(
                re.sub(r"(?<=^==)(\d+\.\d+\.\d+)$", r"\1.*", specifier)
                if "opencv" in name
                else specifier
            )
        )
    except InvalidSpecifier:
        if is_among("bear_on_memory", name):
            raise UnavailableError(
                f"Only conda can read the version of {name}. Give one."
            ) from None
    declared.note("Left unpinned, since only conda can read their versions", name)
    return ""

"""Reads each kind of dependency file."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

import yaml
from packaging.version import Version

from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.dependency_file import Declared, conda
from maxbatch.units import MIB, show_bytes

MOST_BYTES, MOST_DEPTH = 16 * MIB, 20
_NAMES_A_FILE = re.compile(r"(-[rcf]|--requirement|--constraint|--find-links)[\s=]*(\S.*)")


def read_declared(path: Path) -> Declared:
    """Raises UnavailableError."""
    declared = Declared()
    try:
        _read(declared, path)
    except OSError as error:
        name = Path(error.filename or path).name
        raise UnavailableError(f"{name} cannot be read: {error.strerror}.") from None
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RuntimeError,
        yaml.YAMLError,
    ) as error:
        raise UnavailableError(
            f"{path.name} is not valid for its kind of file.", str(error)
        ) from None
    return declared


def _text(path: Path) -> str:
    if path.stat().st_size > MOST_BYTES:
        raise UnavailableError(f"{path.name} is larger than {show_bytes(MOST_BYTES)}, the limit.")
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content), "replace")  # PowerShell writes UTF-16


def _read(declared: Declared, path: Path) -> None:
    text = _text(path)
    if path.suffix.lower() in (".yml", ".yaml") or re.search(r"^dependencies:", text, re.M):
        _environment(declared, text, path)
    elif path.name == "poetry.lock":
        _read(declared, path.with_name("pyproject.toml"))
    elif path.name == "uv.lock":
        raise UnavailableError("A uv.lock is installed as it is. Name its folder in 'project'.")
    elif path.name.endswith("Pipfile.lock"):
        _pipfile(declared, json.loads(text), "default")
    elif re.search(r"^\s*\[packages\]", text, re.M):
        _pipfile(declared, tomllib.loads(text), "packages")
        if (locked := path.with_name(f"{path.name}.lock")).exists():
            _pipfile(pins := Declared(), json.loads(_text(locked)), "default")
            _keep_to(
                declared, locked, [line for line in pins.lines if re.match(r"[\w.-]+\S*==", line)]
            )
    elif path.suffix.lower() == ".toml":
        _project(declared, tomllib.loads(text), path)
    elif path.name in ("setup.py", "setup.cfg"):
        declared.for_uv = path
    else:
        _requirements(declared, text, path, 0)


def _keep_to(declared: Declared, lock: Path, pins: list[str]) -> None:
    declared.constraints += [re.sub(r"\[.*?\]", "", line, count=1) for line in pins]
    declared.note("Its versions are those of", lock.name)


def _requirements(declared: Declared, text: str, path: Path, depth: int) -> None:
    if depth > MOST_DEPTH:
        raise UnavailableError(
            f"{path.name} includes itself, or over {MOST_DEPTH} files in a chain."
        )
    for typed in re.sub(r"\\\r?\n", " ", text).splitlines():
        line = re.sub(r"(^|\s)#.*|\s--hash[= ]\S+", "", typed).strip()
        if not line or line == "--require-hashes" or conda.add_row(declared, line):
            continue
        found = _NAMES_A_FILE.fullmatch(line)
        if not found or "://" in found[2] or "${" in found[2]:
            declared.lines.append(line)
            continue
        named = path.parent / found[2].replace("\\", "/")
        if found[1] in ("-r", "--requirement"):
            _requirements(declared, _text(named), named, depth + 1)
        elif found[1] in ("-c", "--constraint"):
            _requirements(pins := Declared(), _text(named), named, depth + 1)
            declared.constraints += pins.lines
        else:
            declared.lines.append(f"--find-links {named.as_uri() if named.exists() else found[2]}")


def _environment(declared: Declared, text: str, path: Path) -> None:
    for entry in yaml.load(text, yaml.BaseLoader)["dependencies"]:
        if isinstance(entry, dict):
            _requirements(declared, "\n".join(entry.get("pip") or ()), path, 0)
        else:
            conda.add_spec(declared, entry)


def _pipfile(declared: Declared, file: dict[str, Any], section: str) -> None:
    settings = file.get("_meta", file)
    asked = settings.get("requires", {})
    if minor := re.match(
        r"\d+\.\d+", asked.get("python_version") or asked.get("python_full_version", "")
    ):
        declared.python = f"=={minor[0]}.*"
    _add_indexes(declared, settings.get("source", settings.get("sources", ())))
    for name, entry in file.get(section, {}).items():
        given = entry if isinstance(entry, dict) else {"version": entry}
        extras = f"[{','.join(given['extras'])}]" if given.get("extras") else ""
        markers = [
            f"{key} {given[key]}"
            for key in ("sys_platform", "os_name", "platform_system")
            if key in given
        ]
        marker = " and ".join(f"({each})" for each in [*markers, given.get("markers")] if each)
        if "git" in given:
            ref = f"@{given['ref']}" if "ref" in given else ""
            line = f"{name}{extras} @ git+{given['git'].removeprefix('git+')}{ref}"
        elif place := given.get("path") or given.get("file"):
            line = f"{'-e ' * bool(given.get('editable'))}{place}{extras}"
        else:
            line = f"{name}{extras}{given.get('version', '*').removeprefix('*')}"
        declared.lines.append(f"{line} ; {marker}" if marker else line)
    for name in file.get("dev-packages") or file.get("develop") or ():
        declared.note("Left out, since they are for development", name)


def _add_indexes(declared: Declared, sources: Any) -> None:
    urls = [each["url"] for each in sources if each.get("url")]
    urls = [url for url in urls if not re.match(r"https://pypi\.(python\.)?org/", url)]
    declared.lines += [f"--extra-index-url {url}" for url in urls]


def _project(declared: Declared, file: dict[str, Any], path: Path) -> None:
    poetry, lock = file.get("tool", {}).get("poetry"), path.with_name("poetry.lock")
    if poetry is None and not lock.exists():
        project, declared.for_uv = file.get("project", {}), path
        declared.lines, declared.python = (
            project.get("dependencies", []),
            project.get("requires-python", ""),
        )
        return
    from poetry.core.factory import Factory  # Poetry's own reader, which is slow to load
    from poetry.core.packages.project_package import ProjectPackage
    from poetry.core.pyproject.toml import PyProjectTOML

    document, package = PyProjectTOML(path), ProjectPackage("project", "0")
    document._data = file  # it would refuse a byte-order mark
    Factory.configure_package(package, document, path.parent)
    declared.python = "" if package.python_constraint.is_any() else str(package.python_constraint)
    declared.python = f"=={declared.python}" if declared.python[:1].isdigit() else declared.python
    _add_indexes(declared, (poetry or {}).get("source", ()))
    for each in package.all_requires:
        if each.is_optional() or "main" not in each.groups:
            declared.note("Left out, since they are optional or for development", each.name)
        else:
            declared.lines.append(each.to_pep_508())
    if lock.exists():
        locked = [
            p
            for p in tomllib.loads(_text(lock))["package"]
            if p.get("source", {}).get("type", "legacy") == "legacy"
        ]
        names = [each["name"] for each in locked]
        once = [each for each in locked if names.count(each["name"]) == 1]
        _keep_to(declared, lock, [f"{each['name']}=={each['version']}" for each in once])
        for name in {each["name"] for each in locked} - {each["name"] for each in once}:
            versions = [each["version"] for each in locked if each["name"] == name]
            declared.constraints.append(
                f"{name}<={max(versions, key=Version)},>={min(versions, key=Version)}"
            )

"""Looks for secrets in the text that `--with-source` would publish."""

import functools
import os
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from maxbatch.matrix.specs import Matrix
from maxbatch.paths import public_name
from maxbatch.results.format import Run
from maxbatch.secrecy import KNOWN_TOKEN, looks_secret

SHORTEST_SECRET = 6
# What detect-secrets passes: the tokens of services that models use, logins and signed addresses.
_TOKEN = re.compile(
    rf"{KNOWN_TOKEN.pattern}|\b(Bearer|Basic) [\w.~+/=-]{{8}}|://[^/\s:]+:[^\s@]+@"
    r"|https?://[\w-]{8,}@|[?&][\w-]*(?i:sig|signature)=\w"
)
_HOME = re.compile(r"(?<![\w.])(/home/|/Users/|\w:[\\/]+Users[\\/]+)\w")  # it names a person
_WORD = re.compile(r"[A-Za-z][\w-]*")
_LITERAL = re.compile(r"""(["'])((?:(?!\1)\S){6,})\1""")
_GIVEN = re.compile(
    r"""(?:--([\w-]+)[= ]|\b(\w+)=)([^\s"'(){}$;,.\[\]-][^\s"'();,]{3,})(?![(\w])"""
)
_SETTING = re.compile(r"""([\w.-]+)["']?[ \t]*[:=](?=\s*["']?([^\s,"']*))""")
_NO_VALUE = re.compile(r"(?i)|null|none|true|false|~|\$.*|<.*")
_QUOTED = re.compile(r""""[^"]*"|'[^']*'|#.*""")


@functools.cache
def _detectors() -> list[Any]:
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class  # slow

    # A version such as 12.5.3.2 would pass for an address. None of these goes to the network.
    kinds: Any = get_mapping_from_secret_type_to_class().values()
    return [kind() for kind in kinds if kind.__name__ != "IPPublicDetector"]


def _is_no_word(text: str) -> bool:
    """Names such as label, [PAD] and input_ids are short words in one case, with no digit."""
    mixed = sum(bool(re.search(kind, text)) for kind in ("[a-z]", "[A-Z]", r"\d")) > 1
    is_random = mixed or re.search(r"^\d+$|[A-Za-z]{16}", text)
    return bool(is_random) and not re.fullmatch(r"<.*>|\{.*\}|\$.*", text)


def _has_secret(line: str, previous: str, *, is_code: bool) -> bool:
    from detect_secrets.filters.heuristic import is_sequential_string, is_templated_secret

    found = (x.secret_value for each in _detectors() for x in each.analyze_line("source.py", line))
    if any(not (is_templated_secret(value) or is_sequential_string(value)) for value in found):
        return True
    context = f"{previous} {line}" if previous.rstrip().endswith(("(", "[", "=", "\\")) else line
    names = [word.start() for word in _WORD.finditer(context) if looks_secret(word[0])]
    literals = [m[2] for m in _LITERAL.finditer(context) if names and m.start() > names[0]]
    text = " ".join(_QUOTED.findall(line)) if is_code else line
    given = [value for option, name, value in _GIVEN.findall(text) if looks_secret(option or name)]
    is_known = _TOKEN.search(line) or (is_code and _HOME.search(line))
    return bool(is_known or given) or any(map(_is_no_word, literals))


def line_with_secret(text: str, known: Collection[str] = (), *, is_code: bool = False) -> int:
    """Its number, or 0. `known` holds values that are secret wherever they stand."""
    lines = text.split("\n")
    for number, (previous, line) in enumerate(zip(["", *lines], lines, strict=False), 1):
        is_cleared = is_code and "pragma: allowlist secret" in line
        if any(value in line for value in known) or (
            not is_cleared and _has_secret(line, previous, is_code=is_code)
        ):
            return number
    return 0


def _secret_setting(text: str) -> int:
    """The line of a file of settings in which a key that looks secret has a value, or 0."""
    for found in _SETTING.finditer(text):
        if looks_secret(found[1]) and not _NO_VALUE.fullmatch(found[2]):
            return text.count("\n", 0, found.start()) + 1
    return 0


def _secret_values(value: Any, is_secret: bool = False) -> Iterator[str]:
    """The lines that stand under a name that looks secret, however deep."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _secret_values(item, is_secret or looks_secret(str(name)))
    elif isinstance(value, list):
        yield from (line for item in value for line in _secret_values(item, is_secret))
    elif is_secret and value not in (None, True, False):
        yield from filter(None, map(str.strip, str(value).splitlines()))


def _known_secrets(matrix: Matrix) -> set[str]:
    named = [{k: v for k, v in os.environ.items() if not v.startswith("/")}]
    named += [spec.variables for spec in matrix.environments.values()]
    named += [spec.params for spec in matrix.models.values()]
    return {value for value in _secret_values(named) if len(value) >= SHORTEST_SECRET}


def safe_to_show(text: str, matrix: Matrix) -> str:
    """A terminal may be a CI job's log, so it gets only the lines that pass."""
    known, hidden = _known_secrets(matrix), "[A line that may hold a secret.]"
    return "\n".join(hidden if line_with_secret(x, known) else x for x in text.splitlines())


def _texts(run: Run) -> Iterator[tuple[str, str]]:
    """The user's text in a run, each piece with a name to call it by."""
    for records in (run.environments, *(part.environments for part in run.earlier.values())):
        for name, record in records.items():
            yield record.log, f"the log of {name}"
            shown = (pair for pair in record.variables.items() if not looks_secret(pair[0]))
            yield from ((f"{key} = {value!r}", f"${key} of {name}") for key, value in shown)
    for cell in run.by_side().values():
        yield from ((trial.log, f"the log of {cell.id} at {trial.size}") for trial in cell.trials)
        command = " ".join(cell.command or cell.args)
        for key, value in cell.params.items():
            yield f"{key} = {value!r}", f"the parameter {key} of {cell.model}"
            command = command.replace(f"{{{key}}}", str(value))
        yield command, f"the command of {cell.model}"
    yield from ((each.subject, f"the subject of {each.commit}") for each in run.culprits)


def find_secret(matrix: Matrix, run: Run, carried: Iterable[tuple[str, str]] = ()) -> str | None:
    """Where the first one is. `carried` has the name and the text of each file in a script."""
    known = _known_secrets(matrix)
    models = [matrix.models[name] for name in dict.fromkeys(cell.model for cell in run.cells)]
    files = dict.fromkeys(m.file for m in models if m.file and not m.is_shipped)
    own = [
        (public_name(f, matrix.folder), f.read_text(errors="replace"))
        for f in files
        if f.suffix.lower() == ".py"
    ]
    for name, text in dict.fromkeys([*own, *carried]):
        numbers = [line_with_secret(text, known, is_code=True)]
        numbers += (
            [] if name.endswith(".py") else [line_with_secret(text, known), _secret_setting(text)]
        )
        if any(numbers):
            return f"{name}:{min(filter(None, numbers))}"
    for model in models:  # a script would hold every parameter
        for name in (name for name, v in model.params.items() if any(_secret_values({name: v}))):
            return f"the parameter {name} of {model.name}"
    for text, name in dict(_texts(run)).items():
        if number := line_with_secret(text, known):
            return f"line {number} of {name}"
    return None

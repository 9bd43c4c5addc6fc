"""Looks for secrets in the text that `--with-source` would publish."""

import functools
import os
import re
import tokenize
from collections.abc import Collection, Iterator
from typing import Any

from maxbatch.matrix.specs import Matrix
from maxbatch.paths import public_name
from maxbatch.results.format import Earlier, Run
from maxbatch.secrecy import KNOWN_TOKEN, looks_secret

SHORTEST_SECRET = 6
# What detect-secrets passes: tokens of services that models use, and a secret given by name.
_TOKEN = re.compile(rf"{KNOWN_TOKEN.pattern}|\b(Bearer|Basic) [\w.~+/=-]{{8}}|://[^/\s:]+:[^\s@]+@")
_WORD = re.compile(r"[A-Za-z][\w-]*")
_LITERAL = re.compile(r"""(["'])((?:(?!\1)\S){6,})\1""")
_GIVEN = re.compile(
    r"""(?:--([\w-]+)[= ]|\b(\w+)=)([^\s"'(){}$;,.\[\]-][^\s"'();,]{3,})(?![(\w])"""
)
_QUOTED = re.compile(r""""[^"]*"|'[^']*'|#.*""")


@functools.cache
def _detectors() -> list[Any]:
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class  # slow

    # A version such as 12.5.3.2 would pass for an address. None of these goes to the network.
    kinds: Any = get_mapping_from_secret_type_to_class().values()
    return [kind() for kind in kinds if kind.__name__ != "IPPublicDetector"]


def _is_no_word(text: str) -> bool:
    """Names such as label, [PAD] and input_ids are written in one case, with no digit."""
    mixed = sum(bool(re.search(kind, text)) for kind in ("[a-z]", "[A-Z]", r"\d")) > 1
    return (mixed or text.isdigit()) and not re.fullmatch(r"<.*>|\{.*\}|\$.*", text)


def _has_secret(line: str, previous: str, *, is_code: bool) -> bool:
    from detect_secrets.filters.heuristic import is_sequential_string, is_templated_secret

    for detector in _detectors():
        for found in detector.analyze_line("source.py", line):
            if not (
                is_templated_secret(found.secret_value) or is_sequential_string(found.secret_value)
            ):
                return True
    context = f"{previous} {line}" if previous.rstrip().endswith(("(", "[", "=", "\\")) else line
    names = [word.start() for word in _WORD.finditer(context) if looks_secret(word[0])]
    literals = [m[2] for m in _LITERAL.finditer(context) if names and m.start() > names[0]]
    text = " ".join(_QUOTED.findall(line)) if is_code else line
    given = [value for option, name, value in _GIVEN.findall(text) if looks_secret(option or name)]
    return bool(_TOKEN.search(line) or given) or any(map(_is_no_word, literals))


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


def _known_secrets(matrix: Matrix) -> set[str]:
    named: list[tuple[str, Any]] = [(k, v) for k, v in os.environ.items() if not v.startswith("/")]
    named += [pair for spec in matrix.environments.values() for pair in spec.variables.items()]
    named += [pair for spec in matrix.models.values() for pair in spec.params.items()]
    values = {line.strip() for k, v in named if looks_secret(k) for line in str(v).splitlines()}
    return {value for value in values if len(value) >= SHORTEST_SECRET}


def safe_to_show(text: str, matrix: Matrix) -> str:
    """A terminal may be a CI job's log, so it gets only the lines that pass."""
    known, hidden = _known_secrets(matrix), "[A line that may hold a secret.]"
    return "\n".join(hidden if line_with_secret(x, known) else x for x in text.splitlines())


def _printed(run: Run) -> Iterator[tuple[str, str]]:
    """The text that a run holds, each piece with a name to call it by."""
    parts: list[Run | Earlier] = [run, *run.earlier.values()]
    for name, record in (pair for part in parts for pair in part.environments.items()):
        yield f"the log of {name}", record.log
        shown = (pair for pair in record.variables.items() if not looks_secret(pair[0]))
        yield from ((f"${key} of {name}", f"{key} = {value!r}") for key, value in shown)
    for cell in run.by_side().values():
        yield from ((f"the log of {cell.id} at {trial.size}", trial.log) for trial in cell.trials)
    yield from ((f"the subject of {each.commit}", each.subject) for each in run.culprits)


def find_secret(matrix: Matrix, run: Run) -> str | None:
    """Where the first one is."""
    known = _known_secrets(matrix)
    models = [matrix.models[name] for name in dict.fromkeys(cell.model for cell in run.cells)]
    for file in dict.fromkeys(
        model.file for model in models if model.file and not model.is_shipped
    ):
        with tokenize.open(file) as source:
            if number := line_with_secret(source.read(), known, is_code=True):
                return f"{public_name(file, matrix.folder)}:{number}"
    texts = list(_printed(run))
    for model in models:
        texts.append((f"the command of {model.name}", " ".join(model.command or ())))
        for name, value in model.params.items():
            if looks_secret(name) and _is_no_word(str(value)):
                return f"the parameter {name} of {model.name}"
            texts.append((f"the parameter {name} of {model.name}", f"{name} = {value!r}"))
    for text, name in {text: name for name, text in texts}.items():
        if number := line_with_secret(text, known):
            return f"line {number} of {name}"
    return None

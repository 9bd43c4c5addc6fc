"""Jinja, set up so that users' text stays text in each kind of file."""

import functools
import re
from typing import Any

import jinja2

from maxbatch import __version__, paths
from maxbatch.metrics import METRICS
from maxbatch.report import culprits, growth_text, labels, oom_text, remedies
from maxbatch.units import count, show_bytes

_MARKUP = re.compile(
    r"[\\`*\[\]<|~&#$]|(?<![^\W_])_|_(?![^\W_])|^[-+=>]|(?<=\d)[.)](?= .)(?<=^\d.)"
)
_MENTION = re.compile(r"(?<!\w)@(?=\w)")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


class Verbatim(str):
    """Markdown that is already safe."""


def markdown_text(value: Any) -> str:
    if isinstance(value, Verbatim):
        return value
    text = _MARKUP.sub(r"\\\g<0>", " ".join(_UNPRINTABLE.sub("", str(value)).split()))
    return _MENTION.sub("@&#8203;", text)  # or GitHub would notify whoever has that name


def fenced(text: str, language: str = "text") -> Verbatim:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return Verbatim(f"{fence}{language}\n{text.rstrip()}\n{fence}")


def _printable(value: Any) -> Any:
    """XML allows no control characters, even escaped."""
    return _UNPRINTABLE.sub("", value) if type(value) is str else value


@functools.cache
def _environment(suffix: str) -> jinja2.Environment:
    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader(paths.TEMPLATES),
        # Compiling the templates takes longer than all the rest of a small report.
        bytecode_cache=jinja2.FileSystemBytecodeCache(pattern=f"maxbatch-{__version__}-%s"),
        autoescape=suffix in ("html", "xml"),
        finalize={"md": markdown_text, "xml": _printable}.get(suffix),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    jinja.filters |= {
        "bytes": lambda size: "" if size is None else show_bytes(size),
        "sentence": lambda text: f"{text[:1].upper()}{text[1:].removesuffix('.')}.",
        "arrows": lambda text: text.replace(" -> ", " → "),
        "fenced": fenced,
    }
    jinja.globals.update(labels=labels, oom_text=oom_text, culprits=culprits, remedies=remedies)
    jinja.globals.update(count=count, growth_text=growth_text, metrics=METRICS)
    return jinja


def fill(name: str, /, **values: Any) -> str:
    return _environment(name.rpartition(".")[2]).get_template(f"{name}.j2").render(**values)

"""The signatures in signatures.toml, compiled."""

import re
import string
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

_TABLES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))

DTYPE_BYTES: dict[str, int] = _TABLES["dtype_bytes"]
AMOUNT = r"\d[\d.]{0,29} (?:[KMGTPE]i?B|bytes|B)"
_PARTS = {
    "amount": AMOUNT,
    "short": r"\d[\d.]{0,29}[KMGTPEB]",
    "dtype": f"(?P<dtype>{'|'.join(sorted(DTYPE_BYTES, key=len, reverse=True))})",
    "allocator": r"(?P<allocator>bfc_cpu_allocator_for_gpu|mklcpu|cpu|gpu_async_\d|\w{1,20}?_bfc)",
}


def squash(pattern: str) -> re.Pattern[str]:
    """Patterns are written with their spaces, and matched without: see evidence.py."""
    return re.compile(pattern.replace(" ", ""))


class Signature(NamedTuple):
    """The head of signatures.toml describes the fields."""

    words: str
    key: str  # the words without their spaces, which are quick to look for
    pattern: re.Pattern[str]
    source: str = ""
    meaning: str = ""
    advice: str = ""
    explain_only: bool = False
    leads_dump: bool = False
    never_fits: bool = False
    in_stack: bool = False
    unless: str = ""


def _compile(kind: str) -> Iterator[Signature]:
    for row in _TABLES[kind]:
        pattern = string.Template(row.get("pattern", "")).substitute(_PARTS)
        for words in [row["words"]] if isinstance(row["words"], str) else row["words"]:
            key = words.replace(" ", "")
            compiled = squash(pattern or re.escape(key))
            fields: dict[str, Any] = row | {"words": words, "key": key, "pattern": compiled}
            yield Signature(**fields)


EVERY_OOM, VEILS, REFUSALS, LOOK_ALIKES, OTHER_CAUSES, DOUBTS, HARMLESS, CLUES, LARGE_REQUESTS = (
    tuple(_compile(kind))
    for kind in (
        *("oom", "veil", "refusal", "look_alike", "other_cause"),
        *("doubt", "harmless", "clue", "large_request"),
    )
)
# The evidence that decides a trial, and that a reproduction script knows.
SIGNATURES = tuple(each for each in EVERY_OOM if not each.explain_only)

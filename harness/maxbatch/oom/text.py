"""Makes a log read the same however it was wrapped, joined, coloured or stamped.

Patterns are matched against the text with all white space taken out, since a console may break a
line anywhere and a web form may join them all.
"""

import bisect
import functools
import itertools
import re

_COLOUR = re.compile(r"(?:\x1b|\^\[|\\x1b|\\u001b|␛)\[[0-9;]*[A-Za-z]")
# What CI systems and launchers put in front of every line, even in the middle of a message.
_STAMP = re.compile(
    r"\n(?:(?:[^\t\n]{1,100}\t[^\t\n]{1,100}\t)?\[?\d{4}-\d\d-\d\dT[\d:.]{8,20}(?:Z|[+-][\d:]{5})?\]?"
    r"|\[\d\d:\d\d:\d\d[\d.]{0,7}\]|\[rank\d+\]:)"
)
_SPACE = dict.fromkeys(map(ord, " \t\n\r\f\v\0\xa0\ufeff"))
_WORD = re.compile(r"[^ \t\n\r\f\v\0\xa0\ufeff]+")
# The start of a framework's log record, once squashed. Its digits must not join a number before it.
_RECORD = re.compile(r"\d{4}-\d\d-\d\dT?\d\d:\d\d:\d\d|[IWEF]\d{6}:\d\d:\d{2,10}\.")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_MOST_QUOTED = 400


class Log:
    def __init__(self, text: str) -> None:
        lines = _COLOUR.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
        self._text = _STAMP.sub("\n", "\n" + lines)
        self.squashed = self._text.translate(_SPACE)

    @functools.cached_property
    def records(self) -> str:
        """`squashed`, at the same positions, with a line break where each log record starts."""
        return _RECORD.sub(lambda found: "\n" * len(found[0]), self.squashed)

    @functools.cached_property
    def _words(self) -> tuple[list[int], list[int]]:
        """Where each word starts, in the squashed text and in the original."""
        spans = [word.span() for word in _WORD.finditer(self._text)]
        lengths = (end - start for start, end in spans)
        return list(itertools.accumulate(lengths, initial=0)), [start for start, _ in spans]

    def _origin(self, position: int) -> int:
        squashed, original = self._words
        word = bisect.bisect_right(squashed, position) - 1
        return original[word] + position - squashed[word]

    def exactly(self, start: int, end: int) -> str:
        """This part of `squashed`, with its spaces."""
        return " ".join(self._text[self._origin(start) : self._origin(end - 1) + 1].split())

    def quote(self, start: int, end: int) -> str:
        """The line that holds this part of `squashed`, or the part alone if that line is long."""
        start, end = self._origin(start), self._origin(end - 1) + 1
        before = self._text[max(start - _MOST_QUOTED, 0) : start].rpartition("\n")[2]
        after = self._text[end : end + _MOST_QUOTED].partition("\n")[0]
        before, after = (part if len(part) < _MOST_QUOTED else "" for part in (before, after))
        return _CONTROL.sub("", before + self._text[start:end].replace("\n", "") + after).strip()

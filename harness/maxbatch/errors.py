"""The one error that is the user's to mend, and the one that ends work in other threads."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Bad input. The command line prints it and exits with 2."""


class StoppedError(Exception):
    """The command is ending, or has no more use for this work. What was under way says nothing."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that points from a wrong word to the right ones."""
    known = list(dict.fromkeys(choices))
    close = difflib.get_close_matches(word.lower(), known, n=1)
    if close:
        return f"Did you mean '{close[0]}'?"
    if not known:
        return "There are none to choose from."
    return f"Choose from: {', '.join(known[:20])}{', ...' if len(known) > 20 else ''}."

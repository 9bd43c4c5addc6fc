"""Reads a script or a notebook, without running it, and plans how a trial is to run it."""


class ScriptError(Exception):
    """Its text has only maxbatch's words, names and line numbers, and so may be published."""

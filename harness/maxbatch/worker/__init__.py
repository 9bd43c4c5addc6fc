"""The child's side of a trial.

It runs in the environment under test, so it keeps to the standard library of Python 3.6 and
imports nothing from the rest of maxbatch. It reads one request on standard input and answers on a
pipe of its own, which leaves stdout and stderr to the model.

A reproduction script is these modules' definitions in one file. So each top-level name is unique
in the package, and is imported by name.
"""

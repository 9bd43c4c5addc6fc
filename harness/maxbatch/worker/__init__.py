"""The child's side of a trial.

It runs in the environment under test, so it keeps to the standard library of Python 3.6 and
imports nothing from the rest of maxbatch. It reads one JSON request on standard input and answers
with JSON lines on a pipe of its own, which leaves stdout and stderr to the model.
"""

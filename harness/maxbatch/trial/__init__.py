"""The parent's side of a trial: start the worker, hold it to its limits, judge how it ended."""

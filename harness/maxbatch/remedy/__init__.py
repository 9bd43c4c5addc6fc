"""Ways to get a batch back. Each is tried, and none is reported that was not run."""

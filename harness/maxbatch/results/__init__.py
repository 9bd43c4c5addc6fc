"""The versioned format of a run, its store, and what keeps private data out of it."""

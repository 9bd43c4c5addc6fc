"""Several runs together: nights in a history, and shards of one sweep."""

"""Pure measurement over a callable. Nothing here knows of processes."""

"""What leaves the machine: the export of a run, and the histories that exports are kept in."""

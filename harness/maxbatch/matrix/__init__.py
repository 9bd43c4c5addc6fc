"""From a YAML file to a validated list of cells."""

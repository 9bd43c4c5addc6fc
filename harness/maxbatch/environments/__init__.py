"""From an environment in a matrix to a Python that has exactly its packages."""

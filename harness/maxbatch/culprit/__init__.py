"""From two environments to the package, release, nightly and commit that made the difference."""

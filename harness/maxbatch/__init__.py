"""Find how much batch size an upgrade cost, by real trials in real environments."""

__version__ = "0.8.0"

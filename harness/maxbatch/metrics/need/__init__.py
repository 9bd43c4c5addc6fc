"""The bytes that a step asks for at its peak: a fixed part, and a part for each sample."""

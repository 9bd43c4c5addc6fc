"""From recorded allocations to need, growth and a predicted edge. All of it is pure."""

"""From a stored run to what people read."""

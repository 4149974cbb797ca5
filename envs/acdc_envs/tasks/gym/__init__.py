"""Training on any Gymnasium goal environment. Only `task` loads JAX, so workers start quickly."""

"""Resolving and checking a run's settings, on the host."""

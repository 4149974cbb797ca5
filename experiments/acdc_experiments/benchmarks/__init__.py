"""Measurements of speed and size. docs/performance.md gives their method and figures."""

"""Trained policies: loading, scoring and exporting them."""

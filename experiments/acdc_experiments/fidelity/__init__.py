"""Measuring our physics against that of the originals."""

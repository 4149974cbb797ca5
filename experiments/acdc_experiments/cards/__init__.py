"""Compiling for a named GPU without one, and counting what the compiled program would do."""

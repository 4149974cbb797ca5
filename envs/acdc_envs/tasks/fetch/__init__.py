"""The Fetch arm: its lean model and its tasks."""

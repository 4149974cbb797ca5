"""The Shadow Dexterous Hand: its lean model and its tasks."""

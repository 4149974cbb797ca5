"""The built-in tasks, and the task that wraps a Gymnasium environment."""

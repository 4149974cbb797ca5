"""The three ways in which compiled code plays episodes."""

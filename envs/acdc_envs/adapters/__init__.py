"""Tasks as other libraries' environments, and as pictures."""

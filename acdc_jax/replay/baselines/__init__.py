"""The methods that ACDC is compared with. docs/methods.md gives their sources."""

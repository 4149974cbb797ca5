"""The `acdc` command, and the experiments that it runs."""

"""One module for each `acdc` subcommand, with `configure(parser, argv)` and `run(args)`."""

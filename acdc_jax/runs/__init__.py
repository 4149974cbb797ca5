"""Training on the host: calling the compiled epoch, logging, saving and resuming."""

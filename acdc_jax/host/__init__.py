"""What all host code shares: messages, safe writing, signals and the compilation cache."""

"""What this machine has: its device, its CUDA and JAX's platforms."""

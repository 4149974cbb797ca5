"""Many runs from one study: reading it, planning waves, training them, and Slurm."""

"""Many runs at once: their statistics, comparisons between them, and sweeps of settings."""

"""Settings, the training loop, evaluation and checkpoints."""

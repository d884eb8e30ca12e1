"""The network learner, in torch."""

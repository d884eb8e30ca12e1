"""Measuring a learner. Only evaluators look at the true model."""

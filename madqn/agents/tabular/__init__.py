"""The table learner, in Numba."""

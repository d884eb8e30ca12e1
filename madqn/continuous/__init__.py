"""The empirical model where observations are vectors."""

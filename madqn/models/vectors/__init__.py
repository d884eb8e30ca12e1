"""The model where observations are vectors."""

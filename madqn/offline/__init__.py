"""Decisions from logs."""

"""Layers, Adam and regression for the networks of all seeds at once."""

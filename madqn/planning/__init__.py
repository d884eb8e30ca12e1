"""Computing with a model, true or estimated."""

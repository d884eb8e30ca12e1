"""A model of states that have parts, which finds how each part moves."""

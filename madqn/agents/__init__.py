"""What acts and learns: a table or a network, and the model that assists it."""

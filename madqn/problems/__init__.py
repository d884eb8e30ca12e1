"""Built-in problems, Gymnasium environments and files."""

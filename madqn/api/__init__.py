"""The functions that users call, which the command line calls too."""

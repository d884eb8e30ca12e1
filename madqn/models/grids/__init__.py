"""The model where observations are grids of cells."""

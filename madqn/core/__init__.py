"""The types and formulas that everything else shares."""

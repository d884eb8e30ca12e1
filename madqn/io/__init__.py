"""Reading the files that people have: text, tables, numbers and labels."""

"""What the columns of a table mean: the known layouts, users' column maps, and plain names."""

"""A result in the formats in which it is published."""

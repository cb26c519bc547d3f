"""`replaying` alone, whose module path is public."""

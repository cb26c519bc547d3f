"""Learn a world model from example plans."""

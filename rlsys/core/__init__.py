"""Scenarios, the combining tree, statistics and errors: what every other folder shares."""

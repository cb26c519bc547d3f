"""The `Algorithm` interface, and the algorithms that come with rlsys."""

"""One plain function for each thing that a user does. The Python API is these."""

"""A student policy learns from a trained teacher, which may observe more than it does."""

"""Stochastic policies, with memory and belief filters."""

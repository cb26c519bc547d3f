"""Policies: preprocessors, networks, action distributions and belief filters."""

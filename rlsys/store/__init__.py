"""Runs and datasets on any filesystem."""

"""Measuring policies: evaluation, comparison and diagnosis."""

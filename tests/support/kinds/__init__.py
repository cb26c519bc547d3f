"""Environments of many kinds. A run hashes their code, so each has a small module."""

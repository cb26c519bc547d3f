"""Sentence encoders and language models."""

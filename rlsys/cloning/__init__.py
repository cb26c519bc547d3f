"""Behaviour cloning: reading demonstrations, imitating them, and keeping the clone afterwards."""

"""Benchmarks, sweeps, and the bridge to RLlib."""

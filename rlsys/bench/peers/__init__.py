"""Other libraries' PPO, as contenders in the benchmarks."""

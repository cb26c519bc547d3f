"""Rewards for following an instruction in English, after LEARN (Goyal et al., 2019)."""

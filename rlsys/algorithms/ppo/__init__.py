"""Proximal policy optimisation (Schulman et al., 2017), on lanes."""
